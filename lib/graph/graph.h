// The IR. A Model owns its graphs, nodes and values, whose addresses and ids never change.
// Loaders build it with the Model's methods; after that every change goes through an Editor.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

#include "graph/rare_string.h"
#include "graph/type.h"
#include "support/tensor.h"

namespace graphweld {

struct Graph;
struct Node;
struct ResolvedOperator;

// The opsets of the default domain that graphweld has definitions for.
inline constexpr int kFirstOpset = 7;
inline constexpr int kLastOpset = 27;

// Each `extras` below holds the serialized fields of the ONNX message that the IR does not model: doc
// strings, metadata, unknown fields. They are written back as they came.

// An attribute of a kind that is not modelled; its `extras` hold all of it.
struct OpaqueAttribute {
  bool operator==(const OpaqueAttribute&) const = default;
};
// In a function's body: the value of the caller's attribute of this name.
struct AttributeReference {
  std::string name;
  bool operator==(const AttributeReference&) const = default;
};
using AttributeValue =
    std::variant<OpaqueAttribute, int64_t, float, std::string, Tensor, Graph*, std::vector<int64_t>,
                 std::vector<float>, std::vector<std::string>, AttributeReference>;

struct Attribute {
  std::string name;
  AttributeValue value;
  std::string extras;
  bool operator==(const Attribute&) const = default;
};

struct Use {
  Node* node;
  int index;  // Of the input.
};

// How a constant is written. In memory it is always dense.
enum class StoredAs : uint8_t { kDense, kSparseInitializer, kSparseNode };

// A node's output, a graph's input or a constant. Nodes of subgraphs use outer values directly, and a
// graph's outputs are the inputs of its `sink`, so `uses` lists every reader.
struct Value {
  int id = 0;
  bool alive = true;
  StoredAs stored_as = StoredAs::kDense;
  std::string name;  // As in the file, or a hint. The writer makes names unique.
  Type type;         // Inferred from the inputs and constants; for a constant, exact.
  std::vector<Use> uses;

  Node* producer = nullptr;  // Null for graph inputs and constants.
  int output_index = 0;
  int output_uses = 0;     // How many of `uses` are by sinks.
  Graph* graph = nullptr;  // Null for constants, which every graph of the model may use.
  Tensor constant;         // From a Constant node or an initializer.
  Tensor default_value;    // Of an input of the main graph. It is not a constant: callers may override it.

  // The stored type, which may be stale; for the main graph's inputs it is the truth. Dimensions are
  // constants, symbols or unknowns.
  Type declared;
  RareString extras;         // Of the ValueInfoProto.
  RareString tensor_extras;  // Of the initializer's TensorProto.

  bool is_constant() const { return static_cast<bool>(constant); }
  bool IsGraphOutput() const;
  // The only node that reads this value, if there is just one use and it is no graph output.
  Node* SoleUser() const;
  // The producer, if it is this default-domain operator.
  Node* ProducedBy(std::string_view op) const;
};

// Where a node keeps what its domain, name and opset resolve to. The IR knows no operators, so ops/ fills
// this in when it first sees the node, which threads that share a model may do at the same time.
struct ResolutionSlot {
  ResolutionSlot() = default;
  ResolutionSlot(const ResolutionSlot& other) noexcept : resolved(other.resolved.load()) {}
  ResolutionSlot& operator=(const ResolutionSlot& other) noexcept {
    if (this != &other) resolved = other.resolved.load();
    return *this;
  }

  mutable std::atomic<const ResolvedOperator*> resolved = nullptr;
};

// The fields that every pass reads come first, so that they share cache lines.
struct Node {
  int id = 0;
  bool alive = true;
  std::string op, domain;  // Fixed when the node is made. The default domain is "".
  // The version of its domain that gives the node its meaning. The model's, except in the executor's private
  // copies and in function bodies.
  int opset = 0;
  ResolutionSlot resolution;
  std::vector<Value*> inputs, outputs;  // Null where an optional one is left out.
  std::vector<Attribute> attributes;
  std::string name;
  RareString overload, extras;
  Graph* graph = nullptr;
  std::vector<int> absorbed;  // Ids of the nodes that were fused into this one. See Model::OriginsOf.

  // Whether this is that operator of the ONNX standard, and not one of the same name in another domain.
  bool Is(std::string_view standard_op) const { return op == standard_op && is_standard(); }
  // Whether `op` names an operator of the ONNX standard, so that it may be compared with such names. Whether
  // graphweld knows what a node computes is IsUnderstood, in ops/schema/definition.h.
  bool is_standard() const { return domain.empty() && opset >= kFirstOpset && opset <= kLastOpset; }
  bool is_sink() const;
  Value* input(size_t index) const { return index < inputs.size() ? inputs[index] : nullptr; }
  Value* output(size_t index = 0) const { return index < outputs.size() ? outputs[index] : nullptr; }
  // As stored. To read operators' attributes with their defaults, use Op in ops/schema/op.h.
  const AttributeValue* FindAttribute(std::string_view attribute) const;
  std::vector<Graph*> Subgraphs() const;
  std::string Label() const;  // For messages and reports: its name, or else its operator and first output.

