// Inputs that an encoder reads. Random values would miss its categories, which it may refuse.
#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace graphweld {

// Draws each column of `generated` that reaches an encoder from that encoder's categories. The model
// should have static shapes.
Tensor WithCategories(Tensor generated, const Model& model, const Value& input, uint64_t seed);

}  // namespace graphweld
