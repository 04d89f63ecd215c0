// Two models that should compute the same, lined up so that they can be run side by side.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace graphweld {

// Both take the same inputs and give the same outputs, by position.
struct ModelPair {
  Model expected, actual;

  ModelPair Clone() const { return {expected.Clone(), actual.Clone()}; }
};

// Copies the models and matches their interfaces by name. Nodes that draw random numbers get a seed that is
// the same in both. Throws kInput, with the difference, when the interfaces do not match.
ModelPair LineUp(const Model& expected, const Model& actual);

// The ids of a node in each model.
struct NodePair {
  int expected, actual;
};

// Matches nodes of one operator by their results' names or their own; with `by_order`, the rest in order.
std::vector<NodePair> PairNodes(std::span<Node* const> expected, std::span<Node* const> actual,
                                bool by_order);

// The same operator and attributes, equal constants, and subgraphs that are wired alike.
bool SameWork(const Node& a, const Node& b);
bool SameGraph(const Graph& a, const Graph& b);

// Gives the main graph these outputs in place of its own.
void SetOutputs(Model& model, std::span<Value* const> values, std::span<const std::string> names);

}  // namespace graphweld
