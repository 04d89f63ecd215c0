#include "passes/transformers/tracing.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/traversal.h"
#include "ops/schema/op.h"
#include "ops/schema/parameters.h"
#include "rewrite/language/rule_value.h"

namespace graphweld {
namespace {

// A value with more readers is not searched for a twin; the pass for common subexpressions finds it later.
constexpr size_t kMaxSearchedReaders = 64;

bool SameOperand(const Value* a, const Value* b) {
  return a == b || (a && b && a->is_constant() && a->constant == b->constant);
}

std::optional<Repetition> RepetitionByGather(Node& gather, int axis) {
  const Tensor& indices = gather.input(1)->constant;
  Value* operand = gather.input(0);
  if (!indices || indices.rank() != 1 || !operand->type.shape || AxisOf(gather) != axis) return std::nullopt;
  const int64_t length = operand->type.dim(axis).constant().value_or(0);
  if (length == 0 || indices.size() <= length || indices.size() % length != 0) return std::nullopt;
  const int64_t times = indices.size() / length;
  for (int64_t i = 0; i < indices.size(); ++i) {
    if (indices.IntAt(i) != i / times) return std::nullopt;
  }
  return Repetition{operand, *operand->type.shape, times, {&gather}};
}

// Expand, Tile, or a Concat of one value, along a new axis that a view then merges into the one before it.
std::optional<Repetition> RepetitionByCopies(Node& view, int axis) {
  Node* copies = view.input(0)->producer;
  if (!copies || !(copies->Is("Expand") || copies->Is("Tile") || copies->Is("Concat"))) return std::nullopt;
  Value* operand = copies->input(0);
  if (copies->Is("Concat") && std::ranges::count(copies->inputs, operand) != std::ssize(copies->inputs)) {
    return std::nullopt;
  }
  const Type& wide = view.input(0)->type;
  if (!operand->type.shape || wide.rank() != view.output()->type.rank() + 1) return std::nullopt;
  const auto times = wide.dim(axis + 1).constant();
  Shape narrow = *wide.shape;
  narrow[axis + 1] = 1;
  if (!times || *times < 2 || WithRank(*operand->type.shape, wide.rank()) != narrow) return std::nullopt;
  narrow.erase(narrow.begin() + axis + 1);
  Shape merged = narrow;
  merged[axis] = merged[axis] * *times;
  if (merged != *view.output()->type.shape) return std::nullopt;
  return Repetition{operand, narrow, *times, {&view, copies}};
}

// An axis whose length is a constant multiple of a size.
struct SizePlace {
  Value* source;
  int axis;
  int64_t multiple;
};

std::optional<SizePlace> PlaceOfSize(const Expr& size, std::span<Value* const> sources) {
  for (Value* source : sources) {
    for (int axis = 0; source->type.is_tensor() && axis < source->type.rank(); ++axis) {
      const int64_t multiple = ExactDiv(source->type.dim(axis), size).value_or(0).constant().value_or(0);
      if (multiple >= 1) return SizePlace{source, axis, multiple};
    }
  }
  return std::nullopt;
}

// A tensor of one element that holds the size.
Value* SizeValue(Builder& builder, const Expr& size, std::span<Value* const> sources) {
  if (size.is_constant()) return builder.Ints({*size.constant()});
  const std::optional<SizePlace> place = PlaceOfSize(size, sources);
  if (!place) RefuseMatch("no operand tells the size ", size.ToString());
  Value* shape = MakeOnce(builder, "Shape", {place->source})->output();
  Value* read = MakeOnce(builder, "Gather", {shape, builder.Ints({place->axis})})->output();
  return place->multiple == 1 ? read
                              : MakeOnce(builder, "Div", {read, builder.Ints({place->multiple})})->output();
}

}  // namespace

std::optional<double> ScalarOf(const Value* value) {
  const bool is_scalar =
      value && value->is_constant() && value->constant.size() == 1 && IsFloat(value->type.element);
  return is_scalar ? std::optional(value->constant.DoubleAt(0)) : std::nullopt;
}

std::optional<Scaling> ScalingOf(const Value& value) {
  const Node* node = value.producer;
  if (!node || !(node->Is("Mul") || node->Is("Div"))) return std::nullopt;
  const int constant = node->Is("Mul") && ScalarOf(node->input(0)) ? 0 : 1;
  const std::optional<double> number = ScalarOf(node->input(constant));
  Value* operand = node->input(1 - constant);
  if (!number || !SameType(operand->type, value.type)) return std::nullopt;
  const double factor = node->Is("Mul") ? *number : 1 / *number;
  return std::isfinite(factor) && factor != 0 ? std::optional(Scaling{operand, factor}) : std::nullopt;
}

Value* TransposedFrom(const Value& value, const Permutation& permutation) {
  const Node* transpose = value.ProducedBy("Transpose");
  if (!transpose || !transpose->input(0)->type.shape || value.type.rank() != std::ssize(permutation))
    return nullptr;
  return PermutationOf(Op(*transpose), value.type.rank()) == permutation ? transpose->input(0) : nullptr;
}

int AxisOf(const Node& node) { return NormalizeAxis(Op(node).Int("axis"), node.input(0)->type.rank()); }

std::optional<Repetition> RepetitionOf(const Value& value, int axis) {
  if (!value.type.shape) return std::nullopt;
  if (Node* gather = value.ProducedBy("Gather")) return RepetitionByGather(*gather, axis);
  if (IsView(value.producer)) return RepetitionByCopies(*value.producer, axis);
  Node* expand = value.ProducedBy("Expand");
  const auto times = value.type.dim(axis).constant();
  Shape narrow = *value.type.shape;
  narrow[axis] = 1;
  if (!expand || !times || *times < 2 || expand->input(0)->type.shape != narrow) return std::nullopt;
  return Repetition{expand->input(0), narrow, *times, {expand}};
}

Node* MakeOnce(Builder& builder, std::string op, std::vector<Value*> inputs,
               std::vector<Attribute> attributes, int output_count) {
  // Made in any case, so that its parameters have this opset's form. The commit erases it if it is unused.
  Node* made = builder.MakeNode(std::move(op), std::move(inputs), std::move(attributes), output_count);
  if (made->input(0)->uses.size() > kMaxSearchedReaders) return made;
  for (const Use& use : made->input(0)->uses) {
    Node* twin = use.node;
    if (twin->id < made->id && twin->Is(made->op) && twin->graph == made->graph &&
        twin->attributes == made->attributes && twin->outputs.size() == made->outputs.size() &&
        !std::ranges::count(twin->outputs, nullptr) &&
        std::ranges::equal(twin->inputs, made->inputs, SameOperand)) {
      return twin;
    }
  }
  return made;
}

Value* ViewOnce(Builder& builder, Value* value, const Shape& shape) {
  Value* best = value;
  for (Value* source = value; source->type.shape; source = source->producer->input(0)) {
    if (*source->type.shape == shape) return source;
    if (CanView(*source->type.shape, shape)) best = source;
    if (!IsView(source->producer)) break;
  }
  if (best->is_constant()) return builder.ReshapeTo(best, shape);
  Value* view = ViewAs(builder, best, shape);
  const Node& made = *view->producer;
  Value* once = MakeOnce(builder, made.op, made.inputs, made.attributes)->output();
  return once->type.shape == shape && once->id < view->id ? once : view;
}

std::vector<Value*> SizeSources(const Graph& graph) {
  std::vector<Value*> sources;
  for (const Graph* scope = &graph; scope; scope = scope->parent())
    sources.insert(sources.end(), scope->inputs.begin(), scope->inputs.end());
  return sources;
}

Value* ViewWithSizes(Builder& builder, Value* value, const Shape& shape, std::span<Value* const> sources) {
  if (CanView(*value->type.shape, shape)) return ViewAs(builder, value, shape);
  std::vector<Value*> parts;
  bool has_rest = false;
  for (const Expr& size : shape) {
    const bool is_rest = !size.is_constant() && !PlaceOfSize(size, sources) && !std::exchange(has_rest, true);
    parts.push_back(is_rest ? builder.Ints({-1}) : SizeValue(builder, size, sources));
  }
  Value* view =
      builder.Make("Reshape", {value, MakeOnce(builder, "Concat", parts, {{"axis", int64_t{0}}})->output()});
  view->type.shape = shape;
  return view;
}

Value* PermuteOnce(Builder& builder, Value* value, Permutation permutation) {
  const int rank = static_cast<int>(permutation.size());
  if (const Node* earlier = value->ProducedBy("Transpose")) {
    permutation = Permuted(PermutationOf(Op(*earlier), rank), permutation);
    value = earlier->input(0);
  }
  if (permutation == IdentityPermutation(rank)) return value;
  return MakeOnce(builder, "Transpose", {value}, {{"perm", IntList(permutation)}})->output();
}

Value* ExpandOnce(Builder& builder, Value* value, const Shape& shape, std::span<Value* const> sources) {
  if (value->type.shape == shape) return value;
  Shape target = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (value->type.dim(axis) == shape[axis]) target[axis] = 1;
  }
  Value* sizes = nullptr;
  if (const auto constants = ToConstants(target)) {
    sizes = builder.Ints(*constants);
  } else {
    std::vector<Value*> parts;
    for (const Expr& size : target) parts.push_back(SizeValue(builder, size, sources));
    sizes = MakeOnce(builder, "Concat", parts, {{"axis", int64_t{0}}})->output();
  }
  return MakeOnce(builder, "Expand", {value, sizes})->output();
}

Shape WithRank(Shape shape, int rank) {
  if (std::ssize(shape) < rank) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

}  // namespace graphweld
