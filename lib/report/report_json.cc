
#include "report/document.h"
#include "report/report.h"
#include "report/version.h"
#include "support/text.h"

namespace graphweld {
namespace {

// The keys must differ. An ordered object would search all earlier keys for each new one.
void Append(Document& object, const std::string& key, Document value) {
  object.get_ref<Document::object_t&>().emplace_back(key, std::move(value));
}

Document IntervalOf(const Measurement& figure) {
  return figure.low && figure.high ? Document::array({*figure.low, *figure.high}) : Document();
}

void AddMeasurement(Document& json, const std::string& key, const std::optional<Measurement>& figure) {
  json[key] = figure ? Document(figure->value) : Document();
  json[key + "_interval"] = figure ? IntervalOf(*figure) : Document();
}

Document ProfileJson(const PerformanceProfile& profile) {
  Document json;
  AddMeasurement(json, "median_ms", profile.median_ms);
  json.update({{"min_ms", profile.min_ms},
               {"p95_ms", profile.p95_ms},
               {"runs", profile.runs},
               {"threads", profile.threads},
               {"gflops", OrNull(profile.gflops)},
               {"shapes", profile.shapes},
               {"hardware", {{"cpu", profile.hardware.cpu}, {"cores", profile.hardware.cores}}}});
  return json;
}

Document VariantJson(const Variant& variant) {
  Document features = Document::array();
  for (std::string_view feature : kernels::TargetFeatures(variant.target)) features.push_back(feature);
  return {{"variant_id", variant.id},
          {"optimization_level", variant.level},
          {"target", kernels::TargetName(variant.target)},
          {"target_features", features},
          {"compiled_at", variant.compiled_at},
          {"compilation_successful", variant.error.empty()},
          {"error", OrNull(variant.error)},
          {"performance_profile", variant.profile ? ProfileJson(*variant.profile) : Document()}};
}

Document CompilationJson(const Compilation& plan) {
  return {{"compilation_time_ms", OrNull(plan.time_ms)},
          {"original_nodes", OrNull(plan.original_nodes)},
          {"optimized_nodes", OrNull(plan.optimized_nodes)},
          {"fusions_applied", OrNull(plan.fusions_applied)},
          {"dead_nodes_eliminated", OrNull(plan.dead_nodes_eliminated)},
          {"estimated_memory_bytes", OrNull(plan.memory_bytes)},
          {"arena_bytes", OrNull(plan.arena_bytes)},
          {"live_bytes", OrNull(plan.live_bytes)},
          {"execution_steps", OrNull(plan.steps)}};
}

Document CoverageJson(const Verification& verification) {
  if (verification.status == VerificationStatus::kSkipped) return {};
  const Coverage& coverage = verification.coverage;
  const auto unvaried = [](const UnvariedOutput& output) -> Document {
    return {{"name", output.name}, {"always", output.always}};
  };
  return {{"input_sets_run", verification.input_sets.size()},
          {"input_sets_refused", coverage.input_sets_refused},
          {"rewrites_checked", coverage.rewrites_checked},
          {"rewrites_unchecked", coverage.rewrites_unchecked},
          {"unvaried_outputs", ArrayOf(coverage.unvaried_outputs, unvaried)},
          {"untaken_branches", coverage.untaken_branches}};
}

Document VerificationJson(const Verification& verification) {
  const std::optional<Mismatch>& first = verification.first_difference;
  const auto input_set = [](const InputSetRecord& set) -> Document {
    return {{"description", set.description}, {"shapes", set.shapes}};
  };
  return {{"status", NameOf(verification.status)},
          {"reason", OrNull(verification.reason)},
          {"method", OrNull(verification.method)},
          {"input_sets", ArrayOf(verification.input_sets, input_set)},
          {"max_absolute_error", OrNull(verification.max_absolute_error)},
          {"max_relative_error", OrNull(verification.max_relative_error)},
          {"first_difference",
           first ? Document{{"tensor", first->tensor}, {"detail", first->detail}} : Document()},
          {"coverage", CoverageJson(verification)},
          {"notes", verification.notes}};
}

Document PrecisionJson(const PrecisionReport& report) {
  const PrecisionOptions& options = report.options;
  const auto skipped = [](const SkippedSample& sample) -> Document {
    return {{"name", sample.name}, {"cause", sample.cause}};
  };
  const auto layer = [](const LayerReport& entry) -> Document {
    return {{"name", entry.name},
            {"operator", entry.op},
            {"weights", entry.weights},
            {"precision", NameOf(entry.precision)},
            {"reason", OrNull(entry.reason)},
            {"error", OrNull(entry.error)},
            {"bound", OrNull(entry.bound)},
            {"cost", OrNull(entry.cost)}};
  };
  const auto output = [](const OutputError& entry) -> Document {
    return {{"name", entry.name},
            {"relative_error", OrNull(entry.relative_error)},
            {"worst_relative_error", OrNull(entry.worst_relative_error)},
            {"cosine", OrNull(entry.cosine)},
            {"top_agreement", OrNull(entry.top_agreement)}};
  };
  return {{"requested", NameOf(options.precision)},
          {"max_error", OrNull(options.max_error)},
          {"keep_precision", options.kept},
          {"full_range", options.full_range},
          {"block_size", options.block_size},
          {"samples",
           {{"source", report.generated_samples ? "generated" : "calibration data"},
            {"fitted", report.fitted_samples},
            {"held_out", report.held_out_samples},
            {"skipped", ArrayOf(report.skipped_samples, skipped)}}},
          {"outputs", ArrayOf(report.outputs, output)},
          {"layers", ArrayOf(report.layers, layer)}};
}

void AddFigures(Document& json, const Report& report) {
  const auto add = [&](const char* name, auto field) {
    json[StrCat("original_", name)] = report.original ? field(*report.original) : Document();
    json[StrCat("optimized_", name)] = report.optimized ? field(*report.optimized) : Document();
  };
  const GraphFigures before = report.original.value_or(GraphFigures());
  const GraphFigures after = report.optimized.value_or(GraphFigures());
  add("operations", [](const GraphFigures& graph) { return Document(graph.operations); });
  json["fused_operations"] = OrNull(report.fused_operations);
  add("flops", [](const GraphFigures& graph) { return OrNull(graph.flops); });
  json["compute_improvement"] = OrNull(ShareSaved(before.flops, after.flops));
  add("peak_activation_bytes", [](const GraphFigures& graph) { return OrNull(graph.peak_activation_bytes); });
  json["memory_improvement"] = OrNull(ShareSaved(before.peak_activation_bytes, after.peak_activation_bytes));
  add("bytes_moved", [](const GraphFigures& graph) { return OrNull(graph.bytes_moved); });
  add("weight_bytes", [](const GraphFigures& graph) { return Document(graph.weight_bytes); });
  add("file_bytes", [](const GraphFigures& graph) { return OrNull(graph.file_bytes); });
  add("opset", [](const GraphFigures& graph) { return graph.opset ? Document(graph.opset) : Document(); });
  add("operators", [](const GraphFigures& graph) { return Document(graph.operators); });
}

void AddPasses(Document& json, const Report& report) {
  json["optimization_time_ms"] = OrNull(report.optimization_time_ms);
  json["applied_passes"] = Document::array();
  for (const PassStatistics& pass : report.passes) {
    if (pass.rewrites > 0) json["applied_passes"].push_back(pass.name);
  }
  json["passes"] = ArrayOf(report.passes, [](const PassStatistics& pass) -> Document {
    return {{"name", pass.name},
            {"rewrites", pass.rewrites},
            {"nodes_removed", pass.nodes_removed},
            {"time_ms", pass.time_ms}};
  });
  json["fusion_patterns"] = Document::array();
  for (const auto& [name, count] : report.rule_counts) json["fusion_patterns"].push_back(name);
  json["fusion_pattern_counts"] = report.rule_counts;
  Document fused = Document::object();
  for (const FusedNode& node : report.fused_nodes) Append(fused, node.name, node.origins);
  json["fused_ops"] = std::move(fused);
  json["assumptions"] = report.assumptions;
}

Document ReferenceStepsJson(const ReferenceSteps& reference) {
  const auto entry = [](const KernelProfile& step) -> Document {
    return {{"name", step.name},
            {"operator", step.kernel.substr(kReferencePrefix.size())},
            {"time_ms", step.time_ms}};
  };
  return {{"time_share", reference.time_share}, {"steps", ArrayOf(reference.steps, entry)}};
}

void AddKernels(Document& json, const Report& report) {
  json["compilation"] = CompilationJson(report.compilation);
  json["kernels"] = ArrayOf(report.kernels, [](const KernelProfile& step) -> Document {
    return {{"name", step.name},
            {"kernel", step.kernel},
            {"time_ms", step.time_ms},
            {"flops", OrNull(step.flops)},
            {"bytes", OrNull(step.bytes)}};
  });
  json["reference_steps"] =
      report.kernels.empty() ? Document() : ReferenceStepsJson(ReferenceStepsAmong(report.kernels));
  const std::optional<MachinePeaks>& peaks = report.peaks;
  json["machine_peaks"] = peaks ? Document{{"gflops", peaks->gflops},
                                           {"integer_gops", peaks->integer_gops},
                                           {"gigabytes_per_second", peaks->gigabytes_per_second}}
                                : Document();
  const auto improvement = [](const KernelImprovement& kernel) -> Document {
    return {{"kernel_name", kernel.kernel_name},
            {"old_performance", kernel.old_ms},
            {"new_performance", kernel.new_ms},
            {"improvement_factor", kernel.new_ms > 0 ? Document(kernel.factor()) : Document()}};
  };
  json["kernels_optimized"] = report.improvements ? Document(report.improvements->size()) : Document();
  json["performance_improvements"] =
      report.improvements ? ArrayOf(*report.improvements, improvement) : Document();
}

void AddAnalysis(Document& json, const Report& report) {
  json["opportunities"] = ArrayOf(report.opportunities, [](const OpportunityEntry& entry) -> Document {
    return {{"pattern_name", entry.pattern},
            {"nodes", entry.nodes},
            {"estimated_speedup", OrNull(entry.estimated_speedup)}};
  });
  json["refusals"] = ArrayOf(report.refusals, [](const RefusalEntry& entry) -> Document {
    return {{"pattern_name", entry.pattern}, {"nodes", entry.nodes}, {"reason", entry.reason}};
  });
}

}  // namespace

std::string ReportJson(const Report& report) {
  Document json = {{"schema_version", kReportVersion},
                   {"graphweld_version", ProgramVersion()},
                   {"command", report.command},
                   {"original_graph", report.original_graph},
                   {"optimized_graph", OrNull(report.optimized_graph)},
                   {"optimization_level", OrNull(report.level)},
                   {"test_shapes", report.test_shapes}};
  AddFigures(json, report);
  json["estimated_speedup"] = OrNull(report.estimated_speedup);
  AddMeasurement(json, "measured_speedup", report.measured_speedup);
  AddMeasurement(json, "portable_speedup", report.portable_speedup);
  json["verification"] = VerificationJson(report.verification);
  json["failed_optimizations"] = ArrayOf(report.failures, [](const FailedOptimization& failure) -> Document {
    return {{"name", failure.name}, {"nodes", failure.nodes}, {"error", failure.error}};
  });
  json["precision"] = report.precision ? PrecisionJson(*report.precision) : Document();
  json["notes"] = report.notes;
  json["variants"] = ArrayOf(report.variants, VariantJson);
  AddPasses(json, report);
  AddKernels(json, report);
  if (report.command == "analyze") AddAnalysis(json, report);
  return Dump(json);
}

}  // namespace graphweld
