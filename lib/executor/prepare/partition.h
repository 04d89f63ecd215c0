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

// Nodes that run as one step, which plans them for the shapes that it meets. See prepare/open_length.h.
struct OpenRegion {
  size_t position = 0;             // How many of the stage's other nodes come before it.
  std::vector<const Node*> nodes;  // Producers first.
  std::vector<const Value*> inputs, results;
  std::vector<const Value*> read_later;  // The results that are not only outputs of the graph.
};

struct Partition {
  std::vector<const Node*> now;  // Producers first.
  std::vector<OpenRegion> regions;
  bool has_later = false;
  // What the stage leaves behind: the graph's outputs, or else all that later nodes and the outputs read.
  std::vector<const Value*> results;
  // For each result, whether later shapes or branches depend on its elements.
  std::vector<bool> pinned;
};

// With `may_wait` false all nodes are taken now, and the reference evaluates those of unknown shapes. In a
// loop's body a Slice does not wait for its bounds: they tend to move with each trip while its shape stays.
Partition PartitionGraph(const Model& model, bool may_wait, bool in_body);

}  // namespace graphweld
