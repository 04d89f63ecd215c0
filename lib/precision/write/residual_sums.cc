#include "precision/write/residual_sums.h"

#include <algorithm>

#include "graph/traversal.h"
#include "precision/write/node_writer.h"

namespace graphweld::precision {
namespace {

// The normalization may be spelt out, and then begins by subtracting the mean.
bool IsResidualBeforeNorm(const Node& node) {
  if (!node.Is("Add") || node.opset < 8 || !IsFloat(node.output()->type.element)) return false;
  const std::vector<Use>& uses = node.output()->uses;
  const auto is_tokens = [](const Value* input) { return input->type.rank() == 3 && !input->is_constant(); };
  const auto is_read_by = [&](std::string_view op) {
    return std::ranges::any_of(uses, [&](const Use& use) { return use.node->Is(op); });
  };
  return std::ranges::all_of(node.inputs, is_tokens) &&
         (uses.size() == 1 ? is_read_by("LayerNormalization")
                           : uses.size() == 2 && is_read_by("ReduceMean") && is_read_by("Sub"));
}

}  // namespace

void SeparateSumsFromNorms(Model& model, const NodeIds& kept) {
  Editor editor(model);
  for (Node* node : AllNodes(model.graph())) {
    if (kept.contains(node->id) || !IsResidualBeforeNorm(*node)) continue;
    editor.ReplaceAllUses(*node->output(), *NodeWriter(editor, *node).Add("Sum", node->inputs));
    editor.Commit();
  }
}

}  // namespace graphweld::precision
