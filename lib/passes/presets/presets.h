// The pipeline files that ship inside the program. A preset is added by adding NAME.json to this folder.
#pragma once

#include <string>
#include <vector>

#include "passes/pipeline/pipeline.h"

namespace graphweld {

struct PresetSummary {
  std::string name, description;
};
std::vector<PresetSummary> ListPresets();

// As Configure with the preset's file. Throws kUsage on an unknown name, with the known ones.
void ApplyPreset(Pipeline& pipeline, const std::string& name);

}  // namespace graphweld
