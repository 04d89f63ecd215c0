// Flags of onnxsim that are more than another spelling of one of ours.
#pragma once

#include "command.h"
#include "jobs/settings.h"

namespace graphweld {

void AddFamiliarPipelineFlags(Flags& flags, PipelineSettings& settings);

}  // namespace graphweld
