// Divides a specialized graph into the nodes that can be planned now and those that must wait for data.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace graphweld {

// A tensor of a plain type and a static shape, which can lie in the arena. Other values are held as they
// come.
bool IsPlannable(const Value& value);

// The node's inputs, then what its subgraphs capture. None is null.
std::vector<const Value*> OperandsOf(const Node& node);

struct Partition {
  std::vector<const Node*> now;  // Producers first.
  bool has_later = false;
  // What the stage leaves behind: the graph's outputs, or else all that later nodes and the outputs read.
  std::vector<const Value*> results;
  // For each result, whether later shapes or branches depend on its elements.
  std::vector<bool> pinned;
};

// With `may_wait` false all nodes are taken now, and the reference evaluates those of unknown shapes.
Partition PartitionGraph(const Model& model, bool may_wait);

}  // namespace graphweld
