// What can be computed before the model runs. Whether that is worth its time and bytes is for the caller.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "ops/reference/datum.h"

namespace graphweld {

// The value of a tensor whose type tells it: all its elements are known, or it has none. Otherwise no tensor.
Tensor ValueFromType(const Type& type);

// Evaluates a node whose operands are all constants or told by their types; empty for any other node, and for
// one that is random or has subgraphs. Throws as EvaluateNode does.
std::optional<std::vector<Datum>> EvaluateIfKnown(const Model& model, const Node& node);

}  // namespace graphweld
