// Weights that the graph widens to float, but that products read as they are stored.
#pragma once

#include "graph/graph.h"

namespace graphweld {

// The constant behind `value`, if `value` only widens a float16 or bfloat16 constant to float32 and all its
// readers can multiply by that constant itself. Otherwise null. The node that widens is neither folded nor
// run.
const Value* StoredFormOf(const Value& value);

// The float32 tensor that such a constant stands for; a float32 tensor itself.
Tensor Widened(const Tensor& stored);

}  // namespace graphweld
