// With Editor::Inline, which copies a subgraph or a function's body into a graph.
#include "graph/inlining.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "graph/traversal.h"
#include "support/error.h"

namespace graphweld {

class Editor::Inliner {
 public:
  Inliner(Editor& editor, std::span<const Attribute> attributes, const std::string& prefix)
      : editor_(editor), attributes_(attributes), prefix_(prefix) {}

  std::vector<Value*> CopyNodes(const Graph& body, Graph& graph, std::span<Value* const> arguments) {
    Require(body.opaque_values.empty(), "a graph with sparse initializers cannot be inlined");
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      copies_[body.inputs[i]->id] = i < arguments.size() ? arguments[i] : nullptr;
    }
    for (const Node* node : SortedNodes(body)) CopyNode(*node, graph);
    return Mapped(body.outputs());
  }

 private:
  std::string Prefixed(const std::string& name) const { return name.empty() ? name : prefix_ + name; }

  // Captures and constants stand for themselves.
  std::vector<Value*> Mapped(std::vector<Value*> values) const {
    for (Value*& value : values) {
      if (!value) continue;
      if (const auto found = copies_.find(value->id); found != copies_.end()) value = found->second;
    }
    return values;
  }

  void CopyNode(const Node& node, Graph& graph) {
    NodeSpec spec{node.op, Mapped(node.inputs), {}, 0, node.domain, node.opset, Prefixed(node.name)};
    for (Attribute attribute : node.attributes) {
      if (const auto* reference = std::get_if<AttributeReference>(&attribute.value)) {
        const auto given = std::ranges::find(attributes_, reference->name, &Attribute::name);
        if (given == attributes_.end()) continue;
        attribute = {attribute.name, given->value, given->extras};
      }
      spec.attributes.push_back(std::move(attribute));
    }
    const std::vector<Attribute> attributes = std::exchange(spec.attributes, {});
    Node* copy = editor_.AddNode(graph, std::move(spec));
    copy->overload = node.overload;
    copy->extras = node.extras;
    for (Attribute attribute : attributes) {
      if (auto* body = std::get_if<Graph*>(&attribute.value)) *body = &CopyGraph(**body, *copy);
      Model::AddAttribute(*copy, std::move(attribute));
    }
    for (const Value* output : node.outputs) Model::AddOutput(*copy, output ? &CopyValue(*output) : nullptr);
  }

  Value& CopyValue(const Value& value) {
    Value& copy = editor_.model_.NewValue(Prefixed(value.name));
    copy.declared = value.declared;
    copy.extras = value.extras;
    copies_[value.id] = &copy;
    return copy;
  }

  Graph& CopyGraph(const Graph& body, Node& owner) {
    Graph& copy = editor_.model_.NewGraph();
    copy.name = body.name;
    copy.extras = body.extras;
    copy.owner = &owner;
    for (const Value* input : body.inputs) Model::AddInput(copy, CopyValue(*input));
    const std::vector<Value*> outputs = CopyNodes(body, copy, copy.inputs);
    copy.output_declarations = body.output_declarations;
    for (int i = 0; i < std::ssize(outputs); ++i) editor_.SetInput(*copy.sink, i, outputs[i]);
    return copy;
  }

  Editor& editor_;
  std::span<const Attribute> attributes_;
  const std::string& prefix_;
  std::unordered_map<int, Value*> copies_;  // By the original's id.
};

std::vector<Value*> Editor::Inline(const Graph& body, Graph& graph, std::span<Value* const> arguments,
                                   std::span<const Attribute> attributes, const std::string& name_prefix) {
  return Inliner(*this, attributes, name_prefix).CopyNodes(body, graph, arguments);
}

std::vector<Attribute> AttributesOfCall(const Node& call, const Function& function) {
  std::vector<Attribute> attributes = call.attributes;  // The first of a name counts.
  attributes.insert(attributes.end(), function.attribute_defaults.begin(), function.attribute_defaults.end());
  return attributes;
}

void ReplaceByBody(Editor& editor, Node& node, const Graph& body, std::span<Value* const> arguments,
                   std::span<const Attribute> attributes) {
  const std::vector<Value*> results = editor.Inline(body, *node.graph, arguments, attributes);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (!node.outputs[i] || node.outputs[i]->uses.empty()) continue;
    Require(i < results.size() && results[i], "its body does not compute output ", i);
    editor.ReplaceAllUses(*node.outputs[i], *results[i]);
  }
}

}  // namespace graphweld
