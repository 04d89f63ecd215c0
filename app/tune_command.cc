#include <memory>

#include "commands.h"
#include "jobs/job_files.h"
#include "jobs/tune.h"
#include "options.h"
#include "report/summary.h"
#include "report/terminal.h"
#include "support/text.h"

namespace graphweld {
namespace {

struct Settings : TuneSettings {
  OutputSettings output;
};

std::string ResultText(const TuneResult& result) {
  const Report& report = result.report;
  Table table({"Variant", ">Median", "Speed over the first", ""});
  for (size_t i = 0; i < report.variants.size(); ++i) {
    const Variant& variant = report.variants[i];
    if (variant.profile) {
      table.AddRow({variant.id, MillisecondsText(variant.profile->median_ms.value),
                    SpeedupText(result.speedups[i].value()), variant.id == result.winner ? "winner" : ""});
    } else {
      table.AddRow({variant.id, "-", "-", Printable(variant.error)});
    }
  }
  return StrCat(table.Text(), "\nKernels tuned: ", report.improvements.value().size(), "\nWrote ",
                Printable(result.tuning_file), "; give it to run and bench with --tuning.\n");
}

int Run(Settings& settings) {
  settings.on_progress = ProgressLine(settings.output.quiet);
  const TuneResult result = InTransaction([&](FileTransaction& files) {
    ReserveReport(files, settings.output.report_file);
    TuneResult tuned = Tune(settings, files);
    StageReport(files, settings.output.report_file, ReportJson(tuned.report));
    return tuned;
  });
  if (result.winner.empty()) {
    const Variant& standard = result.report.variants.front();
    PrintError(StrCat(settings.model, ": variant ", standard.id, ": ", standard.error,
                      "\nNo tuning file was written."));
    return kExitCheckFailed;
  }
  for (const std::string& note : result.report.notes) PrintNote(note);
  if (settings.output.prints() && !IsStandardOutput(result.tuning_file)) Print(ResultText(result));
  return kExitDone;
}

Action Define(Flags& flags) {
  const auto settings = std::make_shared<Settings>();
  flags.Positional("MODEL", settings->model, "The model to tune");
  flags.Text("-o,--tuning", "FILE", settings->execution.tuning_file,
             "The tuning file to write or extend (default: MODEL_STEM.tuning.json)");
  flags.Number("--rtol", settings->rtol,
               "How far variants may differ, as a share of an output's largest magnitude");
  flags.Number("--atol", settings->atol, "The absolute difference allowed on top of that");
  AddMachineFlags(flags, settings->execution.machine);
  AddLevelFlag(flags, settings->execution.level);
  AddRunsFlag(flags, settings->runs);
  AddInputFlags(flags, settings->inputs);
  AddOutputFlags(flags, settings->output);
  return [settings] { return Run(*settings); };
}

}  // namespace

Command TuneCommand() {
  return {"tune", "Find the fastest level, target, threads and kernels for a model on this machine",
          "graphweld tune model.onnx\n"
          "graphweld tune model.onnx --threads 1 --test-shape ids:1,512 -o server.tuning.json\n"
          "graphweld bench model.onnx --tuning model.tuning.json",
          Define};
}

}  // namespace graphweld
