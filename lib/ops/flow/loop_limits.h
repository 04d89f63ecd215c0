// What makes a Loop whose condition never fails end in an error of kind kLimit, and not in a hang.
#pragma once

#include <chrono>
#include <cstdint>

namespace graphweld {

// The most iterations of one outermost Loop or Scan, counting those of the loops in it.
inline constexpr int64_t kMaxIterations = 1'000'000;

// While a LoopBudget lives, a loop on this thread whose trip count does not keep it within kMaxIterations is
// given up once it has taken this much CPU time. It is for runs on generated inputs, on which a sound model
// may well loop for ever. A loop's first few hundred iterations are always run, so that a large decoder can
// finish.
class LoopBudget {
 public:
  explicit LoopBudget(std::chrono::seconds cpu_time = std::chrono::seconds(3));
  LoopBudget(const LoopBudget&) = delete;
  ~LoopBudget();

 private:
  friend class RunningLoop;
  std::chrono::seconds cpu_time_;
  const LoopBudget* outer_;
};

// Holds one run of a Loop or Scan to the limits.
class RunningLoop {
 public:
  // The loop makes at most `trips` iterations, and exactly so many unless it `may_stop_early`.
  RunningLoop(int64_t trips, bool may_stop_early);
  RunningLoop(const RunningLoop&) = delete;
  ~RunningLoop();

  void BeginIteration();

 private:
  RunningLoop* outer_;
  RunningLoop* outermost_;
  double most_iterations_;            // The product of its own trips and those of the loops around it.
  int64_t iterations_ = 0;            // Counted in the outermost loop.
  std::chrono::nanoseconds start_{};  // The thread's CPU time when the outermost loop began.
};

}  // namespace graphweld
