// The main job's flags, which a batch takes too.
#pragma once

#include "command.h"
#include "jobs/optimize.h"

namespace graphweld {

// All but those that name the model, the result and the report.
void AddOptimizeFlags(Flags& flags, OptimizeSettings& settings);

// The command, for a caller that may have calibration samples in memory.
Action DefineOptimize(Flags& flags, std::shared_ptr<const SampleSource> samples);

}  // namespace graphweld
