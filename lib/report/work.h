// The work of single nodes, from their static shapes. Each function gives nothing where a shape is open.
#pragma once

#include <functional>
#include <optional>

#include "graph/graph.h"

namespace graphweld {

std::optional<double> BytesOf(const Value& value);
// Of one operand. A node that only selects elements reads no more of it than it writes.
std::optional<double> BytesRead(const Node& node, const Value& operand);
// Read and written; none for a view.
std::optional<double> BytesMoved(const Node& node);

using GraphCost = std::function<std::optional<double>(const Graph&)>;
// Of a node with subgraphs: the branch that an If takes or else the costlier one, or a body times its
// iterations.
std::optional<double> ControlFlowCost(const Node& node, const GraphCost& cost);

}  // namespace graphweld
