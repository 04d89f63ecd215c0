#include "passes/inlining.h"

#include "ops/inference.h"
#include "ops/schema.h"
#include "support/text.h"

namespace graphweld {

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
    if (node->opset != 0 && opset != 0 && node->opset != opset && builder.model().portable) {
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

}  // namespace graphweld
