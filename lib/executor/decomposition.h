// Spells operators that have no kernel of their own with those that have: LRN, convolution and pooling in
// three dimensions, some grouped convolutions, and products in half precision.
#pragma once

#include "graph/graph.h"

namespace graphweld {

// For the plan's own copy of a model: only nodes with static shapes are replaced. Returns whether any was.
bool Decompose(Model& model);

}  // namespace graphweld
