// Reading a tensor's shape, and giving its elements another.
#include <algorithm>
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

// The dimensions between Shape's start and end.
Shape SelectedDims(const Op& op, const Shape& shape) {
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](std::string_view name, int64_t otherwise) {
    const int64_t value = op.FindInt(name).value_or(otherwise);
    return std::clamp<int64_t>(value < 0 ? value + rank : value, 0, rank);
  };
  const int64_t start = bound("start", 0);
  return {shape.begin() + start, shape.begin() + std::max(start, bound("end", rank))};
}

void InferShape(Inference& op) {
  if (!op.input(0).shape) return op.Set(0, ElementType::kInt64, UnknownShape(1));
  Shape dims = SelectedDims(op, *op.input(0).shape);
  Type type = Type::OfTensor(ElementType::kInt64, Shape{std::ssize(dims)});
  op.Set(0, WithElements(std::move(type), std::move(dims)));
}

void EvaluateShape(Evaluation& op) {
  op.Set(0, Tensor::Int64s(*ToConstants(SelectedDims(op, ToShape(op.input(0).dims())))));
}

void InferSize(Inference& op) {
  Type type = Type::OfTensor(ElementType::kInt64, Shape());
  if (op.input(0).shape) type.elements = {Product(*op.input(0).shape)};
  op.Set(0, std::move(type));
}

void EvaluateSize(Evaluation& op) { op.Set(0, Tensor::Int64s({op.input(0).size()}).Reshaped({})); }

void SetView(Inference& op, std::optional<Shape> shape) {
  Type type = Type::OfTensor(op.input(0).element, std::move(shape));
  op.Set(0, op.input(0).elements ? WithElements(std::move(type), *op.input(0).elements) : std::move(type));
}

void EvaluateView(Evaluation& op) { op.Set(0, op.input(0).Reshaped(op.InferredDims())); }

Expr ProductWithout(Shape shape, size_t axis) {
  shape[axis] = 1;
  return Product(shape);
}

// The entries of a Reshape's target that may turn out to be 0 or -1, and so stand for something else.
std::vector<size_t> DoubtfulEntries(const Shape& target, const std::optional<Shape>& from, bool allow_zero) {
  std::vector<size_t> doubtful;
  for (size_t i = 0; i < target.size(); ++i) {
    if (target[i].is_constant()) continue;
    const bool zero_is_zero = allow_zero || (from && (i >= from->size() || (*from)[i] == target[i]));
    if (!ProvenLessEqual(zero_is_zero ? 0 : 1, target[i])) doubtful.push_back(i);
  }
  return doubtful;
}

// Puts the copied dimensions in place of the zeros, and returns the position of the -1.
std::optional<size_t> ReadSpecialEntries(Shape& target, const std::optional<Shape>& from, bool allow_zero) {
  std::optional<size_t> inferred;
  for (size_t i = 0; i < target.size(); ++i) {
    Require(!ProvenLess(target[i], -1), "a Reshape's target has an entry below -1");
    if (target[i] == -1) {
      Require(!inferred, "a Reshape's target has -1 twice");
      inferred = i;
    } else if (target[i] == 0 && !allow_zero) {
      Require(!from || i < from->size(), "a Reshape copies dimension ", i, ", which its input lacks");
      target[i] = from ? (*from)[i] : Expr::Unknown();
    }
  }
  return inferred;
}

Shape ResolveTarget(Shape target, const std::optional<Shape>& from, bool allow_zero) {
  const std::vector<size_t> doubtful = DoubtfulEntries(target, from, allow_zero);
  const std::optional<size_t> inferred = ReadSpecialEntries(target, from, allow_zero);
  const Expr total = from ? Product(*from) : Expr::Unknown({0, Interval().high});
  if (from && !inferred && doubtful.size() == 1) {
    // Whatever a lone doubtful entry holds, the size decides the dimension.
    const Expr others = ProductWithout(target, doubtful[0]);
    if (const auto rest = ExactDiv(total, others); rest && ProvenLess(0, others)) {
      target[doubtful[0]] = *rest;
      return target;
    }
  }
  // A size computed from the inputs' dimensions, such as height / 7, is taken to mean itself.
  for (size_t i : doubtful)
    if (target[i].HasUnknown() || !ProvenLessEqual(0, target[i])) target[i] = Expr::Unknown();
  if (inferred) {
    const Expr others = ProductWithout(target, *inferred);
    Require(others != 0, "a Reshape cannot infer a dimension beside an empty one");
    target[*inferred] = from ? FloorDiv(total, others) : Expr::Unknown();
  }
  if (const Expr size = Product(target); size.is_constant() && total.is_constant() && size != total)
    Fail(ErrorKind::kInput, "cannot reshape ", ShapeText(*from), " to ", ShapeText(target));
  return target;
}

