#include "executor/prepare/dead_rows.h"

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "executor/lower/lowering.h"
#include "graph/traversal.h"
#include "ops/blocked/matmul_nbits.h"
#include "ops/schema/definition.h"
#include "ops/schema/parameters.h"
#include "rewrite/rewriter.h"
#include "support/integers.h"

namespace graphweld {
namespace {

// The positions start, start + step, ... along one axis.
struct Selection {
  int axis = 0;
  int64_t start = 0, count = 1, step = 1;

  Selection Along(int other) const { return {other, start, count, step}; }
  bool operator==(const Selection&) const = default;
};

// For each input, what the node needs of it; nothing for all of it.
using Needs = std::vector<std::optional<Selection>>;

bool IsStatic(const Node& node) {
  const auto known = [](const Value* value) { return !value || value->type.StaticSize().value_or(0) > 0; };
  return std::ranges::all_of(node.inputs, known) && std::ranges::all_of(node.outputs, known);
}

std::optional<Selection> SelectionOfSlice(const Node& slice) {
  const Shape& shape = *slice.input(0)->type.shape;
  const std::optional<std::vector<AxisSlice>> slices = SlicesOf(Op(slice), shape);
  std::optional<Selection> selection;
  for (int axis = 0; slices && axis < std::ssize(shape); ++axis) {
    const AxisSlice& part = (*slices)[axis];
    if (part.IsWhole(shape[axis])) continue;
    const std::optional<Dims> range = ToConstants(Shape{part.start, part.length});
    if (selection || !range || part.step <= 0) return std::nullopt;
    selection = {axis, (*range)[0], (*range)[1], (*range)[1] == 1 ? 1 : part.step};
  }
  return selection;
}

std::optional<Selection> SelectionOf(const Use& use) {
  const Node& node = *use.node;
  if (use.index != 0 || (!node.Is("Slice") && !node.Is("Gather")) || !IsStatic(node)) return std::nullopt;
  if (node.Is("Slice")) return SelectionOfSlice(node);
  const Tensor& index = node.input(1)->constant;
  if (!index || index.size() != 1) return std::nullopt;
  const int axis = NormalizeAxis(Op(node).Int("axis"), node.input(0)->type.rank());
  const int64_t length = DimsOf(*node.input(0))[axis], position = index.IntAt(0);
  if (position < -length || position >= length) return std::nullopt;
  return Selection{axis, position < 0 ? position + length : position};
}

// What all the readers of the node's one result select, if that is at most half of it.
std::optional<Selection> SharedSelection(const Node& node) {
  const Value* result = node.output();
  if (!result || result->uses.empty() || node.outputs.size() != 1) return std::nullopt;
  const std::optional<Selection> selection = SelectionOf(result->uses.front());
  const auto same = [&](const Use& use) {
    return use.node->graph == node.graph && SelectionOf(use) == selection;
  };
  if (!selection || !IsStatic(node) || !std::ranges::all_of(result->uses, same)) return std::nullopt;
  return 2 * selection->count <= DimsOf(*result)[selection->axis] ? selection : std::nullopt;
}

// Of an operand whose last axes line up with the last axes of a result of this rank.
std::optional<Selection> Broadcast(const Selection& selection, const Value* operand, int rank) {
  if (!operand) return std::nullopt;
  const int axis = selection.axis - (rank - operand->type.rank());
  if (axis < 0 || DimsOf(*operand)[axis] == 1) return std::nullopt;
  return selection.Along(axis);
}

// The same elements under other dimensions, where the selected axis is kept, or joins or leaves those before
// it.
std::optional<Selection> ThroughReshape(const Selection& selection, const Dims& from, const Dims& to) {
  const int64_t length = to[selection.axis],
                inner = CheckedProduct(std::span(to).subspan(selection.axis + 1));
  for (int axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] == 1 || CheckedProduct(std::span(from).subspan(axis + 1)) != inner) continue;
    if (from[axis] == length) return selection.Along(axis);
    if (selection.count == 1 && from[axis] % length == 0)
      return Selection{axis, selection.start, from[axis] / length, length};
    if (selection.step == from[axis] && selection.count * selection.step == length)
      return Selection{axis, selection.start};
  }
  return std::nullopt;
}

