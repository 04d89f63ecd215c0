// What Resize and Upsample do along each axis, in one form for every opset and mode. Resampling is separable:
// applying the axes one after another gives the result.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ops/schema/op.h"

namespace graphweld {

// output[o] = sum over t of weights[o * taps + t] * input[positions[o * taps + t]].
struct ResampledAxis {
  int64_t input = 0, output = 0;
  int64_t taps = 1;                // 1 for nearest, 2 for linear, 4 for cubic; more with antialiasing.
  std::vector<int64_t> positions;  // Inside the input.
  std::vector<double> weights;
  std::vector<int64_t> extrapolated;  // Output positions that take extrapolation_value instead.

  bool IsIdentity() const;
};

// An entry for each axis of the input. Throws kInput on parameters that cannot run, or are not known to `op`.
std::vector<ResampledAxis> ResamplingOf(const Op& op, const Dims& input);

// Whether ONNX Runtime samples other points than these. It computes coordinates in single precision, aligns
// the corners of the rounded length, and copies an input whose shape does not change.
bool SamplesDependOnRuntime(const Op& op, const Dims& input);

// Dimensions that cannot be told are unknowns.
Shape ResampledShape(const Op& op, const Shape& input);

}  // namespace graphweld
