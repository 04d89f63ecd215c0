// The main job's flags, which a batch takes too.
#pragma once

#include "command.h"
#include "jobs/optimize.h"

namespace graphweld {

// All but those that name the model, the result and the report.
void AddOptimizeFlags(Flags& flags, OptimizeSettings& settings);

}  // namespace graphweld
