// Operators that choose or order elements by their values.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "ops/infer/tracking.h"
#include "ops/reference/broadcast.h"
#include "ops/reference/copy.h"
#include "ops/schema/families.h"
#include "ops/schema/parameters.h"
#include "ops/tensor/elementwise.h"
#include "support/error.h"

namespace graphweld {
namespace {

// Integers that are ordered as the elements are, with the zeros equal and NaN above everything.
std::vector<int64_t> SortKeys(const Tensor& x) {
  if (!IsFloat(x.type())) {
    std::vector<int64_t> keys = x.ToInts();
    if (x.type() == ElementType::kUint64)
      for (int64_t& key : keys) key ^= Interval().low;
    return keys;
  }
  std::vector<int64_t> keys;
  for (double value : x.ToDoubles()) {
    const auto magnitude = std::bit_cast<int64_t>(std::abs(value));
    keys.push_back(std::isnan(value) ? Interval().high : (value < 0 ? -magnitude : magnitude));
  }
  return keys;
}

std::vector<int64_t> SortedPositions(int64_t count, const std::function<bool(int64_t, int64_t)>& precedes) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, precedes);
  return order;
}

void InferTopK(Inference& op) {
  std::optional<Shape> shape = op.input(0).shape;
  if (shape) {
    const auto k = op.Has("k") ? Shape{op.Int("k")} : op.FindExprs("K");
    Require(!k || k->size() == 1, "K must be one number");
    Expr& length = (*shape)[NormalizeAxis(op.Int("axis"), op.input(0).rank())];
    Require(!k || !(ProvenLess(k->front(), 0) || ProvenLess(length, k->front())), "K is out of range");
    length = k ? k->front() : Expr::Unknown();
  }
  op.Set(0, op.input(0).element, shape);
  op.Set(1, ElementType::kInt64, shape);
}

void EvaluateTopK(Evaluation& op) {
  const Tensor& x = op.input(0);
  const int axis = NormalizeAxis(op.Int("axis"), x.rank());
  const bool largest = op.FindInt("largest").value_or(1) != 0;
  Tensor values(x.type(), op.InferredDims()), indices(ElementType::kInt64, values.dims());
  const AxisLayout from(x.dims(), axis), to(values.dims(), axis);
  const std::vector<int64_t> keys = SortKeys(x);
  for (int64_t lane = 0; lane < to.outer * to.inner && to.length > 0; ++lane) {
    const int64_t o = lane / to.inner, i = lane % to.inner;
    const std::vector<int64_t> order = SortedPositions(from.length, [&](int64_t a, int64_t b) {
      return keys[from.Offset(o, largest ? b : a, i)] < keys[from.Offset(o, largest ? a : b, i)];
    });
    for (int64_t k = 0; k < to.length; ++k) {
      CopyElements(x, from.Offset(o, order[k], i), values, to.Offset(o, k, i));
      indices.SetInt(to.Offset(o, k, i), order[k]);
    }
  }
  op.Set(0, std::move(values));
  op.Set(1, std::move(indices));
}

void InferUnique(Inference& op) {
  const Type& x = op.input(0);
  const Expr count = Expr::Unknown();
  std::optional<Shape> shape = Shape{count};
  Expr length = x.shape ? Product(*x.shape) : Expr::Unknown();
  if (op.Has("axis")) {
    shape = x.shape;
    if (shape) length = std::exchange((*shape)[NormalizeAxis(op.Int("axis"), x.rank())], count);
  }
  op.Set(0, x.element, std::move(shape));
  for (int i = 1; i < 4; ++i) op.Set(i, ElementType::kInt64, Shape{i == 2 ? length : count});
}

// For each slice along the axis, the first one that equals it; and those first ones in ascending order.
std::pair<Dims, Dims> FirstOccurrences(const Tensor& x, int axis) {
  const AxisLayout layout(x.dims(), axis);
  const std::vector<int64_t> keys = SortKeys(x);
  const auto precedes = [&](int64_t a, int64_t b) {
    for (int64_t lane = 0; lane < layout.outer * layout.inner; ++lane) {
      const int64_t o = lane / layout.inner, i = lane % layout.inner;
      const int64_t left = keys[layout.Offset(o, a, i)], right = keys[layout.Offset(o, b, i)];
      if (left != right) return left < right;
    }
    return false;
  };
  Dims first_of(layout.length), firsts;
  for (int64_t position : SortedPositions(layout.length, precedes)) {
    if (firsts.empty() || precedes(firsts.back(), position)) firsts.push_back(position);
    first_of[position] = firsts.back();
  }
  return {first_of, firsts};
}

void EvaluateUnique(Evaluation& op) {
  const Tensor x = op.Has("axis") ? op.input(0) : op.input(0).Reshaped({op.input(0).size()});
  const int axis = NormalizeAxis(op.FindInt("axis").value_or(0), x.rank());
  auto [inverse, firsts] = FirstOccurrences(x, axis);
  if (!op.Int("sorted")) std::ranges::sort(firsts);
  Dims place(inverse.size()), counts(firsts.size());
  for (int64_t i = 0; i < std::ssize(firsts); ++i) place[firsts[i]] = i;
  for (int64_t& entry : inverse) ++counts[entry = place[entry]];
  op.Set(0, Taken(x, axis, firsts));
  op.Set(1, Tensor::Int64s(firsts));
  op.Set(2, Tensor::Int64s(inverse));
  op.Set(3, Tensor::Int64s(counts));
}

