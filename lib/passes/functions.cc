// Local functions, and the imports that they and the nodes need.
#include <algorithm>
#include <set>

#include "graph/traversal.h"
#include "passes/inlining.h"
#include "passes/passes.h"

namespace graphweld {
namespace {

// Functions that call each other several times can describe more nodes than fit in memory.
constexpr int64_t kMaxInlinedOperations = 4'000'000;

bool HasOpaqueAttribute(const Node& node) {
  return std::ranges::any_of(node.attributes, [](const Attribute& attribute) {
    return std::holds_alternative<OpaqueAttribute>(attribute.value);
  });
}

// Such an attribute may hold graphs, whose references are not seen here.
bool HidesGraphs(const Node& node) { return !node.is_standard() && HasOpaqueAttribute(node); }

}  // namespace

void InlineFunctions(const PassContext& context) {
  Model& model = context.model();
  if (model.functions.empty() || CountOperations(model) > kMaxInlinedOperations) return;
  context.rewriter.ForEachNode([&](Node& call) {
    const Function* function = model.FindFunction(call);
    if (!function ||
        std::ranges::any_of(AllNodes(*function->body), [](const Node* node) { return HidesGraphs(*node); }))
      return;
    const bool inlined = context.rewriter.Apply(context.name, call, [&](Builder& builder) {
      std::vector<Attribute> attributes = call.attributes;  // The first of a name counts.
      attributes.insert(attributes.end(), function->attribute_defaults.begin(),
                        function->attribute_defaults.end());
      const std::string prefix = (call.name.empty() ? call.op : call.name) + "/";
      builder.ReplaceNode(call, InlineBody(builder, *function->body, call, call.inputs, attributes, prefix));
    });
    for (const OpsetImport& opset : function->opsets) {
      if (inlined && model.OpsetOf(opset.domain) == 0) model.opsets.push_back(opset);
    }
  });
}

void DropUnusedImports(const PassContext& context) {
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
