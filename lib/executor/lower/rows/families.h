// The families that compute statistics along axes, in float32.
#pragma once

#include "executor/lower/lowering.h"

namespace graphweld {

// LayerNormalization and RMSNormalization, or the Add that feeds one.
bool LowerRowNormalization(Lowering& lowering, const Node& node);
// GroupNormalization and InstanceNormalization.
bool LowerGroupNormalization(Lowering& lowering, const Node& node);

// Softmax and LogSoftmax.
bool LowerSoftmax(Lowering& lowering, const Node& node);
bool LowerReduction(Lowering& lowering, const Node& node);

// These take integers too, and that is all that the second takes.
bool LowerCumSum(Lowering& lowering, const Node& node);
bool LowerIntegerReduction(Lowering& lowering, const Node& node);

}  // namespace graphweld
