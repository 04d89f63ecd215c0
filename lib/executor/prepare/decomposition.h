// Spells operators that have no kernel of their own with those that have: LRN, convolution and pooling in
// three dimensions, some grouped convolutions, and blocks of quantized numbers that no kernel reads.
#pragma once

#include "graph/graph.h"

namespace graphweld {

// For the plan's own copy of a model: a node is replaced only once the sizes that its replacement needs are
// static.
void Decompose(Model& model);

}  // namespace graphweld
