#include "graph/graph.h"

#include <algorithm>
#include <set>
#include <utility>

#include "support/error.h"
#include "support/huge_pages.h"

namespace graphweld {
namespace {

// Turns a pointer into one to the item of the same id in `pool`.
template <typename T>
void Remap(T*& pointer, const std::vector<T*>& pool) {
  if (pointer) pointer = pool[pointer->id];
}

template <typename T>
void Remap(std::vector<T*>& pointers, const std::vector<T*>& pool) {
  for (T*& pointer : pointers) Remap(pointer, pool);
}

void Remap(std::vector<Attribute>& attributes, const std::vector<Graph*>& pool) {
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

void FunctionTable::push_back(Function function) {
  positions_.try_emplace({function.name, function.domain, function.overload}, functions_.size());
  functions_.push_back(std::move(function));
}

void FunctionTable::EraseIf(const std::function<bool(const Function&)>& is_erased) {
  FunctionTable kept;
  for (Function& function : functions_) {
    if (!is_erased(function)) kept.push_back(std::move(function));
  }
  *this = std::move(kept);
}

const Function* FunctionTable::Find(const Node& call) const {
  if (empty()) return nullptr;
  const auto found = positions_.find(std::tie(call.op, call.domain, call.overload.str()));
  return found == positions_.end() ? nullptr : &functions_[found->second];
}

struct Model::Storage {
  // Holds items at fixed addresses, side by side in the order of their making, so that a walk over a large
  // graph reads memory in sequence.
  template <typename T>
  class Arena {
   public:
    // Makes an item, and gives it the next id in `pool`.
    template <typename... Source>
    T& Append(std::vector<T*>& pool, const Source&... source) {
      if (blocks_.empty() || blocks_.back().size() == blocks_.back().capacity()) {
        std::vector<T>& block = blocks_.emplace_back();
        block.reserve(std::clamp(pool.size(), kFewestItems, kMostItems));
        AdviseHugePages(block.data(), block.capacity() * sizeof(T));
      }
      T& item = blocks_.back().emplace_back(source...);
      item.id = static_cast<int>(pool.size());
      pool.push_back(&item);
      return item;
    }

    void AppendCopies(std::vector<T*>& pool, const std::vector<T*>& originals) {
      pool.reserve(originals.size());
      for (const T* original : originals) Append(pool, *original);
    }

   private:
    static constexpr size_t kFewestItems = 16, kMostItems = size_t{1} << 17;  // In a block.
    std::vector<std::vector<T>> blocks_;
  };

  Arena<Graph> graphs;
  Arena<Node> nodes;
  Arena<Value> values;
};

Model::Model() : storage_(std::make_unique<Storage>()) { NewGraph(); }
Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

Model Model::Clone() const {
  Model copy;
  *copy.storage_ = {};
  copy.graphs_.clear();
  copy.nodes_.clear();
  copy.ir_version = ir_version;
  copy.opsets = opsets;
  copy.functions = functions;
  copy.extras = extras;
  copy.external_data = external_data;
  copy.portable = portable;
  copy.loaded_nodes_ = loaded_nodes_;
  copy.storage_->graphs.AppendCopies(copy.graphs_, graphs_);
  copy.storage_->nodes.AppendCopies(copy.nodes_, nodes_);
  copy.storage_->values.AppendCopies(copy.values_, values_);
  for (Graph* graph : copy.graphs_) {
    Remap(graph->owner, copy.nodes_);
    Remap(graph->sink, copy.nodes_);
    Remap(graph->node_pool, copy.nodes_);
    Remap(graph->inputs, copy.values_);
    Remap(graph->opaque_values, copy.values_);
  }
  for (Node* node : copy.nodes_) {
    Remap(node->graph, copy.graphs_);
    Remap(node->inputs, copy.values_);
    Remap(node->outputs, copy.values_);
    Remap(node->attributes, copy.graphs_);
  }
  for (Value* value : copy.values_) {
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

std::vector<Value*> Model::Constants() const {
  std::vector<Value*> constants;
  for (Value* value : values_) {
    if (value->alive && value->is_constant()) constants.push_back(value);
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
  Graph& graph = storage_->graphs.Append(graphs_);
  graph.sink = &storage_->nodes.Append(nodes_);
  graph.sink->graph = &graph;
  return graph;
}

Value& Model::NewValue(std::string name) {
  Value& value = storage_->values.Append(values_);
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
  Node& node = storage_->nodes.Append(nodes_);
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
