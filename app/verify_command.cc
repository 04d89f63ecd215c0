#include <memory>

#include "commands.h"
#include "jobs/job_files.h"
#include "jobs/verify.h"
#include "options.h"
#include "report/summary.h"
#include "report/terminal.h"

namespace graphweld {
namespace {

struct Settings : VerifySettings {
  OutputSettings output;
};

int Run(Settings& settings) {
  settings.on_progress = ProgressLine(settings.output.quiet);
  const Report report = WithReport(settings.output.report_file, [&] { return VerifyFiles(settings); });
  const Verification& found = report.verification;
  if (settings.output.prints()) Print(VerificationText(found));
  if (found.status == VerificationStatus::kPassed) return kExitDone;
  PrintNote((found.status == VerificationStatus::kFailed ? "the models differ: " : "not verified: ") +
            found.reason);
  return kExitCheckFailed;
}

Action Define(Flags& flags) {
  const auto settings = std::make_shared<Settings>();
  flags.Positional("A", settings->expected, "The model that is taken to be right");
  flags.Positional("B", settings->actual, "The model to check");
  AddCheckFlags(flags, settings->check);
  AddInputFlags(flags, settings->inputs);
  AddMachineFlags(flags, settings->machine);
  AddOutputFlags(flags, settings->output);
  return [settings] { return Run(*settings); };
}

}  // namespace

Command VerifyCommand() {
  return {"verify", "Check that two models agree, and name the first tensor that differs",
          "graphweld verify model.onnx simplified.onnx\n"
          "graphweld verify model.onnx half.onnx --rtol 0.01 --input-data inputs/",
          Define};
}

}  // namespace graphweld
