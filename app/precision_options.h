// The flags that lower a model's precision.
#pragma once

#include "command.h"
#include "jobs/precision.h"

namespace graphweld {

void AddPrecisionFlags(Flags& flags, PrecisionSettings& settings);

}  // namespace graphweld
