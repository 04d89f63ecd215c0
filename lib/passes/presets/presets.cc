#include "passes/presets/presets.h"

#include <algorithm>
#include <string_view>

#include "support/error.h"
#include "support/json.h"

namespace graphweld {
namespace {

struct PresetFile {
  std::string_view name, text;
};

constexpr PresetFile kPresetFiles[] = {
#include "embedded_presets.inc"
};

}  // namespace

std::vector<PresetSummary> ListPresets() {
  std::vector<PresetSummary> presets;
  for (const PresetFile& file : kPresetFiles)
    presets.push_back({std::string(file.name), Json::Parse(file.text)->At("description").String()});
  return presets;
}

void ApplyPreset(Pipeline& pipeline, const std::string& name) {
  std::vector<std::string> names;
  for (const PresetFile& file : kPresetFiles) {
    if (file.name == name) return Configure(pipeline, std::string(file.text), StrCat("the preset ", name));
    names.emplace_back(file.name);
  }
  Fail(ErrorKind::kUsage, "there is no preset '", name, "'; choose from ", Join(names, ", "));
}

}  // namespace graphweld
