// A recurrent layer starts from zeros unless it is told otherwise, so nothing needs to build them.
#include <algorithm>

#include "ops/op.h"
#include "passes/layout/rearrangement.h"
#include "passes/layout/visit.h"
#include "passes/passes.h"

namespace graphweld {
namespace {

bool HoldsZeros(const Tensor& tensor) {
  return std::ranges::all_of(tensor.bytes(), [](std::byte byte) { return byte == std::byte{0}; });
}

bool RepeatsOrSelects(const Node& node) {
  constexpr std::string_view kOperators[] = {"Slice", "Split", "Gather", "Transpose", "Expand", "Tile"};
  return IsView(&node) || std::ranges::any_of(kOperators, [&](std::string_view op) { return node.Is(op); });
}

bool IsZeros(const Value* value) {
  while (value->producer && RepeatsOrSelects(*value->producer)) value = value->producer->input(0);
  if (value->is_constant()) return HoldsZeros(value->constant);
  const Node* fill = value->ProducedBy("ConstantOfShape");
  return fill && (!Op(*fill).Has("value") || HoldsZeros(Op(*fill).TensorAttribute("value")));
}

}  // namespace

void DropZeroStates(const PassContext& context) {
  ForEachStandardNode(context, [&](Node& node) {
    if (node.op != "LSTM" && node.op != "GRU" && node.op != "RNN") return;
    std::vector<Value*> inputs = node.inputs;
    for (std::string_view name : {"initial_h", "initial_c"}) {
      if (Op(node).Has(name) && IsZeros(inputs[Op(node).InputIndex(name)]))
        inputs[Op(node).InputIndex(name)] = nullptr;
    }
    if (inputs == node.inputs) return;
    while (!inputs.back()) inputs.pop_back();
    context.rewriter.Apply(context.name, node, [&](Builder& builder) {
      builder.ReplaceNode(node, builder.Remake(node, inputs)->outputs);
    });
  });
}

}  // namespace graphweld
