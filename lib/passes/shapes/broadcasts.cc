// f(Expand(x), y) = f(x, y) for an elementwise f, when y stretches x as far. A tensor that is filled with one
// number is an expanded scalar. The nodes on the way to f, such as those that make a mask, work on x as it
// is.
#include <algorithm>
#include <array>
#include <map>

#include "ops/reference/broadcast.h"
#include "ops/schema/definition.h"
#include "ops/schema/op.h"
#include "passes/layout/visit.h"
#include "passes/pipeline/entry_points.h"
#include "passes/shapes/contents.h"

namespace graphweld {
namespace {

constexpr size_t kMaxNarrowedValues = 12;

// Those whose operands all broadcast to each other.
bool Broadcasts(const Node& node) {
  static constexpr std::array<std::string_view, 22> kOperators = {
      "Add",        "And",         "BitShift", "BitwiseAnd", "BitwiseOr",
      "BitwiseXor", "Div",         "Equal",    "Greater",    "GreaterOrEqual",
      "Less",       "LessOrEqual", "Max",      "Mean",       "Min",
      "Mod",        "Mul",         "Or",       "Pow",        "Sub",
      "Sum",        "Where"};
  if (!node.is_standard() || node.inputs.size() > 3) return false;
  if (node.inputs.size() == 1)
    return HasTrait(node, kElementwise) && node.outputs.size() == 1 && IsDeterministic(node);
  const bool variadic = node.op == "Max" || node.op == "Mean" || node.op == "Min" || node.op == "Sum";
  return (node.opset >= 8 || !variadic) && std::ranges::binary_search(kOperators, node.op);
}

// Follows a stretched value to the nodes that stretch it anyway.
class Narrowing {
 public:
  Narrowing(Value& stretched, Tensor fill) : stretched_(stretched), fill_(std::move(fill)) {
    shapes_[stretched.id] = fill_ ? Shape() : *stretched.producer->input(0)->type.shape;
  }

  // The shape of a reader's result when its operands are narrow; empty if it cannot take them.
  std::optional<Shape> ResultOf(const Node& node) const {
    if (node.is_sink() || !node.output() || !node.output()->type.shape) return std::nullopt;
    if (node.Is("Gather") && node.input(0)->is_constant() && Op(node).Int("axis") == 0) {
      Shape shape = *ShapeOf(*node.input(1));
      shape.insert(shape.end(), node.input(0)->type.shape->begin() + 1, node.input(0)->type.shape->end());
      return shape;
    }
    if (!Broadcasts(node)) return std::nullopt;
    std::optional<Shape> shape = Shape();
    for (const Value* input : node.inputs) shape = BroadcastShapes(shape, ShapeOf(*input));
    return shape;
  }

  // The nodes at which all paths from the value end; none if one does not.
  std::vector<Node*> FindEnds() {
    std::map<int, Node*> ends;
    std::vector<const Value*> narrow = {&stretched_};
    for (size_t next = 0; next < narrow.size(); ++next) {
      for (const Use& use : narrow[next]->uses) {
        const std::optional<Shape> shape = ResultOf(*use.node);
        if (!shape || use.node->graph != stretched_.graph || narrow.size() > kMaxNarrowedValues) return {};
        Value& result = *use.node->output();
        if (shape == result.type.shape) {
          ends[use.node->id] = use.node;
        } else if (shape != ShapeOf(result)) {
          ends.erase(use.node->id);
          shapes_[result.id] = *shape;
          narrow.push_back(&result);
        }
      }
    }
    std::vector<Node*> nodes;
    for (const auto& [id, node] : ends) nodes.push_back(node);
    return nodes;
  }

  // In place, since one end may lead to another.
  void Rewire(Builder& builder, Node& end) {
    for (int i = 0; i < std::ssize(end.inputs); ++i)
      builder.editor().SetInput(end, i, Narrow(builder, end.input(i)));
  }

 private:
  std::optional<Shape> ShapeOf(const Value& value) const {
    const auto found = shapes_.find(value.id);
    return found == shapes_.end() ? value.type.shape : found->second;
  }

  Value* Narrow(Builder& builder, Value* value) {
    if (!shapes_.contains(value->id)) return value;
    Value*& made = made_[value->id];
    if (made) return made;
    if (value == &stretched_) return made = fill_ ? builder.Constant(fill_) : value->producer->input(0);
    std::vector<Value*> inputs = value->producer->inputs;
    for (Value*& input : inputs) input = Narrow(builder, input);
    return made = builder.Remake(*value->producer, inputs)->output();
  }

  Value& stretched_;
  Tensor fill_;
  std::map<int, Shape> shapes_;  // By the id of each value that becomes narrow.
  std::map<int, Value*> made_;
};

void Unstretch(const PassContext& context, Node& node) {
  Value& stretched = *node.output();
  const Tensor fill = FillOf(stretched);
  if (!fill && !(node.op == "Expand" && node.input(0)->type.shape)) return;
  Narrowing whole(stretched, fill);
  if (const std::vector<Node*> ends = whole.FindEnds(); !ends.empty()) {
    context.rewriter.Apply(context.name, node, [&](Builder& builder) {
      for (Node* end : ends) whole.Rewire(builder, *end);
    });
    return;
  }
  for (const Use& use : std::vector(stretched.uses)) {
    Narrowing direct(stretched, fill);
    const std::optional<Shape> shape = direct.ResultOf(*use.node);
    if (!shape || shape != use.node->output()->type.shape) continue;
    context.rewriter.Apply(context.name, *use.node,
                           [&](Builder& builder) { direct.Rewire(builder, *use.node); });
  }
}

}  // namespace

void BroadcastsPass(const PassContext& context) {
  ForEachStandardNode(context, [&](Node& node) { Unstretch(context, node); });
}

}  // namespace graphweld
