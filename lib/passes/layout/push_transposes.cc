// Transposes move through the nodes that can work along any order of axes, until they cancel.
#include "passes/layout/push_transposes.h"

#include <algorithm>

#include "ops/schema/definition.h"
#include "ops/schema/parameters.h"
#include "passes/layout/rearrangement.h"
#include "passes/layout/region.h"
#include "passes/layout/visit.h"
#include "passes/pipeline/entry_points.h"

namespace graphweld {

bool Transposition::Accepts(const Node& node) const {
  const auto fits = [&](const Value* value) {
    return !value || value->type.rank() == rank() ||
           (value->type.rank() <= 1 && value->type.StaticSize() == 1) ||
           (value->is_constant() && value->type.rank() < rank());
  };
  if (node.output()->type.rank() != rank() ||
      !std::ranges::all_of(std::span(node.inputs).first(DataInputsOf(node)), fits))
    return false;
  if (HasTrait(node, kElementwise)) return true;
  if (node.op == "Pad") {
    const auto pads = PadsOf(Op(node), rank());
    return pads && ToConstants(*pads) && Op(node).String("mode") == "constant";
  }
  if (node.op == "Softmax" || node.op == "LogSoftmax") {
    // Along any axis but the last it is slow, and before opset 13 it spans all later ones.
    const int64_t axis = AxesOf(node).value()[0];
    return node.opset >= 13 && (axis != rank() - 1 || inverse_[axis] == axis);
  }
  if (node.op == "Concat" || node.op == "Split" || node.op == "Slice") return AxesOf(node).has_value();
  std::optional<Dims> axes = node.op.starts_with("Reduce") ? AxesOf(node) : std::nullopt;
  if (!axes) return false;
  // The elements must still be summed in the same order.
  std::ranges::sort(*axes);
  return std::ranges::is_sorted(Permuted(inverse_, *axes));
}

Node* Transposition::Rebuild(Builder& builder, const Node& node, std::vector<Value*> inputs) const {
  if (HasTrait(node, kElementwise)) return builder.Remake(node, std::move(inputs));
  if (node.op != "Pad")
    return RemakeWithAxes(builder, node, std::move(inputs), [&](int64_t axis) { return inverse_[axis]; });
  const Dims old = *ToConstants(*PadsOf(Op(node), rank()));
  Dims pads;
  for (int side : {0, rank()})
    for (int64_t axis : permutation_) pads.push_back(old[side + axis]);
  std::vector<Attribute> attributes = {{"pads", pads}};
  if (const AttributeValue* value = node.FindAttribute("value")) attributes.push_back({"value", *value});
  return builder.MakeNode("Pad", {inputs[0], nullptr, node.input(2)}, std::move(attributes));
}

void PushTransposesPass(const PassContext& context) {
  RegionMover mover(context);
  ForEachStandardNode(context, [&](Node& node) {
    if (node.op != "Transpose" || node.output()->type.rank() < 2) return;
    const Permutation permutation = PermutationOf(Op(node), node.output()->type.rank());
    if (std::ranges::is_sorted(permutation) || mover.Move(node, *node.input(0), Transposition(permutation)))
      return;
    mover.Move(node, *node.output(), Transposition(Inverse(permutation)));
  });
}

}  // namespace graphweld
