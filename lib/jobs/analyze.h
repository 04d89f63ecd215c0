// `analyze`: where rules apply to a model, and why they do not where they almost do.
#pragma once

#include <string>
#include <vector>

#include "jobs/settings.h"
#include "report/report.h"

namespace graphweld {

struct AnalyzeSettings {
  std::string model;
  PipelineSettings pipeline;
  InterfaceSettings interface;
  InputSettings inputs;
  std::vector<std::string> explained;  // Rules, or passes that consist of rules.
};

// Rules are matched after the clean-up passes, as in the main job. The report's `optimized` figures and rule
// counts are those that the whole pipeline would give. Writes nothing.
Report Analyze(const AnalyzeSettings& settings);

}  // namespace graphweld
