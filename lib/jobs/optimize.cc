#include "jobs/optimize.h"

#include <filesystem>
#include <optional>
#include <utility>

#include "formats/dot.h"
#include "formats/model_file.h"
#include "jobs/job_files.h"
#include "jobs/measure.h"
#include "ops/flow/loop_limits.h"
#include "report/html/page.h"
#include "report/rewrites.h"
#include "report/roofline.h"
#include "support/error.h"
#include "support/files.h"
#include "verify/blame.h"
#include "verify/resizing/rows.h"

namespace graphweld {
namespace {

// The figures of a graph at the test shapes, and its estimated time.
std::optional<double> Cost(const Model& model, const NamedShapes& shapes,
                           std::optional<double> (*estimate)(const Model&),
                           std::optional<GraphFigures>& figures) {
  figures = CountFigures(model);
  std::optional<double> seconds;
  AtShapes(model, shapes, [&](const Model& shaped) {
    AddCosts(shaped, *figures);
    seconds = estimate(shaped);
  });
  return seconds;
}

// A rewrite may avoid an overflow. Relaxed ones may also approximate, and avoid a NaN, as the spelling of a
// lowered Attention does.
void AllowFor(const Pipeline& pipeline, const Model& model, Tolerance& tolerance) {
  tolerance.ignores_infinities = true;
  tolerance.approximate = tolerance.ignores_nans = pipeline.limits.exactness == Exactness::kRelaxed;
  tolerance.spelt_out =
      pipeline.standard_operators || (pipeline.opset != 0 && pipeline.opset < model.OpsetOf());
  tolerance.ignores_nans |= tolerance.spelt_out;
}

std::string RefusalFor(const Report& report, bool strict) {
  const Verification& verification = report.verification;
  if (verification.status == VerificationStatus::kFailed) {
    return "the result is not the same, and no rewrite can be blamed: " + verification.reason;
  }
  if (strict && !report.failures.empty()) return "--strict: a rewrite is at fault";
  if (strict && verification.status == VerificationStatus::kUnverified) {
    return "--strict: not verified: " + verification.reason;
  }
  return "";
}

void ChooseWeightsFile(const OptimizeSettings& settings, const Pipeline& pipeline, Model& model,
                       std::vector<std::string>& notes) {
  constexpr int64_t kMaxFileBytes = int64_t{2} << 30;  // Protobuf's limit.
  if (!settings.external_data_threshold && !pipeline.no_external_data) return;
  const int64_t bytes = WeightBytes(model);
  model.external_data = bytes > settings.external_data_threshold.value_or(kMaxFileBytes);
  if (bytes > kMaxFileBytes)
    notes.emplace_back("one ONNX file holds at most 2 GiB, so the weights have their own");
}

// Returns where the report of a finished job goes. There is no place beside a pipe or a device.
std::string ReserveDestinations(const OptimizeSettings& settings, FileTransaction& files) {
  const bool is_stream =
      files.Reserve(settings.output, IsDotFile(settings.output) ? "" : settings.input).is_stream;
  const std::string& named = settings.report.report_file;
  std::string report_file = named.empty() && !is_stream ? ReportPathFor(settings.output) : named;
  ReserveReport(files, report_file);
  ReserveReport(files, settings.html_file);
  return report_file;
}

}  // namespace

std::string ReportPathFor(const std::string& output) {
  return std::filesystem::path(output).replace_extension(".stats.json").string();
}

OptimizeOutcome Optimize(const OptimizeSettings& settings, FileTransaction& files) {
  const LoopBudget loop_budget;
  Progress progress(settings.on_progress);
  const auto show = [&](const std::string& activity) { progress.Show(activity); };
  Pipeline pipeline = MakePipeline(settings.pipeline);
  const PrecisionSettings lowering = CompletePrecision(settings.precision, settings.pipeline.config_file);
  show("loading");
  int64_t stored_bytes = 0;
  const InterfaceSettings interface = InterfaceFor(settings.interface, pipeline);
  std::optional<Model> unresized;
  Model original = LoadWithInterface(settings.input, interface, &stored_bytes, &unresized);
  VerifyOptions options = MakeVerifyOptions(original, settings.inputs, settings.machine, settings.check);
  DropContradictedNames(original, options.request);
  AllowFor(pipeline, original, options.trial.tolerance);
  options.on_progress = [&](int done, int total) { progress.Show("verifying", done, total); };
  const std::string report_file = ReserveDestinations(settings, files);

  Report report{.command = "optimize", .original_graph = settings.input};
  report.level = settings.pipeline.level.value_or(kDefaultLevel);
  report.test_shapes = ChooseShapes(original, options.request);
  const std::optional<double> before = Cost(original, report.test_shapes, EstimateSeconds, report.original);
  report.original->file_bytes = stored_bytes;
  if (!pipeline.steps.empty()) NoteDefaults(original, report.notes);
  if (unresized && !settings.no_verify)
    NamingFile(settings.input, [&] { VerifyNewSizes(*unresized, original, options, report.notes); });
  unresized.reset();
  const std::optional<PrecisionOptions> precision =
      PreparePrecision(lowering, original, pipeline, report.notes);

  CheckedRewrite rewritten;
  if (settings.no_verify) {
    rewritten.model =
        settings.no_bench && settings.html_file.empty() ? std::exchange(original, Model()) : original.Clone();
    rewritten.result = RunPipeline(rewritten.model, pipeline, show);
  } else {
    rewritten = RewriteAndVerify(original, pipeline, options, show);
  }
  report.verification = std::move(rewritten.verification);
  report.failures = std::move(rewritten.left_out);
  AddRewrites(rewritten.model, rewritten.result, report);
  std::string refusal = RefusalFor(report, settings.strict);
  if (precision && refusal.empty()) {
    refusal = ApplyPrecision(*precision, options, progress, rewritten.model, report);
    if (refusal.empty()) refusal = RefusalFor(report, settings.strict);
  }
  const std::optional<double> after =
      Cost(rewritten.model, report.test_shapes, EstimateFusedSeconds, report.optimized);
  if (before && after > 0 && !precision) report.estimated_speedup = *before / *after;

  if (!refusal.empty()) {
    progress.Clear();
    StageReport(files, settings.report.report_file, ReportJson(report));
    return {std::move(report), StrCat(settings.input, ": ", refusal, "\nNo model was written.")};
  }
  if (!settings.no_bench) {
    if (settings.before_timing) settings.before_timing();
    MeasureVariants(original, rewritten.model, options, settings.runs, progress, report);
    if (!settings.html_file.empty()) report.peaks = MeasurePeaks(options.trial.plan.target);
  }
  progress.Clear();
  report.optimized_graph = settings.output;
  Rename(rewritten.model, interface.new_names);
  ChooseWeightsFile(settings, pipeline, rewritten.model, report.notes);
  report.optimized->file_bytes =
      StageModel(files, rewritten.model, settings.output, {settings.external_data, settings.input});
  StageReport(files, report_file, ReportJson(report));
  if (!settings.html_file.empty()) StageReport(files, settings.html_file, HtmlPage(report, original));
  return {std::move(report)};
}

}  // namespace graphweld
