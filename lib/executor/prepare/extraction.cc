#include "executor/prepare/extraction.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "graph/traversal.h"
#include "ops/schema/definition.h"

namespace graphweld {
namespace {

class Extractor {
 public:
  explicit Extractor(const Model& source) : source_(source), model_(result_.model) {
    model_.ir_version = source.ir_version;
    model_.opsets = source.opsets;
    model_.portable = source.portable;
  }

  ExtractedModel Run(std::span<const Value* const> inputs, std::span<const Node* const> nodes,
                     std::span<const Value* const> outputs) && {
    Fill(model_.graph(), inputs, nodes);
    for (const Value* output : outputs) Model::AddOutput(model_.graph(), *CopyOf(output), {output->name});
    if (has_calls_) CopyFunctions();
    model_.MarkLoaded();
    return std::move(result_);
  }

 private:
  void Fill(Graph& graph, std::span<const Value* const> inputs, std::span<const Node* const> nodes) {
    for (const Value* input : inputs) Model::AddInput(graph, Declare(*input));
    for (const Node* node : nodes) {
      Node& copy = model_.NewNode(graph, node->op, node->domain, node->opset);
      result_.sources.resize(model_.node_count());
      result_.sources[copy.id] = node;
      copy.name = node->name;
      copy.overload = node->overload;
      copy.resolution = node->resolution;
      has_calls_ |= source_.FindFunction(*node) != nullptr;
      for (const Value* input : node->inputs) Model::AddInput(copy, CopyOf(input));
      for (const Attribute& attribute : node->attributes) Model::AddAttribute(copy, CopyOf(attribute));
      for (const Value* output : node->outputs) Model::AddOutput(copy, CopyOf(output));
    }
  }

  Graph* CopyOf(const Graph& graph) {
    Graph& copy = model_.NewGraph();
    copy.name = graph.name;
    for (const Value* sparse : graph.opaque_values) {
      copy.opaque_values.push_back(&Declare(*sparse));
      copy.opaque_values.back()->graph = &copy;
    }
    Fill(copy, graph.inputs, SortedNodes(graph));
    for (size_t i = 0; i < graph.outputs().size(); ++i)
      Model::AddOutput(copy, *CopyOf(graph.outputs()[i]), graph.output_declarations[i]);
    return &copy;
  }

  Attribute CopyOf(Attribute attribute) {
    if (auto* body = std::get_if<Graph*>(&attribute.value)) *body = CopyOf(**body);
    return attribute;
  }

  void CopyFunctions() {
    for (Function function : source_.functions) {
      function.body = CopyOf(*function.body);
      for (Attribute& attribute : function.attribute_defaults) attribute = CopyOf(attribute);
      model_.functions.push_back(std::move(function));
    }
  }

  // A copy with all that is known, for a value that inference does not derive.
  Value& Declare(const Value& value) {
    Value& copy = *(copies_[&value] = &model_.NewValue(value.name));
    copy.type = value.type;
    copy.declared = value.declared;
    copy.default_value = value.default_value;
    return copy;
  }

  Value* CopyOf(const Value* value) {
    if (!value) return nullptr;
    if (const auto found = copies_.find(value); found != copies_.end()) return found->second;
    if (value->is_constant()) return copies_[value] = &model_.NewConstant("", value->constant);
    const Node* producer = value->producer;
    if (!producer || !FindOperator(*producer)) return &Declare(*value);
    Value& copy = model_.NewValue(producer->name.empty() || value->IsGraphOutput() ? value->name : "");
    copy.type = {.kind = value->type.kind, .element = value->type.element};
    return copies_[value] = &copy;
  }

  const Model& source_;
  ExtractedModel result_;
  Model& model_;
  std::unordered_map<const Value*, Value*> copies_;
  bool has_calls_ = false;
};

// Values are numbered as they are met, so those that play the same part have the same id.
bool PlayTheSamePart(const Value* a, const Value* b) {
  return a && b ? a->id == b->id && a->constant == b->constant : a == b;
}

bool AreSameInputs(const Value* a, const Value* b) {
  const Shape none;
  return a->type.element == b->type.element &&
         std::ranges::equal(a->type.shape.value_or(none), b->type.shape.value_or(none), {}, &Expr::constant,
                            &Expr::constant);
}

bool AreSameNodes(const Node* a, const Node* b) {
  return a->op == b->op && a->domain == b->domain && a->opset == b->opset && a->attributes == b->attributes &&
         std::ranges::equal(a->inputs, b->inputs, PlayTheSamePart) &&
         std::ranges::equal(a->outputs, b->outputs, PlayTheSamePart);
}

}  // namespace

ExtractedModel ExtractModel(const Model& model, std::span<const Value* const> inputs,
                            std::span<const Node* const> nodes, std::span<const Value* const> outputs) {
  return Extractor(model).Run(inputs, nodes, outputs);
}

bool ComputeTheSame(const Model& a, const Model& b) {
  return std::ranges::equal(a.graph().inputs, b.graph().inputs, AreSameInputs) &&
         std::ranges::equal(a.graph().node_pool, b.graph().node_pool, AreSameNodes) &&
         std::ranges::equal(a.graph().outputs(), b.graph().outputs(), PlayTheSamePart);
}

}  // namespace graphweld
