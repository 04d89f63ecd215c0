// Look-ups in tables that are not stored as the floats which they stand for.
#pragma once

#include "executor/lower/lowering.h"

namespace graphweld {

// GatherBlockQuantized, and Gather from a matrix that has a stored form (see prepare/stored_weights.h). Only
// the rows in use are converted.
bool LowerEmbedding(Lowering& lowering, const Node& node);

}  // namespace graphweld
