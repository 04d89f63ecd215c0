// The nodes that the user wants left in their precision.
#pragma once

#include <set>
#include <span>
#include <string>

#include "graph/graph.h"

namespace graphweld::precision {

using NodeIds = std::set<int>;

// Throws kUsage, with the nearest name, unless each name is an operator type or a node of the model.
void RequireKnownNodes(const Model& original, std::span<const std::string> names);

// The nodes that have such a name or type, or that rewrites have made from one that had.
NodeIds FindKeptNodes(const Model& model, std::span<const std::string> names);

}  // namespace graphweld::precision
