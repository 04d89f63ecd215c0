// Spells operators that have no kernel of their own with those that have: LRN, and convolution and pooling in
// three dimensions.
#pragma once

#include "graph/graph.h"

namespace graphweld {

// For the plan's own copy of a model: only float32 nodes with static shapes are replaced.
void Decompose(Model& model);

}  // namespace graphweld
