#include "executor/lower/layout.h"

#include <algorithm>
#include <numeric>

namespace graphweld {

std::vector<Dims> OperandDims(const Node& node) {
  std::vector<Dims> dims;
  for (const Value* input : node.inputs) dims.push_back(input ? DimsOf(*input) : Dims());
  return dims;
}

AxisOrder OrderEndingIn(const Lowering& lowering, const Value& value, int trailing) {
  const int leading = value.type.rank() - trailing;
  const View view = lowering.Peek(value);
  AxisOrder order = view.Order();
  std::ranges::stable_partition(order, [&](int axis) { return axis < leading; });
  std::iota(order.begin() + leading, order.end(), leading);
  // A copy is needed anyway, and what follows most often wants it row-major.
  return view.RowStride(order) ? order : RowMajor(view.rank());
}

View ReadContiguousRows(Lowering& lowering, const Value& value) {
  const View view = lowering.Peek(value);
  return view.dims.back() == 1 || view.strides.back() == 1 ? lowering.Read(value) : lowering.ReadDense(value);
}

View AsHeads(const View& view, int64_t heads) {
  if (view.rank() == 4) return view;
  return view.Reshaped({view.dims[0], view.dims[1], heads, view.dims[2] / heads})
      .value()
      .Permuted(Dims{0, 2, 1, 3});
}

View WriteHeads(Lowering& lowering, const Value& value, int64_t heads) {
  return AsHeads(lowering.Write(value, value.type.rank() == 4 ? AxisOrder{0, 2, 1, 3} : RowMajor(3)), heads);
}

View DenseCopy(Lowering& lowering, const View& view) {
  View copy = lowering.Temporary(view.dims, view.type);
  lowering.EmitCopy(view, copy);
  return copy;
}

AxisOrder WithoutAxes(const AxisOrder& order, const std::vector<bool>& removed) {
  AxisOrder rest;
  for (int axis : order) {
    if (!removed[axis]) rest.push_back(std::count(removed.begin(), removed.begin() + axis, false));
  }
  return rest;
}

AxisRun RunOfAxes(const Lowering& lowering, const Value& value, const std::vector<bool>& chosen) {
  const Dims dims = DimsOf(value);
  AxisRun run = {.order = lowering.Peek(value).Order()};
  const auto measure = [&] {
    run.outer = run.length = run.inner = 1;
    for (int axis : run.order) {
      if (chosen[axis] && dims[axis] > 1 && run.inner > 1) return false;
      (chosen[axis] ? run.length : run.length > 1 ? run.inner : run.outer) *= dims[axis];
    }
    return true;
  };
  if (!measure()) {
    std::ranges::stable_partition(run.order, [&](int axis) { return !chosen[axis]; });
    measure();
  }
  return run;
}

}  // namespace graphweld
