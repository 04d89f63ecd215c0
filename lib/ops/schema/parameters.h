// What the parameters of the movement and reduction operators say about an operand, in one form for every
// opset. Inference, evaluation and rewrites all read them here. Each throws kInput on parameters that cannot
// run, and gives nothing where an input that it needs is not known.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ops/schema/op.h"
#include "symbolic/expr.h"

namespace graphweld {

// Turns an index in [-length, length) into one in [0, length).
int64_t NormalizeIndex(int64_t index, int64_t length);

// For each axis of the rank, whether `axes` names it.
std::vector<bool> AxisMask(std::span<const int64_t> axes, int rank);

// Transpose: axis i of the result is axis permutation[i] of the operand.
std::vector<int64_t> PermutationOf(const Op& transpose, int rank);

// Slice: the positions start, start + step, ... along one axis, after clamping. `start` and `length` are
// unknowns where they cannot be told, and `step` is then possibly 0.
struct AxisSlice {
  Expr start;
  int64_t step = 1;
  Expr length;
  bool IsWhole(const Expr& dim) const { return step == 1 && start == 0 && length == dim; }
};
std::optional<std::vector<AxisSlice>> SlicesOf(const Op& slice, const Shape& shape);  // One for each axis.

// Split: the length of each output along an axis of this length.
std::optional<std::vector<Expr>> SplitSizesOf(const Op& split, const Expr& length);

// Pad: what is added before each axis, then after each axis.
std::optional<std::vector<Expr>> PadsOf(const Op& pad, int rank);

// Reduce*, ArgMax and ArgMin: for each axis, whether it is reduced.
std::optional<std::vector<bool>> ReducedAxesOf(const Op& reduction, int rank);
// The shape of such a reduction's result.
std::optional<Shape> ReducedShapeOf(const Op& reduction, const std::optional<Shape>& operand);

// The element type that the attribute `dtype` names, if there is one.
ElementType DataTypeOf(const Op& op, ElementType otherwise);

}  // namespace graphweld
