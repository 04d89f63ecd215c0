#include "graph/graph.h"

#include <algorithm>
#include <set>

#include "support/error.h"

namespace graphweld {
namespace {

template <typename T>
T& Append(std::vector<std::unique_ptr<T>>& pool) {
  T& item = *pool.emplace_back(std::make_unique<T>());
  item.id = static_cast<int>(pool.size()) - 1;
  return item;
}

template <typename T>
std::vector<std::unique_ptr<T>> CopyPool(const std::vector<std::unique_ptr<T>>& pool) {
  std::vector<std::unique_ptr<T>> copies;
  copies.reserve(pool.size());
  for (const auto& item : pool) copies.push_back(std::make_unique<T>(*item));
  return copies;
}

// Turns a pointer into one to the item of the same id in `pool`.
template <typename T>
void Remap(T*& pointer, const std::vector<std::unique_ptr<T>>& pool) {
  if (pointer) pointer = pool[pointer->id].get();
}

template <typename T>
void Remap(std::vector<T*>& pointers, const std::vector<std::unique_ptr<T>>& pool) {
  for (T*& pointer : pointers) Remap(pointer, pool);
}

void Remap(std::vector<Attribute>& attributes, const std::vector<std::unique_ptr<Graph>>& pool) {
  for (Attribute& attribute : attributes) {
    if (auto* body = std::get_if<Graph*>(&attribute.value)) Remap(*body, pool);
  }
}

}  // namespace

bool Value::IsGraphOutput() const { return output_uses > 0; }

Node* Value::SoleUser() const { return uses.size() == 1 && !IsGraphOutput() ? uses[0].node : nullptr; }

Node* Value::ProducedBy(std::string_view op) const {
  return producer && producer->Is(op) ? producer : nullptr;
}

bool Node::is_sink() const { return graph && graph->sink == this; }

const AttributeValue* Node::FindAttribute(std::string_view attribute) const {
  const auto found = std::ranges::find(attributes, attribute, &Attribute::name);
  return found == attributes.end() ? nullptr : &found->value;
}

std::vector<Graph*> Node::Subgraphs() const {
  std::vector<Graph*> bodies;
  for (const Attribute& attribute : attributes) {
    if (const auto* body = std::get_if<Graph*>(&attribute.value)) bodies.push_back(*body);
  }
  return bodies;
}

std::string Node::Label() const {
  if (!name.empty()) return name;
  for (const Value* value : outputs) {
    if (value && !value->name.empty()) return StrCat(op, ":", value->name);
  }
  return StrCat(op, "#", id);
}

Model::Model() { NewGraph(); }
Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

Model Model::Clone() const {
  Model copy;
  copy.ir_version = ir_version;
  copy.opsets = opsets;
  copy.functions = functions;
  copy.extras = extras;
  copy.external_data = external_data;
  copy.portable = portable;
  copy.loaded_nodes_ = loaded_nodes_;
  copy.graphs_ = CopyPool(graphs_);
  copy.nodes_ = CopyPool(nodes_);
  copy.values_ = CopyPool(values_);
  for (const auto& graph : copy.graphs_) {
    Remap(graph->owner, copy.nodes_);
    Remap(graph->sink, copy.nodes_);
    Remap(graph->node_pool, copy.nodes_);
    Remap(graph->inputs, copy.values_);
    Remap(graph->opaque_values, copy.values_);
  }
  for (const auto& node : copy.nodes_) {
    Remap(node->graph, copy.graphs_);
    Remap(node->inputs, copy.values_);
    Remap(node->outputs, copy.values_);
    Remap(node->attributes, copy.graphs_);
  }
  for (const auto& value : copy.values_) {
    Remap(value->graph, copy.graphs_);
    Remap(value->producer, copy.nodes_);
    for (Use& use : value->uses) Remap(use.node, copy.nodes_);
  }
  for (Function& function : copy.functions) {
    Remap(function.body, copy.graphs_);
    Remap(function.attribute_defaults, copy.graphs_);
  }
  return copy;
}

int Model::OpsetOf(std::string_view domain) const {
  for (const OpsetImport& opset : opsets) {
    if (opset.domain == domain || (domain.empty() && opset.domain == "ai.onnx")) return opset.version;
  }
  return 0;
}

const Function* Model::FindFunction(const Node& call) const {
  for (const Function& function : functions) {
    if (function.name == call.op && function.domain == call.domain && function.overload == call.overload) {
      return &function;
    }
  }
  return nullptr;
}

std::vector<Value*> Model::Constants() const {
  std::vector<Value*> constants;
  for (const auto& value : values_) {
    if (value->alive && value->is_constant()) constants.push_back(value.get());
  }
  return constants;
}

std::vector<const Node*> Model::OriginsOf(const Node& fused) const {
  if (fused.absorbed.empty()) return {};
  std::set<int> reached = {fused.id};
  for (std::vector<int> pending = fused.absorbed; !pending.empty();) {
    const Node& next = node(pending.back());
    pending.pop_back();
    if (reached.insert(next.id).second)
      pending.insert(pending.end(), next.absorbed.begin(), next.absorbed.end());
  }
  std::vector<const Node*> origins;
  for (int id : reached) {
    if (id < loaded_nodes_) origins.push_back(&node(id));
  }
  if (origins.size() < 2) origins.clear();  // A node that was only rebuilt fuses nothing.
  return origins;
}

Graph& Model::NewGraph() {
  Graph& graph = Append(graphs_);
  graph.sink = &Append(nodes_);
  graph.sink->graph = &graph;
  return graph;
}

Value& Model::NewValue(std::string name) {
  Value& value = Append(values_);
  value.name = std::move(name);
  return value;
}

Value& Model::NewConstant(std::string name, Tensor tensor) {
  Ensure(static_cast<bool>(tensor), "the constant ", name, " has no tensor");
  Value& value = NewValue(std::move(name));
  value.type = Type::Of(tensor);
  value.constant = std::move(tensor);
  return value;
}

Node& Model::NewNode(Graph& graph, std::string op, std::string domain, int opset) {
  Node& node = Append(nodes_);
  node.op = std::move(op);
  node.domain = std::move(domain);
  node.opset = opset;
  node.graph = &graph;
  graph.node_pool.push_back(&node);
  return node;
}

void Model::AddInput(Graph& graph, Value& value) {
  value.graph = &graph;
  graph.inputs.push_back(&value);
}

void Model::AddOutput(Graph& graph, Value& value, OutputDeclaration declaration) {
  AddInput(*graph.sink, &value);
  graph.output_declarations.push_back(std::move(declaration));
}

void Model::AddInput(Node& node, Value* value) {
  node.inputs.push_back(nullptr);
  node.use_slots.push_back(0);
  Relink(node, static_cast<int>(node.inputs.size()) - 1, value);
}

void Model::AddOutput(Node& node, Value* value) {
  if (value) {
    value->producer = &node;
    value->output_index = static_cast<int>(node.outputs.size());
    value->graph = node.graph;
  }
  node.outputs.push_back(value);
}

void Model::AddAttribute(Node& node, Attribute attribute) {
  if (auto* body = std::get_if<Graph*>(&attribute.value)) (*body)->owner = &node;
  node.attributes.push_back(std::move(attribute));
}

void Relink(Node& node, int index, Value* value) {
  if (Value* old = node.inputs[index]) {
    // The last use fills the gap, so that leaving a value with many readers takes constant time.
    const Use last = old->uses.back();
    old->uses[node.use_slots[index]] = last;
    last.node->use_slots[last.index] = node.use_slots[index];
    old->uses.pop_back();
    old->output_uses -= node.is_sink();
  }
  node.inputs[index] = value;
  if (value) {
    node.use_slots[index] = static_cast<int>(value->uses.size());
    value->uses.push_back({&node, index});
    value->output_uses += node.is_sink();
  }
}

}  // namespace graphweld
