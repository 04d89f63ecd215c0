#include <memory>

#include "commands.h"
#include "execution_options.h"
#include "jobs/bench.h"
#include "jobs/job_files.h"
#include "report/profile_text.h"
#include "report/terminal.h"
#include "report/trace.h"

namespace graphweld {
namespace {

struct Settings : BenchSettings {
  OutputSettings output;
  std::string trace_file;
  int step_count = 12;
};

int Run(Settings& settings) {
  settings.on_progress = ProgressLine(settings.output.quiet);
  const Report report = InTransaction([&](FileTransaction& files) {
    ReserveReport(files, settings.output.report_file);
    ReserveReport(files, settings.trace_file);
    Report timed = Bench(settings);
    StageReport(files, settings.output.report_file, ReportJson(timed));
    if (!settings.trace_file.empty()) StageReport(files, settings.trace_file, TraceJson(timed.kernels));
    return timed;
  });
  if (settings.output.prints() && !TakesStandardOutput(settings.trace_file))
    Print(ProfileText(report, settings.step_count));
  return kExitDone;
}

Action Define(Flags& flags) {
  const auto settings = std::make_shared<Settings>();
  flags.Positional("MODEL", settings->models, "The model to time, or two to time in turns").required = true;
  AddExecutionFlags(flags, settings->execution);
  AddRunsFlag(flags, settings->runs);
  AddInputFlags(flags, settings->inputs);
  AddOutputFlags(flags, settings->output);
  flags.Integer("--steps", settings->step_count, 0, 10'000'000,
                "How many of the slowest steps and kernels to list (default 12)");
  flags.Text("--trace", "FILE", settings->trace_file, "Write the steps for chrome://tracing or Perfetto");
  return [settings] { return Run(*settings); };
}

}  // namespace

Command BenchCommand() {
  return {"bench", "Time a model and its kernels, or two models in turns",
          "graphweld bench model.onnx --runs 100\n"
          "graphweld bench model.onnx --test-shape image:8,3,224,224 --threads 1 --trace trace.json\n"
          "graphweld bench before.onnx after.onnx",
          Define};
}

}  // namespace graphweld
