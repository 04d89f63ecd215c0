// A commit erases what it leaves unused, so this pass has only the loaded graph's dead nodes to find.
#include <algorithm>

#include "graph/traversal.h"
#include "passes/pipeline/entry_points.h"

namespace graphweld {
namespace {

// Not BatchNormalization, where the number of outputs selects training.
bool HasDeadOptionalOutputs(const Node& node) {
  if (!node.Is("MaxPool") && !node.Is("LayerNormalization") && !node.Is("Attention")) return false;
  if (node.Is("Attention") && node.input(4)) return false;  // A past goes with a present.
  return node.outputs.size() > 1 &&
         std::all_of(node.outputs.begin() + 1, node.outputs.end(),
                     [](const Value* output) { return !output || output->uses.empty(); });
}

}  // namespace

void DeadCodePass(const PassContext& context) {
  context.rewriter.ForEachNode([&](Node& node) {
    if (node.outputs.empty()) return;  // It can only be there for an effect.
    if (IsUnused(node)) {
      context.rewriter.Apply(context.name, node, [&](Builder& builder) { builder.editor().Erase(node); });
    } else if (HasDeadOptionalOutputs(node)) {
      context.rewriter.Apply(context.name, node, [&](Builder& builder) {
        builder.ReplaceEqual(*node.output(), builder.Make(node.op, node.inputs, node.attributes));
      });
    }
  });
}

}  // namespace graphweld
