// Views that regroup leading axes move through the nodes that work on trailing ones, until they cancel.
#include "passes/layout/push_reshapes.h"

#include <algorithm>

#include "ops/schema/definition.h"
#include "ops/schema/parameters.h"
#include "passes/layout/rearrangement.h"
#include "passes/layout/region.h"
#include "passes/layout/visit.h"
#include "passes/pipeline/entry_points.h"

namespace graphweld {

bool Regrouping::Accepts(const Node& node) const {
  if (!HasLead(node.output()) || new_rank() == 0) return false;
  const auto data = std::span(node.inputs).first(DataInputsOf(node));
  if (HasTrait(node, kElementwise)) {
    const auto has_lead = [&](const Value* value) { return HasLead(value); };
    return std::ranges::any_of(data, has_lead) &&
           std::ranges::all_of(data, [&](const Value* value) { return has_lead(value) || IsShared(value); });
  }
  if (trailing_ == 0 || !std::ranges::all_of(data, [&](const Value* value) { return HasLead(value); }))
    return false;
  if (node.op == "MatMul") {
    // Attention is recognised, here and in runtimes, with the batch and the heads as axes of their own.
    return data.size() == 1 ? new_rank() >= 2 : trailing_ >= 2 && new_rank() == 4;
  }
  const int lead = static_cast<int>(old_lead_.size());
  if (node.op == "Transpose") {
    const Permutation permutation = PermutationOf(Op(node), old_rank()), identity = IdentityPermutation(lead);
    return std::equal(identity.begin(), identity.end(), permutation.begin());
  }
  const bool normalizes = node.op == "LayerNormalization" || node.op == "RMSNormalization";
  const auto is_trailing = [&](const Value* value) {
    return !value || (value->type.shape && value->type.rank() <= trailing_);
  };
  if (normalizes && (node.outputs.size() > 1 || !is_trailing(node.input(1)) || !is_trailing(node.input(2))))
    return false;
  if (!normalizes && node.op != "Softmax" && node.op != "LogSoftmax" && node.op != "Concat" &&
      node.op != "Split" && node.op != "Slice" && !node.op.starts_with("Reduce"))
    return false;
  const auto axes = AxesOf(node);
  return axes && std::ranges::min(*axes) >= lead;
}

Node* Regrouping::Rebuild(Builder& builder, const Node& node, std::vector<Value*> inputs) const {
  if (HasTrait(node, kElementwise) || node.op == "MatMul") return builder.Remake(node, std::move(inputs));
  if (node.op != "Transpose")
    return RemakeWithAxes(builder, node, std::move(inputs), [&](int64_t axis) { return NewAxis(axis); });
  const Permutation old = PermutationOf(Op(node), old_rank());
  Permutation permutation = IdentityPermutation(new_rank());
  for (int axis = old_rank() - trailing_; axis < old_rank(); ++axis)
    permutation[NewAxis(axis)] = NewAxis(old[axis]);
  return builder.MakeNode("Transpose", std::move(inputs), {{"perm", permutation}});
}

void PushReshapesPass(const PassContext& context) {
  const int64_t budget = IndexBudget(context);
  RegionMover mover(context);
  ForEachStandardNode(context, [&](Node& node) {
    if (!IsView(&node) || node.output()->type.elements) return;
    const std::optional<Shape> from = node.input(0)->type.shape, to = node.output()->type.shape;
    // The leading axes have one product only if the trailing ones are not empty.
    if (!from || !to || from == to || !ProvenLess(0, Product(*from))) return;
    if (mover.Move(node, *node.output(), Regrouping(*to, *from, budget))) return;
    mover.Move(node, *node.input(0), Regrouping(*from, *to, budget));
  });
}

}  // namespace graphweld
