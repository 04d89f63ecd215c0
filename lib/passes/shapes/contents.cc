#include "passes/shapes/contents.h"

#include <algorithm>
#include <cstring>
#include <string_view>

#include "ops/infer/tracking.h"
#include "ops/reference/broadcast.h"
#include "ops/schema/op.h"
#include "ops/schema/parameters.h"
#include "passes/layout/rearrangement.h"
#include "support/error.h"

namespace graphweld {
namespace {

// The nodes that one question may look at.
constexpr int kMaxNodes = 16;

std::optional<Progression> OfConstant(const Tensor& tensor) {
  if (tensor.size() == 0) return std::nullopt;
  const auto at = [&](int64_t i) {
    return std::clamp(tensor.IntAt(i), -kMaxDimension - 1, kMaxDimension + 1);
  };
  Dims steps = StridesOf(tensor.dims()), index(tensor.rank());
  for (int axis = 0; axis < tensor.rank(); ++axis)
    steps[axis] = tensor.dims()[axis] > 1 ? at(steps[axis]) - at(0) : 0;
  for (int64_t i = 0; i < tensor.size(); ++i, NextIndex(index, tensor.dims())) {
    if (std::abs(at(i)) > kMaxDimension || at(i) != at(0) + OffsetOf(index, steps)) return std::nullopt;
  }
  return Progression{at(0), ToShape(steps)};
}

std::optional<Progression> Viewed(const Progression& source, const Shape& from, const Shape& to) {
  if (source.steps == Counting(from).steps) return Progression{source.offset, Counting(to).steps};
  Progression result{source.offset};
  size_t next = 0;
  for (const Expr& dim : to) {
    while (next < from.size() && from[next] == 1) ++next;
    if (dim != 1 && (next == from.size() || from[next] != dim)) return std::nullopt;
    result.steps.push_back(dim == 1 ? 0 : source.steps[next++]);
  }
  return result;
}

bool StaysInInt64(const Progression& progression, const Shape& shape) {
  bool stays = FitsWithoutWrapping(progression.offset, ElementType::kInt64);
  Expr corner = progression.offset;
  for (size_t axis = 0; axis < shape.size() && stays; ++axis) {
    corner = corner + progression.steps[axis] * (shape[axis] - 1);
    stays = FitsWithoutWrapping(corner, ElementType::kInt64);
  }
  // Arithmetic on expressions gives a bare unknown where it overflows.
  return stays && (corner == progression.offset || IsMadeOfSizes(corner));
}

class Tracer {
 public:
  std::optional<Progression> Trace(const Value& value) {
    const Type& type = value.type;
    if (!type.shape || !IsInteger(type.element) || IsUnsigned(type.element)) return std::nullopt;
    if (type.elements && type.elements->size() == 1)
      return Progression{type.elements->front(), Shape(type.rank())};
    if (value.is_constant()) return OfConstant(value.constant);
    if (!value.producer || !value.producer->is_standard() || --nodes_left_ < 0) return std::nullopt;
    std::optional<Progression> result = OfNode(*value.producer, *type.shape);
    for (int axis = 0; result && axis < type.rank(); ++axis) {
      if (type.dim(axis) == 1) result->steps[axis] = 0;
    }
    return result;
  }

  // Of an operand, as it is broadcast to `shape`.
  std::optional<Progression> Stretched(const Value& value, const Shape& shape) {
    std::optional<Progression> result = Trace(value);
    if (!result || result->steps.size() > shape.size()) return std::nullopt;
    for (int back = 1; back <= value.type.rank(); ++back) {
      if (result->steps.end()[-back] != 0 && value.type.dim(-back) != shape.end()[-back]) return std::nullopt;
    }
    result->steps.insert(result->steps.begin(), shape.size() - result->steps.size(), 0);
    return result;
  }

  // Add, Sub or Mul of a node's two operands.
  std::optional<Progression> Combined(std::string_view op, const Node& node, const Shape& shape) {
    std::optional<Progression> a = Stretched(*node.input(0), shape);
    std::optional<Progression> b = a ? Stretched(*node.input(1), shape) : std::nullopt;
    if (!b) return std::nullopt;
    if (op == "Mul") {
      const Shape level(shape.size());
      if (b->steps != level) std::swap(a, b);
      if (b->steps != level) return std::nullopt;
      for (Expr& step : a->steps) step = step * b->offset;
      return Progression{a->offset * b->offset, a->steps};
    }
    const int sign = op == "Add" ? 1 : -1;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      a->steps[axis] = a->steps[axis] + b->steps[axis] * sign;
    return Progression{a->offset + b->offset * sign, a->steps};
  }

