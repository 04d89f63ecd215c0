#include "passes/runtimes/dead_rows.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "ops/blocked/matmul_nbits.h"
#include "ops/schema/definition.h"
#include "ops/schema/parameters.h"
#include "passes/layout/region.h"
#include "passes/pipeline/entry_points.h"

namespace graphweld {
namespace {

// The positions start, start + step, ... along one axis.
struct Selection {
  int axis = 0;
  Expr start = 0, count = 1;
  int64_t step = 1;

  Selection Along(int other) const { return {other, start, count, step}; }
  bool operator==(const Selection&) const = default;
};

// For each input, what the node needs of it; nothing for all of it.
using Needs = std::vector<std::optional<Selection>>;

bool HasElements(const Node& node) {
  const auto has = [](const Value* value) {
    return !value || (value->type.shape && ProvenLess(0, Product(*value->type.shape)));
  };
  return std::ranges::all_of(node.inputs, has) && std::ranges::all_of(node.outputs, has);
}

std::optional<Selection> SelectionOfSlice(const Node& slice) {
  const Shape& shape = *slice.input(0)->type.shape;
  const std::optional<std::vector<AxisSlice>> slices = SlicesOf(Op(slice), shape);
  std::optional<Selection> selection;
  for (int axis = 0; slices && axis < std::ssize(shape); ++axis) {
    const AxisSlice& part = (*slices)[axis];
    if (part.IsWhole(shape[axis])) continue;
    if (selection || part.start.HasUnknown() || part.step <= 0) return std::nullopt;
    selection = {axis, part.start, part.length, part.length == 1 ? 1 : part.step};
  }
  return selection;
}

std::optional<Selection> SelectionOf(const Use& use) {
  const Node& node = *use.node;
  if (use.index != 0 || (!node.Is("Slice") && !node.Is("Gather")) || !HasElements(node)) return std::nullopt;
  if (node.Is("Slice")) return SelectionOfSlice(node);
  const Tensor& index = node.input(1)->constant;
  if (!index || index.size() != 1) return std::nullopt;
  const int axis = NormalizeAxis(Op(node).Int("axis"), node.input(0)->type.rank());
  const Expr& length = node.input(0)->type.dim(axis);
  const Expr position = index.IntAt(0) < 0 ? length + index.IntAt(0) : Expr(index.IntAt(0));
  if (!ProvenLessEqual(0, position) || !ProvenLess(position, length)) return std::nullopt;
  return Selection{axis, position};
}

// What all the readers of the node's one result select, if that is at most half of it. A fixed number of
// positions is taken to be few beside an open length.
std::optional<Selection> SharedSelection(const Node& node) {
  const Value* result = node.output();
  if (!result || result->uses.empty() || node.outputs.size() != 1) return std::nullopt;
  const std::optional<Selection> selection = SelectionOf(result->uses.front());
  const auto same = [&](const Use& use) {
    return use.node->graph == node.graph && SelectionOf(use) == selection;
  };
  if (!selection || !HasElements(node) || !std::ranges::all_of(result->uses, same)) return std::nullopt;
  const Expr& length = result->type.dim(selection->axis);
  const bool is_few = (selection->count.is_constant() && !length.is_constant()) ||
                      ProvenLessEqual(2 * selection->count, length);
  return is_few ? selection : std::nullopt;
}

// Of an operand whose last axes line up with those of a result of this rank and length. Refuses one that may
// or may not be broadcast.
std::optional<Selection> Broadcast(const Selection& selection, const Value* operand, int rank,
                                   const Expr& length) {
  if (!operand) return std::nullopt;
  const int axis = selection.axis - (rank - operand->type.rank());
  if (axis < 0 || operand->type.dim(axis) == 1) return std::nullopt;
  if (operand->type.dim(axis) != length) throw Refusal{"an operand may be broadcast"};
  return selection.Along(axis);
}

// The same elements under other dimensions, where the selected axis is kept, or joins or leaves those before
// it.
std::optional<Selection> ThroughReshape(const Selection& selection, const Shape& from, const Shape& to) {
  const Expr &length = to[selection.axis], inner = Product(std::span(to).subspan(selection.axis + 1));
  for (int axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] == 1 || Product(std::span(from).subspan(axis + 1)) != inner) continue;
    if (from[axis] == length) return selection.Along(axis);
    const std::optional<Expr> outer = length.is_constant() ? ExactDiv(from[axis], length) : std::nullopt;
    if (selection.count == 1 && outer) return Selection{axis, selection.start, *outer, *length.constant()};
    if (from[axis] == selection.step && selection.count * selection.step == length)
      return Selection{axis, selection.start};
  }
  return std::nullopt;
}

bool IsRowProduct(const Node& node) {
  return node.Is("MatMul") || node.Is("Gemm") || node.Is("Attention") || IsMatMulNBits(node);
}
bool IsRowNorm(const Node& node) { return node.Is("LayerNormalization") || node.Is("RMSNormalization"); }
bool WorksAlongAxes(const Node& node) { return node.Is("Softmax") || node.Is("ReduceMean"); }
bool MayPass(const Node& node) {
  return IsRowNorm(node) || WorksAlongAxes(node) || node.Is("Transpose") || HasTrait(node, kView) ||
         (HasTrait(node, kElementwise) && IsDeterministic(node) && !HasTrait(node, kQuantization));
}

