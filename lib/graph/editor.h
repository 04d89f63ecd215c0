// Changes a model, with a journal: what is not committed is undone.
// The editor knows structure only. Passes use the Builder in rewrite/builder.h, which adds meaning.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace graphweld {

struct NodeSpec {
  std::string op;
  std::vector<Value*> inputs;
  std::vector<Attribute> attributes;
  int output_count = 1;
  std::string domain;
  int opset = 0;  // 0: the model's.
  std::string name;
};

// An input of a node, with the value that it read before it was changed.
struct FormerInput {
  Node* node;
  int index;
  Value* value;
};

// An older node that was given another operand or attribute, with the attributes that it had until then.
struct NodeEdit {
  Node* node;
  std::vector<Attribute> former_attributes;
};

// What a commit did.
struct Change {
  std::vector<Node*> added;
  std::vector<Node*> modified;  // Older nodes with another input or attribute.
  std::vector<Node*> erased;
  std::vector<Value*> released;  // Values that lost a reader and live on.
  // In the order of the changes. Until the commit, these tell what the graph was before.
  std::vector<std::pair<Value*, Value*>> replaced;  // Each value that lost its readers, and to which other.
  std::vector<NodeEdit> edits;
  std::vector<FormerInput> former_inputs;

  bool empty() const { return added.empty() && modified.empty() && erased.empty(); }
};

class Editor {
 public:
  explicit Editor(Model& model) : model_(model) {}
  Editor(const Editor&) = delete;
  ~Editor() { Rollback(); }

  Model& model() const { return model_; }

  Value* AddConstant(Tensor tensor, std::string name = "");
  // The outputs' types are unknown until they are inferred or set.
  Node* AddNode(Graph& graph, NodeSpec spec);
  // Grows the list of inputs as needed; null leaves an optional input out.
  void SetInput(Node& node, int index, Value* value);
  void SetAttribute(Node& node, const std::string& name, AttributeValue value);
  void RemoveAttribute(Node& node, const std::string& name);

  // Makes the readers of `old` read `replacement`, except for nodes added since the last commit, so that a
  // replacement may be built on `old`. A graph output keeps its name: where the replacement cannot take it
  // (see CanBecomeOutput), an Identity stands between.
  void ReplaceAllUses(Value& old, Value& replacement);
  // Erases a node whose outputs are unused, with its subgraphs.
  void Erase(Node& node);

  // Copies the nodes of `body`, a subgraph or a function's body, into `graph` and returns the values of its
  // outputs. References to attributes are resolved from `attributes`.
  std::vector<Value*> Inline(const Graph& body, Graph& graph, std::span<Value* const> arguments,
                             std::span<const Attribute> attributes = {}, const std::string& name_prefix = "");

  // The nodes added or modified since the last commit.
  const Change& pending() const { return pending_; }
  bool IsNew(const Node& node) const { return first_new_node_ >= 0 && node.id >= first_new_node_; }
  // Erases the nodes and constants that the edits left unused, and forgets the journal.
  Change Commit();
  void Rollback();

 private:
  class Inliner;
  void Link(Node& node, int index, Value* value);
  void NoteModified(Node& node);
  void NoteEdit(Node& node);
  void EraseUnused();

  Model& model_;
  std::vector<std::function<void()>> undo_;
  Change pending_;
  int first_new_node_ = -1;  // -1 until a node is added.
};

// Whether a value can fill an output of `graph` without an Identity: a constant, or a node's output in that
// graph which is not an output yet.
bool CanBecomeOutput(const Value& value, const Graph& graph);

}  // namespace graphweld
