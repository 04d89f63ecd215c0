#include "jobs/optimize.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <utility>

#include "formats/model_file.h"
#include "jobs/measure.h"
#include "ops/flow/loop_limits.h"
#include "report/html/page.h"
#include "report/rewrites.h"
#include "report/roofline.h"
#include "report/terminal.h"
#include "support/error.h"
#include "support/files.h"
#include "verify/blame.h"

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

// A rewrite may avoid an overflow. Relaxed ones may also approximate, and avoid a NaN.
void AllowFor(const Pipeline& pipeline, Tolerance& tolerance) {
  tolerance.ignores_infinities = true;
  tolerance.approximate = tolerance.ignores_nans = pipeline.limits.exactness == Exactness::kRelaxed;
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

void Write(const Model& original, const Model& model, const OptimizeSettings& settings, Report& report) {
  OutputSettings output = settings.report;
  if (output.report_file.empty()) output.report_file = ReportPathFor(settings.output);
  report.optimized_graph = settings.output;
  report.optimized->file_bytes = SaveModel(model, settings.output, {settings.external_data, settings.input});
  DeliverReport(output, ReportJson(report));
  if (!settings.html_file.empty()) WriteFile(settings.html_file, HtmlPage(report, original));
}

// Finds out before the long work, and before any file is replaced, what cannot be written or must not be.
void CheckDestinations(const OptimizeSettings& settings) {
  const std::string& report = settings.report.report_file;
  std::vector<std::filesystem::path> taken;
  for (const std::string& path : {settings.output, report == "-" ? "" : report, settings.html_file}) {
    if (path.empty()) continue;
    std::error_code ignored;
    const std::filesystem::path real = std::filesystem::weakly_canonical(path, ignored);
    if (std::filesystem::is_other(real, ignored)) continue;  // A pipe or a device.
    if (std::ranges::count(taken, real) > 0)
      Fail(ErrorKind::kUsage, path, " is named for two different files");
    if (taken.empty()) taken.push_back(std::filesystem::weakly_canonical(settings.input, ignored));
    taken.push_back(real);
    const AtomicFile probe(path);
  }
}

}  // namespace

std::string ReportPathFor(const std::string& output) {
  return std::filesystem::path(output).replace_extension(".stats.json").string();
}

OptimizeOutcome Optimize(const OptimizeSettings& settings) {
  const LoopBudget loop_budget;
  Progress progress(settings.report.quiet);
  const auto show = [&](const std::string& activity) { progress.Show(activity); };
  const Pipeline pipeline = MakePipeline(settings.pipeline);
  show("loading");
  Model original = LoadWithInterface(settings.input, settings.interface);
  VerifyOptions options = MakeVerifyOptions(original, settings.inputs, settings.machine, settings.check);
  AllowFor(pipeline, options.trial.tolerance);
  options.on_progress = [&](int done, int total) { progress.Show("verifying", done, total); };
  CheckDestinations(settings);

  Report report{.command = "optimize", .original_graph = settings.input};
  report.level = settings.pipeline.level.value_or(kDefaultLevel);
  report.test_shapes = ChooseShapes(original, options.request);
  const std::optional<double> before = Cost(original, report.test_shapes, EstimateSeconds, report.original);
  report.original->file_bytes = StoredSize(settings.input);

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
  const std::optional<double> after =
      Cost(rewritten.model, report.test_shapes, EstimateFusedSeconds, report.optimized);
  if (before && after > 0) report.estimated_speedup = *before / *after;

  if (const std::string refusal = RefusalFor(report, settings.strict); !refusal.empty()) {
    progress.Clear();
    DeliverReport(settings.report, ReportJson(report));
    return {std::move(report), StrCat(settings.input, ": ", refusal, "\nNo model was written.")};
  }
  if (!settings.no_bench) {
    if (settings.before_timing) settings.before_timing();
    MeasureVariants(original, rewritten.model, options, settings.runs, progress, report);
    if (!settings.html_file.empty()) report.peaks = MeasurePeaks(options.trial.plan.target);
  }
  progress.Clear();
  Write(original, rewritten.model, settings, report);
  return {std::move(report)};
}

}  // namespace graphweld
