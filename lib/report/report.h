// The stats report, as schemas/report.schema.json defines it. The main job, bench, tune and analyze each fill
// the parts that they find out. A figure that is unknown or was not taken stays empty, and is written as
// null.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "executor/profile.h"
#include "executor/timing.h"
#include "kernels/target.h"
#include "passes/pipeline/pipeline.h"
#include "precision/precision_report.h"
#include "report/figures.h"
#include "verify/inputs.h"
#include "verify/verdict.h"

namespace graphweld {

inline constexpr int kReportVersion = 1;

struct Hardware {
  std::string cpu;
  int cores = 0;
};
Hardware ThisMachine();

// A figure with its 95% confidence interval. Too few runs give no interval.
struct Measurement {
  double value = 0;
  std::optional<double> low, high;
};

struct PerformanceProfile {
  Measurement median_ms;
  double min_ms = 0, p95_ms = 0;
  int runs = 0, threads = 0;
  std::optional<double> gflops;
  NamedShapes shapes;
  Hardware hardware;
};

struct Variant {
  std::string id;
  int level = 0;
  kernels::Target target{};
  std::string compiled_at;  // In UTC: "2030-01-31T12:00:00Z".
  std::string error;        // Why it could not be built or was rejected; empty when it compiled.
  std::optional<PerformanceProfile> profile;
};

// The executor's plan.
struct Compilation {
  std::optional<double> time_ms;
  std::optional<int64_t> original_nodes, optimized_nodes, fusions_applied, dead_nodes_eliminated;
  std::optional<int64_t> memory_bytes, steps;
  std::optional<int64_t> arena_bytes, live_bytes;
};

// One step of a timed plan.
struct KernelProfile {
  std::string name, kernel;
  double time_ms = 0;
  std::optional<double> flops, bytes;
};

// The steps that have no kernel and that the reference evaluation computes, and their share of the time.
struct ReferenceSteps {
  std::vector<KernelProfile> steps;
  double time_share = 0;
};
ReferenceSteps ReferenceStepsAmong(const std::vector<KernelProfile>& steps);

struct MachinePeaks {
  // The peak that this step's arithmetic is held against. Integer kernels have ".integer" in their names.
  double GflopsFor(const KernelProfile& step) const {
    return step.kernel.find(".integer") == std::string::npos ? gflops : integer_gops;
  }

  double gflops = 0, gigabytes_per_second = 0, integer_gops = 0;
};

MachinePeaks MeasurePeaks(kernels::Target target);

struct FusedNode {
  std::string name, op;
  std::string pattern;  // The rule or pass that made it.
  std::vector<std::string> origins, origin_ops;
  std::vector<int> origin_ids;  // In the original model.
};

struct OpportunityEntry {
  std::string pattern;
  std::vector<std::string> nodes;
  std::optional<double> estimated_speedup;
};

// A near match that a rule refused.
struct RefusalEntry {
  std::string pattern;
  std::vector<std::string> nodes;
  std::string reason;
};

struct Report {
  std::string command;  // "optimize", "bench", "tune" or "analyze".
  std::string original_graph;
  std::optional<std::string> optimized_graph;
  std::optional<int> level;
  NamedShapes test_shapes;  // At which FLOPs, memory and times were taken.

  std::optional<GraphFigures> original, optimized;
  std::optional<double> estimated_speedup;
  std::optional<Measurement> measured_speedup, portable_speedup;

  std::optional<double> optimization_time_ms;
  std::vector<PassStatistics> passes;
  std::map<std::string, int64_t> rule_counts;  // Of the rules that changed something.
  std::vector<FusedNode> fused_nodes;
  std::optional<int64_t> fused_operations;
  std::vector<std::string> assumptions;
  std::vector<std::string> notes;  // Why something was not done, such as timing.

  Compilation compilation;
  std::vector<KernelProfile> kernels;  // In the order of execution.
  std::optional<MachinePeaks> peaks;
  std::optional<std::vector<KernelImprovement>> improvements;
  std::vector<Variant> variants;

  Verification verification;
  std::vector<FailedOptimization> failures;
  std::optional<PrecisionReport> precision;

  std::vector<OpportunityEntry> opportunities;
  std::vector<RefusalEntry> refusals;
};

// From the executor's terms.
Measurement MeasurementOf(const Speedup& speedup, int rounds);
// Compiled now, with these options, and not timed yet.
Variant VariantOf(std::string id, const PlanOptions& options);
PerformanceProfile ProfileOf(const Plan& plan, const Timing& timing, NamedShapes shapes);
Compilation CompilationOf(const Plan& plan);
std::vector<KernelProfile> KernelsOf(const Plan& plan, const std::vector<double>& step_ms);

std::string ReportJson(const Report& report);

}  // namespace graphweld
