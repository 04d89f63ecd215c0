#include "jobs/optimize.h"

#include <filesystem>
#include <optional>
#include <utility>

#include "formats/model_file.h"
#include "report/rewrites.h"
#include "report/roofline.h"
#include "report/terminal.h"
#include "support/error.h"
#include "support/files.h"

namespace graphweld {
namespace {

struct Costed {
  GraphFigures figures;
  std::optional<double> seconds;
};

Costed Cost(const Model& model, const NamedShapes& shapes, std::optional<double> (*estimate)(const Model&)) {
  Costed costed{CountFigures(model)};
  const Model shaped = ForCosting(model, shapes);
  AddCosts(shaped, costed.figures);
  costed.seconds = estimate(shaped);
  return costed;
}

}  // namespace

std::string ReportPathFor(const std::string& output) {
  return std::filesystem::path(output).replace_extension(".stats.json").string();
}

OptimizeOutcome Optimize(const OptimizeSettings& settings) {
  Progress progress(settings.report.quiet);
  const Pipeline pipeline = MakePipeline(settings.pipeline);
  progress.Show("loading");
  Model model = LoadWithInterface(settings.input, settings.interface);
  const InputRequest request = MakeInputRequest(model, settings.inputs);
  Report report{.command = "optimize", .original_graph = settings.input, .optimized_graph = settings.output};
  report.level = settings.pipeline.level.value_or(kDefaultLevel);
  report.test_shapes = ChooseShapes(model, request);
  const Costed before = Cost(model, report.test_shapes, EstimateSeconds);
  report.original = before.figures;
  report.original->file_bytes = StoredSize(settings.input);
  const PipelineResult result =
      RunPipeline(model, pipeline, [&](const std::string& pass) { progress.Show(pass); });
  AddRewrites(model, result, report);
  const Costed after = Cost(model, report.test_shapes, EstimateFusedSeconds);
  report.optimized = after.figures;
  if (before.seconds && after.seconds > 0) report.estimated_speedup = *before.seconds / *after.seconds;
  progress.Show("writing");
  report.optimized->file_bytes = SaveModel(model, settings.output, {settings.external_data, settings.input});
  OutputSettings output = settings.report;
  if (output.report_file.empty()) output.report_file = ReportPathFor(settings.output);
  progress.Clear();
  DeliverReport(output, ReportJson(report));
  return {std::move(report)};
}

}  // namespace graphweld
