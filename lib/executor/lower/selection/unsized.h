// Kernels for operators whose results have sizes that only the data tells.
#pragma once

#include "executor/runtime/datum_step.h"
#include "kernels/target.h"

namespace graphweld {

// For NonZero, Compress, NonMaxSuppression and a Slice whose bounds are computed; otherwise empty. It refers
// to `node`.
DatumKernel UnsizedKernel(const Node& node, kernels::Target target);

}  // namespace graphweld
