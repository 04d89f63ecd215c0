// Turns a private copy of a model into the graph that is lowered, for inputs of known shapes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "ops/reference/datum.h"

namespace graphweld {

// Gives the main graph's inputs the shapes of `inputs`, and turns each one left out into its default.
// Throws kInput when one is missing or contradicts its declaration.
void BindInputs(Model& model, std::span<const Datum> inputs);

// Makes the `boundary` values, with the shapes of `data`, the graph's only inputs, and drops what computed
// them. Those that are `pinned` become constants.
void CutAt(Model& model, std::span<const int> boundary, const std::vector<bool>& pinned,
           std::span<const Datum* const> data);

// Turns each input that `inputs` leaves out into its default. The others get the rank of their tensor, and
// keep the dimensions that they declare open. Throws like BindInputs.
void BindRanks(Model& model, std::span<const Datum> inputs);

// Expands functions and decided branches, computes what is constant, and from level 1 up runs that level's
// passes. Dimensions may be open. Returns the number of nodes that were unused or constant.
int64_t Simplify(Model& model, int level);

// Simplify, and then the rewrites that need static shapes. With `simplified`, the passes have run before the
// inputs were bound, and only the one that resolves sequences runs again.
int64_t Specialize(Model& model, int level, bool simplified = false);

// The nodes with ids below `source_nodes` that a node of the specialized model stands for.
std::vector<int> SourcesOf(const Model& model, const Node& node, int source_nodes);

}  // namespace graphweld