Needs NeedsOfProduct(const Node& node, const Selection& selection) {
  const int rank = node.output()->type.rank();
  const Expr& length = node.output()->type.dim(selection.axis);
  Needs needs(node.inputs.size());
  if (node.Is("Attention")) {
    const bool of_queries = selection.axis == rank - 2;
    if (!of_queries || Op(node).Int("is_causal")) return {};
    needs[0] = selection;
    if (node.input(3)) needs[3] = Broadcast(selection.Along(2), node.input(3), 4, length);
  } else if (IsMatMulNBits(node)) {
    if (selection.axis < rank - 1) needs[0] = selection;
  } else if (node.input(1)->type.rank() == 2 && selection.axis < rank - 1) {
    needs[0] = node.Is("Gemm") && Op(node).Int("transA") ? selection.Along(1) : selection;
    if (node.input(2)) needs[2] = Broadcast(selection, node.input(2), rank, length);
  } else if (node.input(1)->type.rank() > 2 && node.input(0)->type.rank() == rank &&
             selection.axis == rank - 2) {
    needs[0] = selection;
  }
  return needs;
}

Needs NeedsOf(const Node& node, const Selection& selection) {
  if (IsRowProduct(node)) return NeedsOfProduct(node, selection);
  const int rank = node.output()->type.rank();
  Needs needs(node.inputs.size());
  if (HasTrait(node, kView)) {
    needs[0] = ThroughReshape(selection, *node.input(0)->type.shape, *node.output()->type.shape);
  } else if (node.Is("Transpose")) {
    needs[0] = selection.Along(PermutationOf(Op(node), rank)[selection.axis]);
  } else if (WorksAlongAxes(node)) {
    const auto axes = AxesOf(node);
    if (axes && selection.axis < std::ranges::min(*axes)) needs[0] = selection;
  } else if (!IsRowNorm(node) || selection.axis < NormalizeAxis(Op(node).Int("axis"), rank)) {
    for (size_t i = 0; i < needs.size(); ++i)
      needs[i] = Broadcast(selection, node.inputs[i], rank, node.output()->type.dim(selection.axis));
  }
  return needs;
}

// A position that depends on an open length is said from the end.
int64_t SliceBound(const Expr& position, const Expr& length) {
  if (position.is_constant()) return *position.constant();
  if (position == length) return std::numeric_limits<int64_t>::max();
  const std::optional<int64_t> from_end = (position - length).constant();
  if (!from_end || *from_end > 0) throw Refusal{"no constant says the position"};
  return *from_end;
}

Value* Select(Builder& builder, Value* value, const Selection& selection) {
  // Runtimes fuse a dequantizer with the product directly after it.
  if (builder.model().portable && value->ProducedBy("DequantizeLinear"))
    throw Refusal{"the operand is quantized"};
  const Expr& length = value->type.dim(selection.axis);
  const Expr end = selection.start + (selection.count - 1) * selection.step + 1;
  std::vector<Attribute> parameters = {{"starts", IntList({SliceBound(selection.start, length)})},
                                       {"ends", IntList({SliceBound(end, length)})},
                                       {"axes", IntList({selection.axis})}};
  if (selection.step != 1) parameters.push_back({"steps", IntList({selection.step})});
  Value* selected = builder.Make("Slice", {value}, parameters);
  selected->type.shape = *value->type.shape;
  (*selected->type.shape)[selection.axis] = selection.count;
  return selected;
}

void Narrow(Builder& builder, const Node& node, const Selection& selection) {
  const Needs needs = NeedsOf(node, selection);
  if (std::ranges::none_of(needs, [](const auto& need) { return need.has_value(); })) return;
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

void SkipDeadRows(Rewriter& rewriter, const std::string& name) {
  std::vector<Node*> nodes = rewriter.Nodes();
  // Elsewhere there is little to save, and a Slice in the wrong place keeps a step from absorbing its reader.
  std::vector<bool> after_product(rewriter.model().node_count());
  for (const Node* node : nodes) {
    const auto follows = [&](const Value* input) {
      return input && input->producer && after_product[input->producer->id];
    };
    after_product[node->id] =
        IsRowProduct(*node) || (MayPass(*node) && std::ranges::any_of(node->inputs, follows));
  }
  std::ranges::reverse(nodes);
  for (Node* node : nodes) {
    // A node in a branch may be one that cannot run, and whose parameters cannot be read.
    if (!node->alive || !after_product[node->id] || node->graph->owner) continue;
    if (const std::optional<Selection> selection = SharedSelection(*node))
      rewriter.Apply(name, *node, [&](Builder& builder) { Narrow(builder, *node, *selection); });
  }
}

void DeadRowsPass(const PassContext& context) {
  if (context.model().portable) SkipDeadRows(context.rewriter, context.name);
}

}  // namespace graphweld
