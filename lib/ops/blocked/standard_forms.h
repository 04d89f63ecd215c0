// The operators on blocked weights in standard operators. The executor has kernels of its own for them, so
// these serve only to write a model for other runtimes.
#pragma once

#include "ops/schema/definition.h"

namespace graphweld {

void ExpandMatMulNBits(Expansion& op);
void ExpandGatherBlockQuantized(Expansion& op);

}  // namespace graphweld
