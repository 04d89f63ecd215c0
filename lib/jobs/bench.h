// `bench`: times the plan that `run` executes, or those of two models in turns.
#pragma once

#include <string>
#include <vector>

#include "jobs/execution.h"
#include "report/report.h"

namespace graphweld {

struct BenchSettings {
  std::vector<std::string> models;  // One, or two with the same inputs.
  ExecutionSettings execution;
  InputSettings inputs;
  int runs = 0;
  ProgressListener on_progress;
};

// The report has a variant for each model. Its kernels and compilation are those of the first, and its
// measured speed-up is that of the second over the first.
Report Bench(const BenchSettings& settings);

}  // namespace graphweld
