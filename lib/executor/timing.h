// Timing that holds up on a busy machine. Candidates take turns, so that a disturbance falls on all alike,
// and are compared round by round.
#pragma once

#include <functional>
#include <span>
#include <vector>

namespace graphweld {

struct TimingOptions {
  int runs = 0;               // Of each candidate. 0: as many as fit `budget_seconds`, from 6 to 1000.
  double budget_seconds = 1;  // For all candidates together.
  int warmup_runs = 1;
  std::function<void(int done, int total)> on_round;
};

struct Timing {
  std::vector<double> samples_ms;  // One for each round.
  double median_ms = 0;
  double min_ms = 0;
  double p95_ms = 0;

  static Timing Of(std::vector<double> samples_ms);
  int runs() const { return static_cast<int>(samples_ms.size()); }
};

// The ratio of two medians, within a 95% confidence interval: that of the median of the rounds' ratios, from
// their order statistics. Fewer than six rounds give their whole range, which is less certain.
struct Speedup {
  double factor = 1;
  double low = 1;
  double high = 1;
};

std::vector<Timing> TimeInterleaved(std::span<const std::function<void()>> candidates,
                                    const TimingOptions& options = {});

// How many times as fast as `baseline` the other is. Both come from one TimeInterleaved.
Speedup SpeedupOf(const Timing& baseline, const Timing& other);

double NowMs();  // On a steady clock.
double Median(std::vector<double> values);

}  // namespace graphweld
