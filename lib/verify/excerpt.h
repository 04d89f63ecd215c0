// Copies part of one model into another, so that the part can run by itself.
#pragma once

#include <functional>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include "graph/editor.h"
#include "graph/graph.h"

namespace graphweld {

// Reads nodes as they were before a change that is not committed yet; without a change, as they are.
class GraphState {
 public:
  GraphState() = default;
  explicit GraphState(const Change& undone);

  std::vector<Value*> InputsOf(const Node& node) const;
  const std::vector<Attribute>& AttributesOf(const Node& node) const;
  // Whether the change gave this input another value.
  bool WasRelinked(const Use& use) const { return inputs_.contains({use.node->id, use.index}); }

 private:
  std::map<std::pair<int, int>, Value*> inputs_;  // By node id and index.
  std::unordered_map<const Node*, const std::vector<Attribute>*> attributes_;
};

class Excerpt {
 public:
  // Copies go into the main graph of `target`. A value that `is_cut`, or that nothing computes, becomes an
  // input there, of any shape.
  Excerpt(const Model& source, const GraphState& state, Model& target,
          std::function<bool(const Value&)> is_cut);

  // Copies the value with all that it needs, once.
  Value& Copy(const Value& value);
  void AddOutput(const Value& value);
  // Later copies read `stand_in`, a value of the target, where the source reads `value`.
  void Substitute(const Value& value, Value& stand_in) { values_[&value] = &stand_in; }

  // The source's values that became inputs, in order.
  const std::vector<const Value*>& cuts() const { return cuts_; }

 private:
  Value& NewValue(const Value& value);
  Value& Map(const Value& value);
  Node& StartNode(const Node& node);
  void FinishNode(const Node& node, Node& copy);
  Graph& CopyGraph(const Graph& graph);

  const Model& source_;
  const GraphState& state_;
  Model& target_;
  std::function<bool(const Value&)> is_cut_;
  std::unordered_map<const Value*, Value*> values_;
  std::unordered_map<const Node*, Node*> nodes_;
  std::unordered_map<const Graph*, Graph*> graphs_;
  std::vector<const Node*> unfinished_;
  std::vector<const Value*> cuts_;
};

}  // namespace graphweld
