#include "optimize_command.h"

#include <filesystem>
#include <memory>

#include "commands.h"
#include "familiar_options.h"
#include "jobs/job_files.h"
#include "options.h"
#include "precision_options.h"
#include "report/summary.h"
#include "report/terminal.h"
#include "support/error.h"

namespace graphweld {
namespace {

struct Arguments {
  OptimizeSettings job;
  std::string second_path;
  std::string check_count;  // onnxsim's third argument.
  bool force = false;
};

// The second of two paths may be a model that a wildcard put there, so it is not replaced unasked.
void ResolveOutput(Arguments& arguments) {
  std::string& output = arguments.job.output;
  const std::string& second = arguments.second_path;
  if (second.empty()) {
    if (output.empty()) Fail(ErrorKind::kUsage, "no output given\nUsage: graphweld IN -o OUT");
    return;
  }
  const std::string& count = arguments.check_count;
  if (!output.empty() || count.find_first_not_of("0123456789") != count.npos) {
    Fail(ErrorKind::kUsage, "unexpected argument '", output.empty() ? count : second,
         "'\nFor several models, see 'graphweld batch --help'.");
  }
  std::error_code ignored;
  if (!arguments.force && std::filesystem::exists(std::filesystem::symlink_status(second, ignored))) {
    Fail(ErrorKind::kUsage, second, " exists already\nTo replace it, add --force or name it with -o.");
  }
  output = second;
  arguments.job.no_verify |= count == "0";
}

int Run(Arguments& arguments) {
  ResolveOutput(arguments);
  arguments.job.on_progress = ProgressLine(arguments.job.report.quiet);
  const OptimizeSettings& settings = arguments.job;
  const auto [report, refusal] =
      InTransaction([&](FileTransaction& files) { return Optimize(settings, files); });
  for (const FailedOptimization& failure : report.failures) PrintNote("left out " + FailureText(failure));
  if (!refusal.empty()) {
    PrintError(refusal);
    return kExitCheckFailed;
  }
  if (settings.report.prints() && !IsStandardOutput(settings.output) &&
      !TakesStandardOutput(settings.html_file)) {
    Print(StrCat(SummaryText(report), "Wrote:     ", Printable(settings.output), "\n"));
  }
  if (report.verification.status == VerificationStatus::kUnverified) {
    PrintNote("not verified: " + report.verification.reason);
  }
  for (const std::string& note : report.notes) PrintNote(note);
  return kExitDone;
}

}  // namespace

Action DefineOptimize(Flags& flags, std::shared_ptr<const SampleSource> samples) {
  const auto arguments = std::make_shared<Arguments>();
  OptimizeSettings& job = arguments->job;
  job.precision.samples = std::move(samples);
  flags.Positional("IN", job.input, "The model: .onnx, .onnxtxt or .json");
  flags.Positional("OUT", arguments->second_path, "As -o, but an existing file needs --force").required =
      false;
  flags.Positional("CHECKS", arguments->check_count, "").required = false;
  flags.Text("-o,--output", "OUT", job.output, "Where the result goes; its extension picks the format");
  flags.Switch("--force", arguments->force, "Replace an existing OUT");
  AddOptimizeFlags(flags, job);
  AddOutputFlags(flags, job.report);
  flags.Text("--html", "FILE", job.html_file, "Write the report as one self-contained page");
  return [arguments] { return Run(*arguments); };
}

void AddOptimizeFlags(Flags& flags, OptimizeSettings& settings) {
  flags.Switch("--external-data,--save-as-external-data", settings.external_data,
               "Put the weights in a file beside the model");
  flags.Custom("--no-external-data", "", Flag::Arity::kNone, "Write one file, where the model fits in 2 GiB",
               [&settings](const std::string&) { settings.external_data_threshold = INT64_MAX; });
  AddPipelineFlags(flags, settings.pipeline);
  AddInterfaceFlags(flags, settings.interface);
  AddRenameFlag(flags, settings.interface.new_names);
  AddPrecisionFlags(flags, settings.precision);
  AddCheckFlags(flags, settings.check);
  flags.Switch("--no-verify", settings.no_verify, "Do not compare the result with the original");
  flags.Custom("--model-check", "", Flag::Arity::kNone, "Compare them (the default)",
               [&settings](const std::string&) { settings.no_verify = false; });
  flags.Switch("--strict", settings.strict, "Exit 1 rather than leave a rewrite out or a result unverified");
  AddInputFlags(flags, settings.inputs);
  AddMachineFlags(flags, settings.machine);
  AddRunsFlag(flags, settings.runs);
  flags.Switch("--no-bench", settings.no_bench, "Do not time the models");
  AddFamiliarJobFlags(flags, settings);
}

Command OptimizeCommand() {
  return {"optimize", "Optimize a model, verify and time the result, and write it with a report",
          "graphweld model.onnx -o small.onnx\n"
          "graphweld model.onnx -o small.onnx --opset 23 --dim batch=1\n"
          "graphweld model.onnx -o small.onnx --precision int8 --calibration-data samples/\n"
          "graphweld model.onnx -o small.onnx --input-data samples/ --strict\n"
          "graphweld model.onnx -o small.onnx --no-verify --no-bench",
          [](Flags& flags) { return DefineOptimize(flags, nullptr); }};
}

}  // namespace graphweld
