#include "jobs/verify.h"

#include "formats/model_file.h"
#include "ops/flow/loop_limits.h"

namespace graphweld {

Report VerifyFiles(const VerifySettings& settings) {
  const LoopBudget loop_budget;
  Progress progress(settings.on_progress);
  progress.Show("loading");
  const Model expected = LoadModel(settings.expected), actual = LoadModel(settings.actual);
  VerifyOptions options = MakeVerifyOptions(expected, settings.inputs, settings.machine, settings.check);
  options.compares_tensors = true;
  options.on_progress = [&](int done, int total) { progress.Show("verifying", done, total); };
  Report report{.command = "verify", .original_graph = settings.expected, .optimized_graph = settings.actual};
  report.original = CountFigures(expected);
  report.optimized = CountFigures(actual);
  report.verification = Verify(expected, actual, options);
  return report;
}

}  // namespace graphweld
