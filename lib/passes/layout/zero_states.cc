// A recurrent layer starts from zeros unless it is told otherwise, so nothing needs to build them.
#include <vector>

#include "ops/schema/op.h"
#include "passes/layout/visit.h"
#include "passes/pipeline/entry_points.h"
#include "passes/shapes/contents.h"

namespace graphweld {
namespace {

bool IsZeros(const Value* value) {
  const Tensor fill = FillOf(*value);
  return fill && fill.DoubleAt(0) == 0;
}

}  // namespace

void ZeroStatesPass(const PassContext& context) {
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
