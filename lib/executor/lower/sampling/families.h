// The families that read images between their pixels, and signals by their frequencies. All in float32.
#pragma once

#include "executor/lower/lowering.h"

namespace graphweld {

bool LowerGridSample(Lowering& lowering, const Node& node);
bool LowerRoiAlign(Lowering& lowering, const Node& node);

bool LowerDft(Lowering& lowering, const Node& node);
bool LowerStft(Lowering& lowering, const Node& node);

}  // namespace graphweld
