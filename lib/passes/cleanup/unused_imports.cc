// Drops the local functions that nothing calls, and the opset imports that no node needs.
#include <set>

#include "graph/traversal.h"
#include "passes/cleanup/inline_functions.h"
#include "passes/pipeline/entry_points.h"

namespace graphweld {

void UnusedImportsPass(const PassContext& context) {
  Model& model = context.model();
  if (model.functions.empty() && model.opsets.size() <= 1) return;
  std::set<std::string> domains = {"", "ai.onnx"};
  std::set<int> called;  // By the id of the body.
  for (std::vector<const Graph*> pending = {&model.graph()}; !pending.empty();) {
    const std::vector<Node*> nodes = AllNodes(*pending.back());
    pending.pop_back();
    for (const Node* node : nodes) {
      if (HidesGraphs(*node)) return;
      domains.insert(node->domain);
      const Function* function = model.FindFunction(*node);
      if (!function || !called.insert(function->body->id).second) continue;
      pending.push_back(function->body);
      for (const Attribute& attribute : function->attribute_defaults) {
        if (const auto* body = std::get_if<Graph*>(&attribute.value)) pending.push_back(*body);
      }
    }
  }
  // No node changes, so there is nothing to journal or to blame.
  model.functions.EraseIf([&](const Function& function) { return !called.contains(function.body->id); });
  if (model.OpsetOf() == 0 && domains.size() == 2) return;  // A model needs some import.
  std::erase_if(model.opsets, [&](const OpsetImport& opset) { return !domains.contains(opset.domain); });
}

}  // namespace graphweld
