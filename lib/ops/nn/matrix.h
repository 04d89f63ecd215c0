// NumPy's matrix product, for the operators that are defined by it.
#pragma once

#include <optional>

#include "ops/schema/op.h"
#include "support/tensor.h"
#include "symbolic/expr.h"

namespace graphweld {

// Both throw kInput when the operands do not fit.
std::optional<Shape> MatMulShape(const std::optional<Shape>& a, const std::optional<Shape>& b);
// For an integer `result` the sums wrap; otherwise they are in double.
Tensor MatMul(const Tensor& a, const Tensor& b, ElementType result);

// The floating-point operations of a product whose input 0 is the left operand.
std::optional<double> MatMulFlops(const Op& op);

}  // namespace graphweld