 private:
  std::optional<Progression> OfNode(const Node& node, const Shape& shape) {
    const bool wide = node.output()->type.element == ElementType::kInt64;  // Narrower arithmetic may wrap.
    if (node.op == "Expand" || (node.op == "Cast" && wide)) return Stretched(*node.input(0), shape);
    if (wide && (node.op == "Add" || node.op == "Sub" || node.op == "Mul")) {
      const std::optional<Progression> result = Combined(node.op, node, shape);
      return result && StaysInInt64(*result, shape) ? result : std::nullopt;
    }
    if (node.op == "Range") {
      const auto start = Trace(*node.input(0)), step = Trace(*node.input(2));
      if (!start || !step) return std::nullopt;
      return Progression{start->offset, Shape(1, step->offset)};
    }
    std::optional<Progression> source =
        IsView(&node) || node.op == "Slice" ? Trace(*node.input(0)) : std::nullopt;
    if (!source) return std::nullopt;
    const Shape& from = *node.input(0)->type.shape;
    if (node.op != "Slice") return Viewed(*source, from, shape);
    const auto slices = SlicesOf(Op(node), from);
    if (!slices || std::ranges::count(*slices, 0, &AxisSlice::step) > 0) return std::nullopt;
    for (size_t axis = 0; axis < from.size(); ++axis) {
      source->offset = source->offset + source->steps[axis] * (*slices)[axis].start;
      source->steps[axis] = source->steps[axis] * (*slices)[axis].step;
    }
    return source;
  }

  int nodes_left_ = kMaxNodes;
};

Tensor FillOfConstant(const Tensor& tensor) {
  if (!IsPlain(tensor.type()) || tensor.size() == 0) return {};
  const std::span<const std::byte> bytes = tensor.bytes();
  const size_t size = SizeOf(tensor.type());
  if (std::memcmp(bytes.data(), bytes.data() + size, bytes.size() - size) != 0) return {};
  Tensor fill(tensor.type(), {});
  std::memcpy(fill.mutable_bytes().data(), bytes.data(), size);
  return fill;
}

// Decided by the least and the greatest difference of the operands.
Tensor FillOfComparison(const Node& node) {
  const std::optional<Shape>& shape = node.output()->type.shape;
  const std::optional<Progression> gap = shape ? Tracer().Combined("Sub", node, *shape) : std::nullopt;
  if (!gap) return {};
  Expr least = gap->offset, greatest = gap->offset;
  for (size_t axis = 0; axis < shape->size(); ++axis) {
    const bool rises = ProvenLessEqual(0, gap->steps[axis]);
    if (!rises && !ProvenLessEqual(gap->steps[axis], 0)) return {};
    Expr& bound = rises ? greatest : least;
    bound = bound + gap->steps[axis] * ((*shape)[axis] - 1);
  }
  const bool less = node.op.starts_with("Less");
  const int above = less == node.op.ends_with("OrEqual");  // The least difference on the greater side.
  if (ProvenLessEqual(above, least)) return Tensor::Scalar(ElementType::kBool, !less);
  return ProvenLess(greatest, above) ? Tensor::Scalar(ElementType::kBool, less) : Tensor();
}

bool RepeatsOrSelects(const Node& node) {
  constexpr std::string_view kOperators[] = {"Slice",     "Split",  "Gather", "GatherElements",
                                             "Transpose", "Expand", "Tile"};
  return IsView(&node) || std::ranges::find(kOperators, node.op) != std::end(kOperators);
}

Tensor TraceFill(const Value& value, int depth) {
  if (value.is_constant()) return FillOfConstant(value.constant);
  const Node* node = value.producer;
  if (!node || !node->is_standard() || depth == kMaxNodes) return {};
  if (RepeatsOrSelects(*node)) return TraceFill(*node->input(0), depth + 1);
  if (node->op.starts_with("Less") || node->op.starts_with("Greater")) return FillOfComparison(*node);
  if (node->op == "ConstantOfShape") {
    const Tensor fill = Op(*node).TensorAttribute("value");
    return fill ? FillOfConstant(fill) : Tensor::Scalar(ElementType::kFloat32, 0);
  }
  const Tensor fill =
      node->op == "Cast" && IsPlain(value.type.element) ? TraceFill(*node->input(0), depth + 1) : Tensor();
  const bool every_type_has_it = fill && (fill.DoubleAt(0) == 0 || fill.DoubleAt(0) == 1);
  return every_type_has_it ? Tensor::Scalar(value.type.element, fill.DoubleAt(0)) : Tensor();
}

// A node whose parameters cannot be read tells nothing. It may lie in a branch that is never taken.
template <typename Question>
auto AnswerOrNothing(const Question& question) -> decltype(question()) {
  try {
    return question();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kInput) throw;
    return {};
  }
}

}  // namespace

std::optional<Progression> ProgressionOf(const Value& value) {
  return AnswerOrNothing([&] { return Tracer().Trace(value); });
}

Progression Counting(const Shape& shape) {
  Progression counting{0, Shape(shape.size())};
  Expr stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride = stride * shape[axis]) {
    if (shape[axis] != 1) counting.steps[axis] = stride;
  }
  return counting;
}

Tensor FillOf(const Value& value) {
  return AnswerOrNothing([&] { return TraceFill(value, 0); });
}

}  // namespace graphweld
