#include "jobs/measure.h"

#include <algorithm>

#include "executor/profile.h"
#include "executor/timing.h"
#include "jobs/settings.h"
#include "report/terminal.h"
#include "support/error.h"
#include "verify/memory.h"

namespace graphweld {
namespace {

enum { kOriginal, kOptimized, kFused };
constexpr const char* kVariantIds[] = {"original", "optimized", "fused"};
constexpr int kMostProfiledRuns = 15;
// A model whose six rounds would take longer than this gets fewer, and no confidence intervals.
constexpr double kMostTimingMs = 20'000;

// Why the fused plan's results cannot be trusted; empty when they can. Outputs that plainly agree settle it.
// Others get a full comparison, which allows for random numbers and for models that amplify rounding.
std::string FusionFault(const Model& model, const std::vector<Datum>& unfused,
                        const std::vector<Datum>& fused, VerifyOptions options) {
  const auto agree = [&](const Datum& a, const Datum& b) {
    return Compare(a, b, options.trial.tolerance).holds();
  };
  if (std::ranges::equal(unfused, fused, agree)) return "";
  options.trial.actual_level = kDefaultLevel;
  options.only_set = 0;
  options.locates = false;
  const Verification found = Verify(model, model, options);
  return found.status == VerificationStatus::kFailed ? found.reason : "";
}

void Time(std::vector<Plan>& plans, const Inputs& inputs, int runs, Progress& progress, Report& report) {
  std::vector<std::function<void()>> candidates;
  candidates.reserve(plans.size());
  for (Plan& plan : plans) candidates.emplace_back([&plan, &inputs] { plan.Execute(inputs); });
  const std::vector<Timing> timings = TimeInterleaved(
      candidates,
      {.runs = runs, .on_round = [&](int done, int total) { progress.Show("timing", done, total); }});
  for (size_t i = 0; i < plans.size(); ++i) {
    report.variants[i].profile = ProfileOf(plans[i], timings[i], report.test_shapes);
  }
  const int rounds = timings[kOriginal].runs();
  report.portable_speedup = MeasurementOf(SpeedupOf(timings[kOriginal], timings[kOptimized]), rounds);
  if (plans.size() <= kFused) return;
  report.measured_speedup = MeasurementOf(SpeedupOf(timings[kOriginal], timings[kFused]), rounds);

  progress.Show("profiling");
  Plan& fused = plans[kFused];
  const int profiled_runs = std::clamp(rounds / 2, 1, kMostProfiledRuns);
  report.improvements = MeasureImprovements(plans[kOptimized], fused, inputs, profiled_runs);
  report.kernels = KernelsOf(fused, ProfileSteps(std::vector{&fused}, inputs, profiled_runs)[0]);
  report.compilation = CompilationOf(fused);
}

}  // namespace

void MeasureVariants(const Model& original, const Model& optimized, const VerifyOptions& options, int runs,
                     Progress& progress, Report& report) {
  progress.Show("compiling");
  try {
    if (!report.verification.too_costly.empty()) Fail(ErrorKind::kLimit, report.verification.too_costly);
    const double bytes = BytesToRun(WithShapes(original, report.test_shapes)) +
                         2 * BytesToRun(WithShapes(optimized, report.test_shapes));
    if (bytes > static_cast<double>(options.memory_budget)) {
      Fail(ErrorKind::kLimit, "it would take ", BytesText(bytes), ", more than --memory-budget allows");
    }
    const Inputs inputs = TimingInputs(original, options.request);
    std::vector<Plan> plans;
    std::vector<std::vector<Datum>> outputs;
    const double start_ms = NowMs();
    for (const int variant : {kOriginal, kOptimized, kFused}) {
      PlanOptions plan = options.trial.plan;
      plan.level = variant == kFused ? kDefaultLevel : 0;
      report.variants.push_back(VariantOf(kVariantIds[variant], plan));
      outputs.push_back(
          plans.emplace_back(variant == kOriginal ? original : optimized, inputs, plan).Run(inputs));
    }
    double round_ms = NowMs() - start_ms;
    for (const Plan& plan : plans) round_ms -= plan.statistics().compilation_time_ms;
    if (runs == 0 && 6 * round_ms > kMostTimingMs)
      runs = std::max(1, static_cast<int>(kMostTimingMs / round_ms));
    const std::string fault = FusionFault(optimized, outputs[kOptimized], outputs[kFused], options);
    if (!fault.empty()) {
      report.variants[kFused].error = fault;
      report.failures.push_back(
          {kVariantIds[kFused], {}, "the executor's fusions change the result: " + fault});
      plans.pop_back();
    }
    Time(plans, inputs, runs, progress, report);
  } catch (const Error& error) {
    if (!report.variants.empty()) report.variants.back().error = error.what();
    report.notes.push_back(StrCat("not timed: ", error.what()));
  }
}

}  // namespace graphweld
