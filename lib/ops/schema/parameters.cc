#include "ops/schema/parameters.h"

#include <algorithm>
#include <numeric>

#include "ops/infer/tracking.h"
#include "support/error.h"

namespace graphweld {
namespace {

// A bound of a Slice as a position in [low, dim + high_offset]; negative ones count from the end.
std::optional<Expr> ClampBound(const Expr& bound, const Expr& dim, int64_t low, int64_t high_offset) {
  const Expr high = dim + high_offset;
  // The constants that exporters write for "the end" would overflow the arithmetic below.
  const int64_t longest = dim.constant().value_or(kMaxDimension);
  if (const auto value = bound.constant()) {
    if (*value >= longest) return high;
    if (*value < -longest) return Min(low, high);
  }
  if (bound == high) return high;
  if (ProvenLessEqual(0, bound)) return bound == 0 && high_offset == 0 ? bound : Min(bound, high);
  if (!ProvenLess(bound, 0)) return std::nullopt;
  const Expr position = Max(bound + dim, low);
  return high_offset < 0 && low == 0 ? Min(position, high) : position;
}

AxisSlice ResolveAxis(const Expr& start, const Expr& end, const Expr& step_expression, const Expr& dim) {
  Require(step_expression != 0, "a Slice's step is 0");
  const int64_t longest = std::max(dim.constant().value_or(0), kMaxDimension);
  const int64_t step = std::clamp(step_expression.constant().value_or(0), -longest, longest);
  if (dim == 0) return {0, 1, 0};
  const int64_t high_offset = step > 0 ? 0 : -1;
  const auto first = ClampBound(start, dim, 0, high_offset);
  const auto last = ClampBound(end, dim, high_offset, high_offset);
  if (step == 0 || !first || !last) return {Expr::Unknown(), step, Expr::Unknown({0, longest})};
  const Expr distance = step > 0 ? *last - *first : *first - *last;
  // A dimension is not negative, whatever its expression allows.
  return {*first, step, CeilDiv(distance == dim ? dim : Max(distance, 0), Expr(std::abs(step)))};
}

std::vector<int64_t> FirstAxes(size_t count) {
  std::vector<int64_t> axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace

int64_t NormalizeIndex(int64_t index, int64_t length) {
  Require(index >= -length && index < length, "index ", index, " is out of range for a length of ", length);
  return index < 0 ? index + length : index;
}

std::vector<bool> AxisMask(std::span<const int64_t> axes, int rank) {
  std::vector<bool> mask(rank);
  for (int64_t axis : axes) mask[NormalizeAxis(axis, rank)] = true;
  return mask;
}

std::vector<int64_t> PermutationOf(const Op& transpose, int rank) {
  Require(rank >= 0, "the rank of a Transpose is not known");
  const std::vector<int64_t> identity = FirstAxes(rank);
  if (!transpose.Has("perm")) return {identity.rbegin(), identity.rend()};
  std::vector<int64_t> permutation = transpose.Ints("perm");
  if (!std::ranges::is_permutation(permutation, identity))
    Fail(ErrorKind::kInput, "perm ", ListText(permutation), " is not an order of ", rank, " axes");
  return permutation;
}

std::optional<std::vector<AxisSlice>> SlicesOf(const Op& slice, const Shape& shape) {
  auto starts = slice.FindExprs("starts");
  auto axes = slice.FindInts("axes");
  if (!slice.Has("axes") && starts) axes = FirstAxes(starts->size());
  if (!axes) return std::nullopt;
  const auto ends = slice.FindExprs("ends");
  const auto steps = slice.Has("steps") ? slice.FindExprs("steps") : std::vector<Expr>(axes->size(), 1);
  const bool known = starts && ends && steps;
  Require(!known || (starts->size() == axes->size() && ends->size() == axes->size() &&
                     steps->size() == axes->size()),
          "starts, ends, axes and steps differ in length");

  std::vector<AxisSlice> slices;
  for (const Expr& dim : shape) slices.push_back({0, 1, dim});
  std::vector<bool> seen(shape.size());
  for (size_t i = 0; i < axes->size(); ++i) {
    const int axis = NormalizeAxis((*axes)[i], static_cast<int>(shape.size()));
    Require(!seen[axis], "axis ", axis, " is sliced twice");
    seen[axis] = true;
    slices[axis] = known ? ResolveAxis((*starts)[i], (*ends)[i], (*steps)[i], shape[axis])
                         : AxisSlice{Expr::Unknown(), 0, Expr::Unknown()};
  }
  return slices;
}

std::optional<std::vector<Expr>> SplitSizesOf(const Op& split, const Expr& length) {
  const int count = split.output_count();
  std::optional<std::vector<Expr>> sizes = split.FindExprs("split");
  if (split.Has("split") && !sizes) return std::nullopt;
  if (!sizes || sizes->empty()) {
    // From opset 18 the last part may be shorter; before, the length must divide.
    const bool may_be_uneven = split.Has("num_outputs");
    Require(!may_be_uneven || split.Int("num_outputs") == count, "num_outputs is not the number of outputs");
    sizes.emplace(count, may_be_uneven ? CeilDiv(length, Expr(count)) : FloorDiv(length, count));
    if (may_be_uneven) sizes->back() = length - sizes->front() * (count - 1);
  }
  Require(std::ssize(*sizes) == count, "split has ", sizes->size(), " sizes for ", count, " outputs");
  Expr total;
  for (const Expr& size : *sizes) {
    Require(!ProvenLess(size, 0), "a part of a Split has a negative size");
    total = total + size;
  }
  if (ProvenDifferent(total, length))
    Fail(ErrorKind::kInput, "cannot split a length of ", length.ToString(), " into ", ShapeText(*sizes));
  return sizes;
}

std::optional<std::vector<Expr>> PadsOf(const Op& pad, int rank) {
  const auto given = pad.FindExprs("pads");
  const auto axes = pad.Has("axes") ? pad.FindInts("axes") : FirstAxes(rank);
  if (!given || !axes) return std::nullopt;
  Require(given->size() == 2 * axes->size(), "pads has ", given->size(), " entries for ", axes->size(),
          " axes");
  std::vector<Expr> pads(2 * static_cast<size_t>(rank));
  for (size_t i = 0; i < axes->size(); ++i) {
    const int axis = NormalizeAxis((*axes)[i], rank);
    pads[axis] = (*given)[i];
    pads[rank + axis] = (*given)[axes->size() + i];
  }
  return pads;
}

std::optional<std::vector<bool>> ReducedAxesOf(const Op& reduction, int rank) {
  if (const auto axis = reduction.FindInt("axis")) return AxisMask({&*axis, 1}, rank);
  const auto axes = reduction.Has("axes") ? reduction.FindInts("axes") : std::vector<int64_t>();
  if (!axes) return std::nullopt;
  if (axes->empty())
    return std::vector<bool>(rank, reduction.FindInt("noop_with_empty_axes").value_or(0) == 0);
  return AxisMask(*axes, rank);
}

std::optional<Shape> ReducedShapeOf(const Op& reduction, const std::optional<Shape>& operand) {
  if (!operand) return std::nullopt;
  const int rank = static_cast<int>(operand->size());
  const bool keep = reduction.Int("keepdims") != 0;
  const auto reduced = ReducedAxesOf(reduction, rank);
  if (!reduced) return keep ? UnknownShape(rank) : std::nullopt;
  Shape shape;
  for (int i = 0; i < rank; ++i)
    if (keep || !(*reduced)[i]) shape.push_back((*reduced)[i] ? 1 : (*operand)[i]);
  return shape;
}

ElementType DataTypeOf(const Op& op, ElementType otherwise) {
  const std::optional<int64_t> number = op.FindInt("dtype");
  if (!number) return otherwise;
  const std::optional<ElementType> type = ElementTypeFromNumber(*number);
  Require(type.has_value(), "dtype is ", *number, ", which names no element type");
  return *type;
}

}  // namespace graphweld
