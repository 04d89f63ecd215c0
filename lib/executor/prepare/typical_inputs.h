// Guesses at the inputs that a model will be given, to plan for before any has come.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/graph.h"
#include "ops/reference/datum.h"

namespace graphweld {

// The lengths of sequences that are worth a plan, the most useful first.
std::vector<int64_t> TypicalLengths(const Model& model);

// Zeros: a batch of one, empty caches, a common size of image, and `length` along all other open axes. Inputs
// that have a default are left out. Empty if an input is no tensor of a known rank, or is huge.
std::optional<std::vector<Datum>> TypicalInputs(const Model& model, int64_t length);

}  // namespace graphweld
