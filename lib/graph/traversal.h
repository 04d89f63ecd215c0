// Orders and questions over graphs. Each list is a snapshot: it stays valid while the graph is edited, and
// its nodes may have been erased since (see Node::alive).
#pragma once

#include <vector>

#include "graph/graph.h"

namespace graphweld {

// The graph's own nodes, producers first, otherwise in stored order. Throws kInput on a cycle.
std::vector<Node*> SortedNodes(const Graph& graph);
// The same with the nodes of subgraphs, each subgraph's directly before its owner.
std::vector<Node*> AllNodes(const Graph& graph);
// The graph and all graphs nested in it, outer ones first.
std::vector<Graph*> AllGraphs(Graph& graph);

// The values, constants included, that a node's subgraphs take from outside, each once.
std::vector<Value*> Captures(const Node& node);
// Whether `inner` is `outer` or is nested in it.
bool Encloses(const Graph& outer, const Graph& inner);
bool IsVisible(const Value& value, const Graph& graph);
// No output has a use.
bool IsUnused(const Node& node);

// Operators other than Constant, in all subgraphs, with local functions expanded.
int64_t CountOperations(const Model& model);

// Checks use lists, scopes and the absence of cycles. Throws kInternal.
void CheckStructure(const Model& model);

}  // namespace graphweld
