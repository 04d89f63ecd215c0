#include "executor/timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "support/error.h"

namespace graphweld {
namespace {

constexpr int kFewestRuns = 6;  // The fewest whose range holds the median with 95% confidence.
constexpr int kMostRuns = 1000;
constexpr double kClockResolutionMs = 1e-6;

double TimeOnce(const std::function<void()>& candidate) {
  double start = NowMs();
  candidate();
  return std::max(NowMs() - start, kClockResolutionMs);
}

// The number of values to drop from each end of a sorted sample so that the rest hold the population's median
// with 95% confidence: the count of values below the median is binomial with p = 1/2.
size_t ValuesOutsideInterval(size_t count) {
  auto n = static_cast<double>(count);
  double log_term = -n * std::log(2.0);
  double tail = 0;
  for (size_t below = 0;; ++below) {
    tail += std::exp(log_term);
    if (tail > 0.025) return below == 0 ? 0 : below - 1;
    log_term += std::log((n - static_cast<double>(below)) / static_cast<double>(below + 1));
  }
}

}  // namespace

double NowMs() {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

double Median(std::vector<double> values) {
  Ensure(!values.empty(), "the median of nothing");
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

Timing Timing::Of(std::vector<double> samples_ms) {
  std::vector<double> sorted = samples_ms;
  std::ranges::sort(sorted);
  double median = Median(sorted);
  return {std::move(samples_ms), median, sorted.front(), sorted[(sorted.size() * 95 + 99) / 100 - 1]};
}

std::vector<Timing> TimeInterleaved(std::span<const std::function<void()>> candidates,
                                    const TimingOptions& options) {
  double round_ms = 0;
  for (int warmup = 0; warmup < std::max(options.warmup_runs, 1); ++warmup) {
    round_ms = 0;
    for (const auto& candidate : candidates) round_ms += TimeOnce(candidate);
  }
  std::vector<std::vector<double>> samples(candidates.size());
  int rounds = options.runs > 0 ? options.runs : kFewestRuns;
  for (int round = 0; round < rounds; ++round) {
    double start = NowMs();
    // Each round starts with another candidate, so that none always follows the same one.
    for (size_t turn = 0; turn < candidates.size(); ++turn) {
      size_t index = (round + turn) % candidates.size();
      samples[index].push_back(TimeOnce(candidates[index]));
    }
    if (round == 0 && options.runs <= 0) {
      double fitting = options.budget_seconds * 1000 / std::min(round_ms, NowMs() - start);
      rounds = static_cast<int>(std::clamp<double>(fitting, kFewestRuns, kMostRuns));
    }
    if (options.on_round) options.on_round(round + 1, rounds);
  }
  std::vector<Timing> timings;
  timings.reserve(samples.size());
  for (std::vector<double>& each : samples) timings.push_back(Timing::Of(std::move(each)));
  return timings;
}

Speedup SpeedupOf(const Timing& baseline, const Timing& other) {
  Ensure(baseline.runs() == other.runs() && other.runs() > 0, "timings of different rounds");
  std::vector<double> ratios(other.samples_ms.size());
  for (size_t round = 0; round < ratios.size(); ++round) {
    ratios[round] = baseline.samples_ms[round] / other.samples_ms[round];
  }
  std::ranges::sort(ratios);
  size_t outside = ValuesOutsideInterval(ratios.size());
  double factor = baseline.median_ms / other.median_ms;
  return {factor, std::min(factor, ratios[outside]), std::max(factor, ratios[ratios.size() - 1 - outside])};
}

}  // namespace graphweld