void InferReshape(Inference& op) {
  const Type& operand = op.input(1);
  std::optional<Shape> target = ShapeSpelledBy(operand);
  if (target && operand.elements)
    target = ResolveTarget(*std::move(target), op.input(0).shape, op.FindInt("allowzero").value_or(0) != 0);
  SetView(op, std::move(target));
}

void InferFlatten(Inference& op) {
  const Type& x = op.input(0);
  if (!x.shape) return SetView(op, UnknownShape(2));
  const int axis = op.Int("axis") == x.rank() ? x.rank() : NormalizeAxis(op.Int("axis"), x.rank());
  const std::span<const Expr> dims = *x.shape;
  SetView(op, Shape{Product(dims.first(axis)), Product(dims.subspan(axis))});
}

void InferSqueeze(Inference& op) {
  const Type& x = op.input(0);
  const auto axes = op.Has("axes") ? op.FindInts("axes") : std::vector<int64_t>();
  if (!x.shape || !axes) return SetView(op, std::nullopt);
  const std::vector<bool> named = AxisMask(*axes, x.rank());
  Shape shape;
  for (int i = 0; i < x.rank(); ++i) {
    const Expr& dim = x.dim(i);
    if (named[i]) {
      Require(!ProvenDifferent(dim, 1), "cannot squeeze axis ", i, ", whose length is not 1");
    } else if (!axes->empty() || ProvenDifferent(dim, 1)) {
      shape.push_back(dim);
    } else if (dim != 1) {
      return SetView(op, std::nullopt);  // The rank depends on this dimension.
    }
  }
  SetView(op, std::move(shape));
}

void InferUnsqueeze(Inference& op) {
  const Type& x = op.input(0);
  const auto axes = op.FindInts("axes");
  if (!x.shape || !axes) return SetView(op, std::nullopt);
  const std::vector<bool> added = AxisMask(*axes, x.rank() + static_cast<int>(axes->size()));
  Require(std::ranges::count(added, true) == std::ssize(*axes), "an Unsqueeze names an axis twice");
  Shape shape;
  int next = 0;
  for (bool is_new : added) shape.push_back(is_new ? 1 : x.dim(next++));
  SetView(op, std::move(shape));
}

void InferExpand(Inference& op) {
  const Type& x = op.input(0);
  const std::optional<Shape> shape = BroadcastShapes(x.shape, ShapeSpelledBy(op.input(1)));
  if (!shape) return op.Set(0, x.element, std::nullopt);
  for (const Expr& dim : *shape) Require(!ProvenLess(dim, 0), "cannot expand to a negative dimension");
  op.Set(0, Rearranged(x, *shape, [&](const Tensor& at) { return BroadcastTo(at, *ToConstants(*shape)); }));
}

void EvaluateExpand(Evaluation& op) { op.Set(0, BroadcastTo(op.input(0), op.InferredDims())); }

constexpr Operator kShapeOperators[] = {
    {"Shape", kTakesStrings, InferShape, EvaluateShape, NoFlops},
    {"Size", 0, InferSize, EvaluateSize, NoFlops},
    {"Reshape", kView | kMovement, InferReshape, EvaluateView},
    {"Flatten", kView | kMovement, InferFlatten, EvaluateView},
    {"Squeeze", kView | kMovement, InferSqueeze, EvaluateView},
    {"Unsqueeze", kView | kMovement, InferUnsqueeze, EvaluateView},
    {"Expand", kTakesStrings | kMovement, InferExpand, EvaluateExpand},
};

}  // namespace

OperatorFamily ShapeOperators() { return kShapeOperators; }

}  // namespace graphweld
