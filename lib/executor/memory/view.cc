#include "executor/memory/view.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "support/integers.h"

namespace graphweld {

AxisOrder RowMajor(int rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder ChannelsLast(int rank) {
  AxisOrder order = RowMajor(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Dims StridesFor(const Dims& dims, const AxisOrder& order) {
  Dims strides(dims.size());
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride = CheckedMultiply(stride, dims[*axis]);
  }
  return strides;
}

void FailWrongElementType(ElementType type) {
  Fail(ErrorKind::kInternal, "internal error: a step takes elements of ", NameOf(type), " for another type");
}

int64_t View::size() const { return CheckedProduct(dims); }

AxisOrder View::Order() const {
  // Axes that never move through memory keep their places; the others are sorted into the rest.
  auto moves = [&](int axis) { return dims[axis] > 1 && strides[axis] != 0; };
  AxisOrder order = RowMajor(rank());
  for (int next = 1; next < rank(); ++next) {  // By insertion, which is stable and needs no memory.
    for (int at = next, before = next - 1; before >= 0 && moves(order[at]); --before) {
      if (!moves(order[before])) continue;
      if (std::abs(strides[order[before]]) >= std::abs(strides[order[at]])) break;
      std::swap(order[before], order[at]);
      at = before;
    }
  }
  return order;
}

bool View::IsDense(const AxisOrder& order) const {
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (dims[*axis] != 1 && strides[*axis] != stride) return false;
    stride = CheckedMultiply(stride, dims[*axis]);
  }
  return true;
}

std::optional<int64_t> View::RowStride(const AxisOrder& order) const {
  if (order.empty()) return 1;
  int64_t columns = dims[order.back()];
  if (columns > 1 && strides[order.back()] != 1) return std::nullopt;
  int64_t row_stride = columns;
  int64_t rows = 1;
  for (auto axis = order.rbegin() + 1; axis != order.rend(); ++axis) {
    if (dims[*axis] == 1) continue;
    if (rows == 1) row_stride = strides[*axis];
    if (row_stride < columns || strides[*axis] != rows * row_stride) return std::nullopt;
    rows *= dims[*axis];
  }
  return row_stride;
}

bool View::HasPlaceOf(const View& other) const {
  for (int axis = 0; axis < rank(); ++axis) {
    if (dims[axis] != 1 && strides[axis] != other.strides[axis]) return false;
  }
  return buffer == other.buffer && offset == other.offset;
}

View View::Permuted(std::span<const int64_t> permutation) const {
  View result = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    result.dims[axis] = dims[permutation[axis]];
    result.strides[axis] = strides[permutation[axis]];
  }
  return result;
}

View View::Sliced(int axis, int64_t start, int64_t length, int64_t step) const {
  View result = *this;
  result.offset += start * strides[axis];
  result.dims[axis] = length;
  if (length > 1) result.strides[axis] *= step;
  return result;
}

View View::BroadcastTo(const Dims& target) const {
  Ensure(target.size() >= dims.size(), "a broadcast to a lower rank");
  View result = *this;
  result.dims = target;
  result.strides.assign(target.size(), 0);
  size_t added = target.size() - dims.size();
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 1) continue;
    Ensure(dims[axis] == target[added + axis], "a broadcast between different lengths");
    result.strides[added + axis] = strides[axis];
  }
  return result;
}

std::optional<View> View::Reshaped(const Dims& target) const {
  View result = *this;
  result.dims = target;
  result.strides = StridesFor(target, RowMajor(result.rank()));
  if (size() == 0 || IsDense()) return result;
  // From the innermost axis out, the new axes divide up runs of old axes that step evenly through memory.
  int old_axis = rank() - 1;
  int64_t run_length = 1;
  int64_t run_stride = 1;
  for (int axis = result.rank() - 1; axis >= 0; --axis) {
    for (; run_length % target[axis] != 0; --old_axis) {
      if (old_axis < 0) return std::nullopt;
      if (dims[old_axis] == 1) continue;
      if (run_length == 1) run_stride = strides[old_axis];
      if (strides[old_axis] != run_stride * run_length) return std::nullopt;
      run_length *= dims[old_axis];
    }
    result.strides[axis] = run_stride;
    run_stride *= target[axis];
    run_length /= target[axis];
  }
  return result;
}

}  // namespace graphweld
