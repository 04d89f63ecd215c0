// The main job: load, optimize, verify, time, and write the model and its report.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "jobs/precision.h"
#include "jobs/settings.h"
#include "report/report.h"
#include "support/file_transaction.h"

namespace graphweld {

struct OptimizeSettings {
  std::string input, output;
  PipelineSettings pipeline;
  InterfaceSettings interface;
  PrecisionSettings precision;
  InputSettings inputs;
  MachineSettings machine;
  CheckSettings check;
  OutputSettings report;  // Without a file, the report goes beside the output.
  bool no_verify = false, no_bench = false, strict = false, external_data = false;
  // The weights go into a data file if they are larger, and otherwise not, however the model came.
  std::optional<int64_t> external_data_threshold;
  int runs = 0;
  std::string html_file;
  // Called once, when only timing and writing are left. A batch waits here until nothing else runs.
  std::function<void()> before_timing;
  ProgressListener on_progress;
};

struct OptimizeOutcome {
  Report report;
  // Why no model was written: a failed check, or what `strict` does not allow. Empty when one was.
  std::string refusal;
};

// Stages the model, the report and the page. Throws the Error of whatever could
// not be read or written.
OptimizeOutcome Optimize(const OptimizeSettings& settings, FileTransaction& files);

std::string ReportPathFor(const std::string& output);  // "out.stats.json" for "out.onnx".

}  // namespace graphweld