bool IsProduct(const Node& node) {
  return node.Is("MatMul") || node.Is("Gemm") || node.Is("Attention") || IsMatMulNBits(node);
}
bool IsNorm(const Node& node) { return node.Is("LayerNormalization") || node.Is("RMSNormalization"); }
bool MayPass(const Node& node) {
  return IsNorm(node) || node.Is("Transpose") || HasTrait(node, kView) ||
         (HasTrait(node, kElementwise) && IsDeterministic(node) && !HasTrait(node, kQuantization));
}

Needs NeedsOfProduct(const Node& node, const Selection& selection) {
  const int rank = node.output()->type.rank();
  Needs needs(node.inputs.size());
  if (node.Is("Attention")) {
    const bool of_queries = selection.axis == rank - 2;
    if (!of_queries || Op(node).Int("is_causal")) return {};
    needs[0] = selection;
    if (node.input(3)) needs[3] = Broadcast(selection.Along(2), node.input(3), 4);
  } else if (IsMatMulNBits(node)) {
    if (selection.axis < rank - 1) needs[0] = selection;
  } else if (node.input(1)->type.rank() == 2 && selection.axis < rank - 1) {
    needs[0] = node.Is("Gemm") && Op(node).Int("transA") ? selection.Along(1) : selection;
    if (node.input(2)) needs[2] = Broadcast(selection, node.input(2), rank);
  }
  return needs;
}

Needs NeedsOf(const Node& node, const Selection& selection) {
  if (IsProduct(node)) return NeedsOfProduct(node, selection);
  const int rank = node.output()->type.rank();
  Needs needs(node.inputs.size());
  if (HasTrait(node, kView)) {
    needs[0] = ThroughReshape(selection, DimsOf(*node.input(0)), DimsOf(*node.output()));
  } else if (node.Is("Transpose")) {
    needs[0] = selection.Along(PermutationOf(Op(node), rank)[selection.axis]);
  } else if (!IsNorm(node) || selection.axis < NormalizeAxis(Op(node).Int("axis"), rank)) {
    for (size_t i = 0; i < needs.size(); ++i) needs[i] = Broadcast(selection, node.inputs[i], rank);
  }
  return needs;
}

Value* Select(Builder& builder, Value* value, const Selection& selection) {
  const int64_t end = selection.start + (selection.count - 1) * selection.step + 1;
  std::vector<Attribute> parameters = {
      {"starts", IntList({selection.start})}, {"ends", IntList({end})}, {"axes", IntList({selection.axis})}};
  if (selection.step != 1) parameters.push_back({"steps", IntList({selection.step})});
  return builder.Make("Slice", {value}, parameters);
}

void Narrow(Builder& builder, const Node& node, const Selection& selection, const Needs& needs) {
  std::vector<Value*> inputs = node.inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (needs[i]) inputs[i] = Select(builder, inputs[i], *needs[i]);
  }
  Shape shape = *node.output()->type.shape;
  shape[selection.axis] = selection.count;
  Value* narrow =
      HasTrait(node, kView) ? builder.ReshapeTo(inputs[0], shape) : builder.Remake(node, inputs)->output();
  std::vector<Value*> selected;
  for (const Use& use : node.output()->uses) selected.push_back(use.node->output());
  for (Value* old : selected) builder.Replace(*old, builder.ReshapeTo(narrow, *old->type.shape));
}

}  // namespace

void SkipDeadRows(Model& model) {
  std::vector<Node*> nodes = SortedNodes(model.graph());
  // Elsewhere there is little to save, and a Slice in the wrong place keeps a step from absorbing its reader.
  std::vector<bool> after_product(model.node_count());
  for (const Node* node : nodes) {
    const auto follows = [&](const Value* input) {
      return input && input->producer && after_product[input->producer->id];
    };
    after_product[node->id] =
        IsProduct(*node) || (MayPass(*node) && std::ranges::any_of(node->inputs, follows));
  }
  Rewriter rewriter(model);
  std::ranges::reverse(nodes);
  for (Node* node : nodes) {
    if (!node->alive || !after_product[node->id]) continue;
    const std::optional<Selection> selection = SharedSelection(*node);
    const Needs needs = selection ? NeedsOf(*node, *selection) : Needs();
    if (std::ranges::none_of(needs, [](const auto& need) { return need.has_value(); })) continue;
    rewriter.Apply("skip_dead_rows", *node,
                   [&](Builder& builder) { Narrow(builder, *node, *selection, needs); });
  }
}

}  // namespace graphweld
