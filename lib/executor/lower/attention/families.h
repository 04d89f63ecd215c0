// The families of attention, in float32.
#pragma once

#include "executor/lower/lowering.h"

namespace graphweld {

bool LowerAttention(Lowering& lowering, const Node& node);
bool LowerRotaryEmbedding(Lowering& lowering, const Node& node);

}  // namespace graphweld
