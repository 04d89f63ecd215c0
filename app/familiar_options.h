// The flags of onnxsim and onnxslim that are more than another spelling of ours. docs/migrating.md lists
// them.
#pragma once

#include "command.h"
#include "jobs/optimize.h"

namespace graphweld {

void AddFamiliarPipelineFlags(Flags& flags, PipelineSettings& settings);
// Those of the main job. Some stand for flags of ours, which must have been added.
void AddFamiliarJobFlags(Flags& flags, OptimizeSettings& settings);

}  // namespace graphweld
