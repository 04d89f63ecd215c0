#include "report/report.h"

#include <algorithm>
#include <ctime>
#include <fstream>
#include <thread>
#include <utility>

#include "kernels/peak.h"

namespace graphweld {
namespace {

constexpr int kRoundsForInterval = 6;  // The range of fewer holds their median with less than 95% confidence.

std::string Timestamp() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  char text[32];
  return {text, std::strftime(text, sizeof text, "%FT%TZ", gmtime_r(&now, &parts))};
}

}  // namespace

Hardware ThisMachine() {
  Hardware hardware{"unknown", static_cast<int>(std::thread::hardware_concurrency())};
  std::ifstream cpus("/proc/cpuinfo");
  for (std::string line; std::getline(cpus, line);) {
    // Arm's kernel gives a part number in place of a name.
    if (!line.starts_with("model name") && !line.starts_with("CPU part")) continue;
    hardware.cpu = line.substr(std::min(line.find(':') + 2, line.size()));
    break;
  }
  return hardware;
}

ReferenceSteps ReferenceStepsAmong(const std::vector<KernelProfile>& steps) {
  ReferenceSteps reference;
  double reference_ms = 0, total_ms = 0;
  for (const KernelProfile& step : steps) {
    total_ms += step.time_ms;
    if (!IsReferenceKernel(step.kernel)) continue;
    reference_ms += step.time_ms;
    reference.steps.push_back(step);
  }
  if (total_ms > 0) reference.time_share = reference_ms / total_ms;
  return reference;
}

MachinePeaks MeasurePeaks(kernels::Target target) {
  return {kernels::MeasurePeakGflops(target), kernels::MeasureBandwidth(target),
          kernels::MeasurePeakIntegerGops(target)};
}

Measurement MeasurementOf(const Speedup& speedup, int rounds) {
  if (rounds < kRoundsForInterval) return {speedup.factor};
  return {speedup.factor, speedup.low, speedup.high};
}

Variant VariantOf(std::string id, const PlanOptions& options) {
  return {std::move(id), options.level, options.target, Timestamp()};
}

PerformanceProfile ProfileOf(const Plan& plan, const Timing& timing, NamedShapes shapes) {
  // Over a baseline of constant times, the interval of the ratio is that of the median itself.
  const Timing unit = Timing::Of(std::vector<double>(timing.runs(), 1));
  const double flops = plan.statistics().flops;
  return {.median_ms = MeasurementOf(SpeedupOf(timing, unit), timing.runs()),
          .min_ms = timing.min_ms,
          .p95_ms = timing.p95_ms,
          .runs = timing.runs(),
          .threads = plan.options().threads,
          .gflops = flops > 0 && timing.median_ms > 0 ? std::optional(flops / timing.median_ms / 1e6)
                                                      : std::nullopt,
          .shapes = std::move(shapes),
          .hardware = ThisMachine()};
}

Compilation CompilationOf(const Plan& plan) {
  const PlanStatistics figures = plan.statistics();
  return {figures.compilation_time_ms, figures.original_nodes,        figures.optimized_nodes,
          figures.fusions_applied,     figures.dead_nodes_eliminated, figures.estimated_memory_bytes(),
          figures.execution_steps,     figures.arena_bytes,           figures.live_bytes};
}

std::vector<KernelProfile> KernelsOf(const Plan& plan, const std::vector<double>& step_ms) {
  std::vector<KernelProfile> kernels;
  for (const StepInfo& step : plan.steps()) {
    kernels.push_back({step.name, step.kernel, step_ms.at(kernels.size()), step.flops, step.bytes});
  }
  return kernels;
}

}  // namespace graphweld
