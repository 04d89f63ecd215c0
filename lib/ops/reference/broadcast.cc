#include "ops/reference/broadcast.h"

#include <algorithm>

#include "support/error.h"
#include "support/integers.h"

namespace graphweld {

std::optional<Shape> BroadcastShapes(const std::optional<Shape>& a, const std::optional<Shape>& b) {
  if (!a || !b) return std::nullopt;
  const Shape& shorter = a->size() < b->size() ? *a : *b;
  Shape result = a->size() < b->size() ? *b : *a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    const Expr& other = shorter[i];
    Expr& dim = result[result.size() - shorter.size() + i];
    if (other == dim || other == 1) continue;
    if (dim.is_constant() && other.is_constant() && dim != 1)
      Fail(ErrorKind::kInput, "shapes ", ShapeText(*a), " and ", ShapeText(*b), " do not broadcast");
    dim = dim == 1 ? other : Broadcast(dim, other);
  }
  return result;
}

Dims BroadcastDims(const Dims& a, const Dims& b) {
  return a == b ? a : *ToConstants(*BroadcastShapes(ToShape(a), ToShape(b)));
}

Dims StridesOf(std::span<const int64_t> dims) {
  Dims strides(dims.size(), 1);
  for (size_t i = dims.size(); i > 1; --i) strides[i - 2] = CheckedMultiply(strides[i - 1], dims[i - 1]);
  return strides;
}

Dims BroadcastStrides(const Dims& dims, const Dims& target) {
  if (BroadcastDims(dims, target) != target)
    Fail(ErrorKind::kInput, "shape ", ListText(dims), " does not broadcast to ", ListText(target));
  Dims strides = StridesOf(dims);
  for (size_t i = 0; i < dims.size(); ++i)
    if (dims[i] == 1) strides[i] = 0;
  strides.insert(strides.begin(), target.size() - dims.size(), 0);
  return strides;
}

bool NextIndex(std::span<int64_t> index, std::span<const int64_t> dims) {
  for (size_t i = index.size(); i-- > 0;) {
    if (++index[i] < dims[i]) return true;
    index[i] = 0;
  }
  return false;
}

int64_t OffsetOf(std::span<const int64_t> index, std::span<const int64_t> strides) {
  int64_t offset = 0;
  for (size_t i = 0; i < index.size(); ++i) offset += index[i] * strides[i];
  return offset;
}

AxisLayout::AxisLayout(const Dims& dims, int axis)
    : outer(CheckedProduct(std::span(dims).first(axis))),
      length(dims[axis]),
      inner(CheckedProduct(std::span(dims).subspan(axis + 1))) {}

StridedRuns::StridedRuns(const Dims& dims, std::span<const Dims> strides) : strides_(strides.size()) {
  const bool empty = std::ranges::count(dims, 0) > 0;
  for (size_t axis = 0; axis < dims.size() && !empty; ++axis) {
    if (dims[axis] == 1) continue;
    bool continues = !dims_.empty();
    for (size_t k = 0; k < strides.size() && continues; ++k)
      continues = strides_[k].back() == strides[k][axis] * dims[axis];
    if (!continues) {
      dims_.push_back(1);
      for (Dims& kept : strides_) kept.emplace_back();
    }
    dims_.back() *= dims[axis];
    for (size_t k = 0; k < strides.size(); ++k) strides_[k].back() = strides[k][axis];
  }
  if (!dims_.empty()) return;
  dims_.push_back(empty ? 0 : 1);
  for (Dims& kept : strides_) kept.push_back(1);
}

void StridedRuns::ForEach(const std::function<void(std::span<const int64_t>)>& visit) const {
  if (length() == 0) return;
  Dims index(dims_.size() - 1), offsets(strides_.size());
  do {
    for (size_t k = 0; k < offsets.size(); ++k) offsets[k] = OffsetOf(index, strides_[k]);
    visit(offsets);
  } while (NextIndex(index, dims_));
}

}  // namespace graphweld
