// A view (Reshape, Flatten, Squeeze, Unsqueeze) joins the node before it, where that can give its shape.
#include <algorithm>

#include "ops/schema/parameters.h"
#include "passes/layout/gather_indices.h"
#include "passes/layout/rearrangement.h"
#include "passes/layout/visit.h"
#include "passes/pipeline/entry_points.h"
#include "passes/transformers/tracing.h"

namespace graphweld {
namespace {

// No entry of the target can copy a dimension of the input.
bool IgnoresInputShape(const Node& view) {
  if (!view.Is("Reshape")) return false;
  if (Op(view).FindInt("allowzero").value_or(0) != 0) return true;
  const auto& target = view.input(1)->type.elements;
  return target && std::ranges::all_of(*target, [](const Expr& entry) { return ProvenDifferent(entry, 0); });
}

bool OnlyViewsRead(const Value& value) {
  constexpr size_t kMostReaders = 8;  // Keeps the cost of asking constant.
  return value.uses.size() <= kMostReaders &&
         std::ranges::all_of(value.uses, [](const Use& use) { return use.index == 0 && IsView(use.node); });
}

void JoinView(const PassContext& context, Node& view, const Node& previous) {
  Value* source = previous.input(0);
  const std::optional<Shape>&from = source->type.shape, &to = view.output()->type.shape;
  if (!(from && from == to) && !OnlyViewsRead(*previous.output())) return;
  if (from && to && CanView(*from, *to)) {
    ReplaceResult(context, view, [&](Builder& builder) { return ViewAs(builder, source, *to); });
  } else if (IgnoresInputShape(view)) {
    ReplaceResult(context, view,
                  [&](Builder& builder) { return builder.Remake(view, {source, view.input(1)})->output(); });
  } else if (from && to && previous.op == "Reshape" && !previous.input(1)->is_constant() &&
             previous.output()->SoleUser() && ProvenLess(0, Product(*to))) {
    // One computed target takes the place of another.
    ReplaceResult(context, view, [&](Builder& builder) {
      return ViewWithSizes(builder, source, *to, SizeSources(*view.graph));
    });
  }
}

// Adding or removing the reduced axes is the other value of keepdims.
void JoinReduction(const PassContext& context, Node& view, const Node& reduction) {
  const Shape& operand = *reduction.input(0)->type.shape;
  const auto reduced = ReducedAxesOf(Op(reduction), static_cast<int>(operand.size()));
  if (!reduced) return;
  const int64_t keep = Op(reduction).Int("keepdims") == 0;
  Shape shape;
  for (size_t i = 0; i < operand.size(); ++i)
    if (keep || !(*reduced)[i]) shape.push_back((*reduced)[i] ? 1 : operand[i]);
  if (shape != view.output()->type.shape) return;
  std::vector<Attribute> attributes = reduction.attributes;
  std::erase_if(attributes, [](const Attribute& attribute) { return attribute.name == "keepdims"; });
  attributes.push_back({"keepdims", keep});
  ReplaceResult(context, view,
                [&](Builder& builder) { return builder.Make(reduction.op, reduction.inputs, attributes); });
}

void JoinGather(const PassContext& context, Node& view, const Node& gather, int64_t budget) {
  const auto dims = IndexDimsFor(gather, *view.output()->type.shape, budget);
  if (dims)
    ReplaceResult(context, view,
                  [&](Builder& builder) { return GatherWithIndexDims(builder, gather, *dims); });
}

// A Slice of one position along one axis is a Gather.
void JoinSlice(const PassContext& context, Node& view, const Node& slice) {
  const Shape& shape = *slice.input(0)->type.shape;
  const auto slices = SlicesOf(Op(slice), shape);
  if (!slices) return;
  std::vector<int> cut;
  for (int axis = 0; axis < std::ssize(shape); ++axis)
    if (!(*slices)[axis].IsWhole(shape[axis])) cut.push_back(axis);
  if (cut.size() != 1 || (*slices)[cut[0]].length != 1) return;
  const Expr& start = (*slices)[cut[0]].start;
  const Expr index = start.is_constant() ? start : start - shape[cut[0]];
  const auto dims = IndexDimsFor(shape, cut[0], *view.output()->type.shape);
  if (!dims || !index.is_constant() || (!start.is_constant() && slice.opset < 11)) return;
  ReplaceResult(context, view, [&](Builder& builder) {
    Value* indices = builder.Constant(Tensor::Int64s({*index.constant()}).Reshaped(*dims));
    return builder.Make("Gather", {slice.input(0), indices}, {{"axis", int64_t{cut[0]}}});
  });
}

}  // namespace

void ReshapeChainsPass(const PassContext& context) {
  const int64_t budget = IndexBudget(context);
  ForEachStandardNode(context, [&](Node& view) {
    const Node* previous = view.input(0)->producer;
    if (!IsView(&view) || !previous || !previous->is_standard() || !previous->input(0)) return;
    if (IsView(previous)) return JoinView(context, view, *previous);
    if (!view.input(0)->SoleUser() || !view.output()->type.shape || !previous->input(0)->type.shape) return;
    if (previous->op.starts_with("Reduce") || previous->op == "ArgMax" || previous->op == "ArgMin") {
      JoinReduction(context, view, *previous);
    } else if (previous->op == "Gather") {
      JoinGather(context, view, *previous, budget);
    } else if (previous->op == "Slice") {
      JoinSlice(context, view, *previous);
    }
  });
}

}  // namespace graphweld
