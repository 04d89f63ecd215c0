// Guesses at the inputs that a model will be given, to plan for before any has come.
#pragma once

#include <vector>

#include "graph/graph.h"
#include "ops/reference/datum.h"

namespace graphweld {

// Sets of zeros whose plans, between them, pack the weights as most later plans read them. Inputs that have a
// default are left out. There are none if an input is no tensor of a known rank, or is huge.
std::vector<std::vector<Datum>> TypicalInputs(const Model& model);

}  // namespace graphweld