  std::vector<int> use_slots;  // Where each input lists this node in its `uses`.
};

// What a graph promises about an output, whichever value fills it.
struct OutputDeclaration {
  std::string name;
  Type declared;
  std::string extras;
};

struct Graph {
  int id = 0;
  std::string name, extras;
  Node* owner = nullptr;  // The If, Loop or Scan that holds it; null for the main graph and functions.
  std::vector<Value*> inputs;
  Node* sink = nullptr;  // Its inputs are the graph's outputs. It is in no list of nodes.
  std::vector<OutputDeclaration> output_declarations;
  // Names that the graph defines in `extras` (huge sparse initializers): without producer, of kind kOther.
  std::vector<Value*> opaque_values;
  std::vector<Node*> node_pool;  // Unsorted, with erased nodes. See graph/traversal.h.

  const std::vector<Value*>& outputs() const { return sink->inputs; }
  Graph* parent() const { return owner ? owner->graph : nullptr; }
};

struct OpsetImport {
  std::string domain;
  int version = 0;
};

struct Function {
  std::string domain, name, overload;
  Graph* body = nullptr;
  std::vector<std::string> attribute_names;  // Those without a default.
  std::vector<Attribute> attribute_defaults;
  std::vector<OpsetImport> opsets;
  std::string extras;
};

// A model's local functions in their stored order, with an index by name.
class FunctionTable {
 public:
  auto begin() { return functions_.begin(); }
  auto end() { return functions_.end(); }
  auto begin() const { return functions_.begin(); }
  auto end() const { return functions_.end(); }
  bool empty() const { return functions_.empty(); }
  size_t size() const { return functions_.size(); }
  const Function& operator[](size_t index) const { return functions_[index]; }
  const Function& back() const { return functions_.back(); }

  void push_back(Function function);
  void EraseIf(const std::function<bool(const Function&)>& is_erased);
  const Function* Find(const Node& call) const;  // The first that has its name, domain and overload.

 private:
  std::vector<Function> functions_;
  std::map<std::tuple<std::string, std::string, std::string>, size_t, std::less<>> positions_;
};

class Model {
 public:
  Model();  // With an empty main graph.
  Model(Model&&) noexcept;
  Model& operator=(Model&&) noexcept;
  ~Model();
  // Shares the tensors' bytes and keeps every id, so nodes and values correspond through node() and value().
  Model Clone() const;

  Graph& graph() const { return *graphs_.front(); }
  int OpsetOf(std::string_view domain = "") const;  // 0 when it is not imported.
  const Function* FindFunction(const Node& call) const { return functions.Find(call); }

  // By id, erased ones too.
  int node_count() const { return static_cast<int>(nodes_.size()); }
  int value_count() const { return static_cast<int>(values_.size()); }
  Node& node(int id) const { return *nodes_[id]; }
  Value& value(int id) const { return *values_[id]; }
  std::vector<Value*> Constants() const;  // Alive ones, by id.
  // The loaded nodes that a fused node stands for, by id; empty for any other node.
  std::vector<const Node*> OriginsOf(const Node& node) const;

  // Construction, in any order: a node's inputs may be attached before their producers exist.
  Graph& NewGraph();
  Value& NewValue(std::string name);  // To be given to AddInput or AddOutput.
  Value& NewConstant(std::string name, Tensor tensor);
  Node& NewNode(Graph& graph, std::string op, std::string domain, int opset);
  static void AddInput(Graph& graph, Value& value);
  static void AddOutput(Graph& graph, Value& value, OutputDeclaration declaration);
  static void AddInput(Node& node, Value* value);
  static void AddOutput(Node& node, Value* value);
  static void AddAttribute(Node& node, Attribute attribute);  // Becomes the owner of a subgraph.
  // Ends construction: the nodes made so far are the loaded ones.
  void MarkLoaded() { loaded_nodes_ = node_count(); }

  int64_t ir_version = 0;
  std::vector<OpsetImport> opsets;
  FunctionTable functions;
  std::string extras;
  bool external_data = false;  // The weights came from separate files.
  // False for the executor's private copies, which may hold operators newer than their opset.
  bool portable = true;

 private:
  struct Storage;
  std::unique_ptr<Storage> storage_;
  std::vector<Graph*> graphs_;
  std::vector<Node*> nodes_;
  std::vector<Value*> values_;
  int loaded_nodes_ = 0;
};

// Points an input at another value (or none) and keeps the use lists right. For the Editor and loaders.
void Relink(Node& node, int index, Value* value);

}  // namespace graphweld
