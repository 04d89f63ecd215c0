// The families that choose elements by their values.
#pragma once

#include "executor/lower/lowering.h"

namespace graphweld {

bool LowerTopK(Lowering& lowering, const Node& node);
// ArgMax and ArgMin.
bool LowerArgExtreme(Lowering& lowering, const Node& node);

}  // namespace graphweld
