#include "report/profile_text.h"

#include <algorithm>
#include <map>

#include "report/summary.h"
#include "report/terminal.h"
#include "support/text.h"

namespace graphweld {
namespace {

// Per millisecond, in billions a second.
std::optional<double> RateOf(std::optional<double> amount, double time_ms) {
  return amount > 0 && time_ms > 0 ? std::optional(*amount / time_ms / 1e6) : std::nullopt;
}

// One entry for each kernel, named by the number of its steps.
std::vector<KernelProfile> TotalsByKernel(const std::vector<KernelProfile>& steps) {
  std::map<std::string, std::pair<int, KernelProfile>> totals;
  for (const KernelProfile& step : steps) {
    auto& [count, total] = totals[step.kernel];
    total = {StrCat(++count), step.kernel, total.time_ms + step.time_ms,
             total.flops.value_or(0) + step.flops.value_or(0),
             total.bytes.value_or(0) + step.bytes.value_or(0)};
  }
  std::vector<KernelProfile> kernels;
  kernels.reserve(totals.size());
  for (const auto& [name, total] : totals) kernels.push_back(total.second);
  return kernels;
}

std::string SlowestText(std::vector<KernelProfile> entries, size_t count, const std::string& name_heading,
                        const MachinePeaks& peaks, int threads) {
  double total_ms = 0;
  for (const KernelProfile& entry : entries) total_ms += entry.time_ms;
  std::ranges::stable_sort(entries, std::greater(), &KernelProfile::time_ms);
  entries.resize(std::min(entries.size(), count));
  if (entries.empty() || total_ms <= 0) return "";
  Table table({"Kernel", ">Time", ">Share", ">GFLOP/s", ">Of peak", ">GB/s", name_heading});
  for (const KernelProfile& entry : entries) {
    const std::optional<double> gflops = RateOf(entry.flops, entry.time_ms);
    table.AddRow(
        {entry.kernel, MillisecondsText(entry.time_ms), PercentText(entry.time_ms / total_ms),
         FixedText(gflops, 1),
         PercentText(gflops ? std::optional(*gflops / peaks.GflopsFor(entry) / threads) : std::nullopt),
         FixedText(RateOf(entry.bytes, entry.time_ms), 1), Printable(entry.name)});
  }
  return table.Text() + "\n";
}

// Nothing if every step has a kernel.
std::string ReferenceStepsText(const std::vector<KernelProfile>& all, size_t count) {
  auto [steps, time_share] = ReferenceStepsAmong(all);
  if (steps.empty()) return "";
  std::ranges::stable_sort(steps, std::greater(), &KernelProfile::time_ms);
  Table table({"No kernel for", ">Time", "Step"});
  for (size_t i = 0; i < std::min(steps.size(), count); ++i) {
    table.AddRow({Printable(steps[i].kernel.substr(kReferencePrefix.size())),
                  MillisecondsText(steps[i].time_ms), Printable(steps[i].name)});
  }
  return StrCat(count > 0 ? table.Text() : "", "The reference evaluation computes ", steps.size(), " of ",
                all.size(), " steps, in ", PercentText(time_share), " of the time.\n\n");
}

}  // namespace

std::string ProfileText(const Report& report, int step_count) {
  Table times({"Variant", ">Median", ">Fastest", ">95th percentile", ">Runs", ">GFLOP/s"});
  for (const Variant& variant : report.variants) {
    const PerformanceProfile& profile = variant.profile.value();
    times.AddRow({Printable(variant.id), MillisecondsText(profile.median_ms.value),
                  MillisecondsText(profile.min_ms), MillisecondsText(profile.p95_ms), CountText(profile.runs),
                  FixedText(profile.gflops, 1)});
  }
  const std::string inputs = StrCat("\nInputs: ", Printable(ShapesText(report.test_shapes)), "\n");
  if (report.measured_speedup) {
    return StrCat(times.Text(), inputs,
                  "Speed of the second over the first: ", SpeedupText(*report.measured_speedup), "\n");
  }
  const MachinePeaks& peaks = report.peaks.value();
  const int threads = report.variants.front().profile.value().threads;
  const Compilation& plan = report.compilation;
  return StrCat(SlowestText(report.kernels, step_count, "Step", peaks, threads),
                SlowestText(TotalsByKernel(report.kernels), step_count, ">Steps", peaks, threads),
                ReferenceStepsText(report.kernels, step_count), times.Text(), inputs,
                "Plan: ", CountText(plan.steps), " steps for ", CountText(plan.original_nodes), " nodes, ",
                BytesText(plan.memory_bytes), ", built in ", MillisecondsText(plan.time_ms),
                "\nPeak of one core: ", FixedText(peaks.gflops, 0), " GFLOP/s, ",
                FixedText(peaks.integer_gops, 0), " GOP/s on 8-bit integers, and ",
                FixedText(peaks.gigabytes_per_second, 0), " GB/s from memory\n");
}

}  // namespace graphweld
