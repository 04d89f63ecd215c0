#include "verify/excerpt.h"

namespace graphweld {

GraphState::GraphState(const Change& undone) {
  for (const FormerInput& input : undone.former_inputs)
    inputs_.try_emplace({input.node->id, input.index}, input.value);
  for (const NodeEdit& edit : undone.edits) attributes_.try_emplace(edit.node, &edit.former_attributes);
}

std::vector<Value*> GraphState::InputsOf(const Node& node) const {
  std::vector<Value*> inputs = node.inputs;
  for (auto entry = inputs_.lower_bound({node.id, 0}); entry != inputs_.end(); ++entry) {
    const auto [id, index] = entry->first;
    if (id != node.id || index >= std::ssize(inputs)) break;
    inputs[index] = entry->second;
  }
  return inputs;
}

const std::vector<Attribute>& GraphState::AttributesOf(const Node& node) const {
  const auto former = attributes_.find(&node);
  return former == attributes_.end() ? node.attributes : *former->second;
}

Excerpt::Excerpt(const Model& source, const GraphState& state, Model& target,
                 std::function<bool(const Value&)> is_cut)
    : source_(source), state_(state), target_(target), is_cut_(std::move(is_cut)) {
  if (!target.opsets.empty()) return;
  target.ir_version = source.ir_version;
  target.opsets = source.opsets;
}

Value& Excerpt::Copy(const Value& value) {
  Value& copy = Map(value);
  while (!unfinished_.empty()) {
    const Node& node = *unfinished_.back();
    unfinished_.pop_back();
    FinishNode(node, *nodes_[&node]);
  }
  return copy;
}

void Excerpt::AddOutput(const Value& value) { Model::AddOutput(target_.graph(), Copy(value), {value.name}); }

Value& Excerpt::NewValue(const Value& value) {
  Value& copy = target_.NewValue(value.name);
  copy.type = copy.declared = {value.type.kind, value.type.element};
  return copy;
}

Value& Excerpt::Map(const Value& value) {
  if (const auto known = values_.find(&value); known != values_.end()) return *known->second;
  Value* copy = nullptr;
  if (value.is_constant()) {
    copy = &target_.NewConstant(value.name, value.constant);
  } else if (!graphs_.contains(value.graph) && (!value.producer || is_cut_(value))) {
    copy = &NewValue(value);
    Model::AddInput(target_.graph(), *copy);
    cuts_.push_back(&value);
  } else {
    copy = value.producer ? StartNode(*value.producer).outputs[value.output_index] : &NewValue(value);
  }
  return *(values_[&value] = copy);
}

// A node's inputs are attached later, so that a long chain needs no deep recursion.
Node& Excerpt::StartNode(const Node& node) {
  Node*& copy = nodes_[&node];
  if (copy) return *copy;
  const auto home = graphs_.find(node.graph);
  copy = &target_.NewNode(home == graphs_.end() ? target_.graph() : *home->second, node.op, node.domain,
                          node.opset);
  copy->name = node.name;
  copy->overload = node.overload;
  for (const Value* output : node.outputs) Model::AddOutput(*copy, output ? &NewValue(*output) : nullptr);
  unfinished_.push_back(&node);
  return *copy;
}

void Excerpt::FinishNode(const Node& node, Node& copy) {
  for (const Value* input : state_.InputsOf(node)) Model::AddInput(copy, input ? &Map(*input) : nullptr);
  for (Attribute attribute : state_.AttributesOf(node)) {
    if (auto* body = std::get_if<Graph*>(&attribute.value)) *body = &CopyGraph(**body);
    Model::AddAttribute(copy, std::move(attribute));
  }
  if (const Function* function = source_.FindFunction(node); function && !target_.FindFunction(node)) {
    Function own = *function;
    own.body = &CopyGraph(*function->body);
    target_.functions.push_back(std::move(own));
  }
}

Graph& Excerpt::CopyGraph(const Graph& graph) {
  Graph& copy = *(graphs_[&graph] = &target_.NewGraph());
  copy.name = graph.name;
  for (const Value* input : graph.inputs) {
    Value& formal = Map(*input);
    formal.declared = input->declared;
    Model::AddInput(copy, formal);
  }
  const std::vector<Value*> outputs = state_.InputsOf(*graph.sink);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i]) Model::AddOutput(copy, Map(*outputs[i]), graph.output_declarations[i]);
  }
  return copy;
}

}  // namespace graphweld
