// Convolution, for the operators that are defined by it.
#pragma once

#include <optional>
#include <span>

#include "ops/schema/definition.h"

namespace graphweld {

// The node's input 0 is the image, and `weights` says which input holds the filters.
std::optional<Shape> ConvolutionShape(const Inference& op, int weights);
std::optional<double> ConvolutionFlops(const Op& op, int weights, bool biased);

// The sums in float64, with the window and the groups of `op`. `bias` has an entry for each filter.
Tensor Convolve(const Op& op, const Tensor& x, const Tensor& weights, std::span<const double> bias);

}  // namespace graphweld
