#include "passes/cleanup/inline_functions.h"

#include <algorithm>
#include <climits>

#include "graph/inlining.h"
#include "graph/traversal.h"
#include "ops/infer/call_limits.h"
#include "ops/infer/inference.h"
#include "ops/schema/schema.h"
#include "passes/pipeline/entry_points.h"
#include "support/text.h"

namespace graphweld {
namespace {

// By default protobuf reads 100 levels of messages. Each subgraph takes three, and a type at the bottom a
// few.
constexpr int kMaxPortableNesting = 30;

// The graphs around `graph`, up to the main graph or a function's body.
int NestingOf(const Graph& graph) { return graph.parent() ? 1 + NestingOf(*graph.parent()) : 0; }

bool CanInline(const Model& model, const Node& call, const Function& function) {
  const int room = model.portable ? std::max(kMaxPortableNesting - NestingOf(*call.graph), 0) : INT_MAX;
  return std::ranges::none_of(AllNodes(*function.body), [&](const Node* node) {
    return HidesGraphs(*node) || (!node->Subgraphs().empty() && NestingOf(*node->graph) >= room);
  });
}

}  // namespace

bool HidesGraphs(const Node& node) {
  return !node.is_standard() && std::ranges::any_of(node.attributes, [](const Attribute& attribute) {
    return std::holds_alternative<OpaqueAttribute>(attribute.value);
  });
}

bool IsSameAtOpsets(std::string_view op, int a, int b) { return FindSchema(op, a) == FindSchema(op, b); }

std::vector<Value*> InlineBody(Builder& builder, const Graph& body, const Node& at,
                               std::span<Value* const> arguments, std::span<const Attribute> attributes,
                               const std::string& name_prefix) {
  Editor& editor = builder.editor();
  const size_t first = editor.pending().added.size();
  std::vector<Value*> outputs = editor.Inline(body, *at.graph, arguments, attributes, name_prefix);
  const std::span<Node* const> copies = std::span(editor.pending().added).subspan(first);
  for (Node* node : copies) {
    const int opset = builder.model().OpsetOf(node->domain);
    const bool is_early =
        node->is_standard() && !FindSchema(node->op, opset) && node->opset == FirstOpsetWith(node->op, opset);
    if (node->opset != 0 && opset != 0 && node->opset != opset && !is_early && builder.model().portable) {
      if (!node->is_standard() || !IsSameAtOpsets(node->op, node->opset, opset)) {
        throw Refusal{StrCat(node->op, " has another meaning at the model's opset")};
      }
      node->opset = opset;
    }
    if (!node->is_standard()) continue;
    if (std::string why = SchemaViolation(*node); !why.empty()) throw Refusal{std::move(why)};
  }
  for (Node* node : copies) {
    if (node->graph == at.graph) TryInferNode(*node);
  }
  return outputs;
}

void InlineFunctionsPass(const PassContext& context) {
  Model& model = context.model();
  if (model.functions.empty()) return;
  // Loading has counted what the calls bring in, but not the copies of graphs that are passed as attributes.
  const int64_t most_nodes = model.node_count() + 2 * kMaxCalledNodes;
  context.rewriter.ForEachNode([&](Node& call) {
    const Function* function = model.FindFunction(call);
    if (!function || model.node_count() > most_nodes || !CanInline(model, call, *function)) return;
    const bool inlined = context.rewriter.Apply(context.name, call, [&](Builder& builder) {
      const std::string prefix = (call.name.empty() ? call.op : call.name) + "/";
      builder.ReplaceNode(call, InlineBody(builder, *function->body, call, call.inputs,
                                           AttributesOfCall(call, *function), prefix));
    });
    for (const OpsetImport& opset : function->opsets) {
      if (inlined && model.OpsetOf(opset.domain) == 0) model.opsets.push_back(opset);
    }
  });
}

}  // namespace graphweld