std::vector<int64_t> NonZeroOffsets(const Tensor& x) {
  const std::vector<double> values = x.ToDoubles();
  std::vector<int64_t> offsets;
  for (int64_t i = 0; i < x.size(); ++i)
    if (values[i] != 0) offsets.push_back(i);
  return offsets;
}

void InferNonZero(Inference& op) {
  const int rank = op.input(0).rank();
  // Runtimes disagree on whether a scalar has one coordinate or none.
  op.Set(0, ElementType::kInt64, Shape{rank > 0 ? Expr(rank) : Expr::Unknown(), Expr::Unknown()});
}

void EvaluateNonZero(Evaluation& op) {
  const Tensor& x = op.input(0);
  const Dims offsets = NonZeroOffsets(x), dims = x.rank() > 0 ? x.dims() : Dims{1}, strides = StridesOf(dims);
  std::vector<int64_t> coordinates;
  for (size_t axis = 0; axis < dims.size(); ++axis)
    for (int64_t offset : offsets) coordinates.push_back(offset / strides[axis] % dims[axis]);
  op.Set(0, Tensor::FromInts(ElementType::kInt64, {std::ssize(dims), std::ssize(offsets)}, coordinates));
}

void InferCompress(Inference& op) {
  const Type& x = op.input(0);
  std::optional<Shape> shape = op.Has("axis") ? x.shape : UnknownShape(1);
  if (shape && op.Has("axis")) (*shape)[NormalizeAxis(op.Int("axis"), x.rank())] = Expr::Unknown();
  op.Set(0, x.element, std::move(shape));
}

void EvaluateCompress(Evaluation& op) {
  const Tensor x = op.Has("axis") ? op.input(0) : op.input(0).Reshaped({op.input(0).size()});
  const int axis = NormalizeAxis(op.FindInt("axis").value_or(0), x.rank());
  std::vector<int64_t> positions = NonZeroOffsets(op.input(1));
  std::erase_if(positions, [&](int64_t position) { return position >= x.dims()[axis]; });
  op.Set(0, Taken(x, axis, positions));
}

void InferOneHot(Inference& op) {
  std::optional<Shape> shape = op.input(0).shape;
  if (shape) {
    Expr depth = Expr::Unknown();
    if (const auto& elements = op.input(1).elements; elements && elements->size() == 1)
      depth = elements->front();
    if (const Tensor known = op.Known(1)) depth = known.IntAt(0);
    Require(!ProvenLess(depth, 0), "a OneHot's depth is negative");
    shape->insert(shape->begin() + NormalizeAxis(op.Int("axis"), op.input(0).rank() + 1), depth);
  }
  op.Set(0, op.input(2).element, std::move(shape));
}

void EvaluateOneHot(Evaluation& op) {
  const Tensor& values = op.input(2);
  Require(values.size() == 2, "values must hold the two values for off and on");
  const Dims dims = op.InferredDims();
  const AxisLayout layout(dims, NormalizeAxis(op.Int("axis"), static_cast<int>(dims.size())));
  Tensor result = StridedCopy(values, dims, Dims(dims.size()));
  const std::vector<int64_t> indices = op.input(0).ToInts();
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    const int64_t index = indices[i] < 0 ? indices[i] + layout.length : indices[i];
    if (index >= 0 && index < layout.length)
      CopyElements(values, 1, result, layout.Offset(i / layout.inner, index, i % layout.inner));
  }
  op.Set(0, std::move(result));
}

void InferArgument(Inference& op) { op.Set(0, ElementType::kInt64, ReducedShapeOf(op, op.input(0).shape)); }

void EvaluateArgument(Evaluation& op) {
  const Tensor& x = op.input(0);
  const AxisLayout layout(x.dims(), NormalizeAxis(op.Int("axis"), x.rank()));
  Tensor result(ElementType::kInt64, op.InferredDims());
  Require(layout.length > 0 || result.size() == 0, "an empty axis has no extreme element");
  const bool largest = op.node().op == "ArgMax", last = op.FindInt("select_last_index").value_or(0) != 0;
  const std::vector<int64_t> keys = SortKeys(x);
  for (int64_t lane = 0; lane < result.size(); ++lane) {
    const auto key = [&](int64_t k) {
      return keys[layout.Offset(lane / layout.inner, k, lane % layout.inner)];
    };
    int64_t best = 0;
    for (int64_t k = 1; k < layout.length; ++k)
      if (key(k) == key(best) ? last : (key(k) > key(best)) == largest) best = k;
    result.SetInt(lane, best);
  }
  op.Set(0, std::move(result));
}

constexpr Operator kSelectionOperators[] = {
    {"ArgMax", 0, InferArgument, EvaluateArgument},
    {"ArgMin", 0, InferArgument, EvaluateArgument},
    {"TopK", 0, InferTopK, EvaluateTopK},
    {"Unique", 0, InferUnique, EvaluateUnique, NoFlops},
    {"NonZero", 0, InferNonZero, EvaluateNonZero, NoFlops},
    {"Compress", kMovement, InferCompress, EvaluateCompress},
    {"OneHot", 0, InferOneHot, EvaluateOneHot, NoFlops},
};

}  // namespace

OperatorFamily SelectionOperators() { return kSelectionOperators; }

}  // namespace graphweld
