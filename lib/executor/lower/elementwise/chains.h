// The family of elementwise operators.
#pragma once

#include "executor/lower/lowering.h"

namespace graphweld {

// Takes the node, and the elementwise nodes of the same shape around it, as one pass over memory.
bool LowerElementwise(Lowering& lowering, const Node& node);

}  // namespace graphweld
