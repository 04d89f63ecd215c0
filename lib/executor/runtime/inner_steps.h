// The steps that a step runs through plans of its own, such as those of a loop's body. They are listed after
// it, with their cost and time summed over the trips.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "executor/plan.h"

namespace graphweld {

class InnerSteps {
 public:
  // A plan that several steps share has the names of only one's nodes, so those are not shown.
  explicit InnerSteps(bool shares_plans = false) : shares_plans_(shares_plans) {}

  // Starts a run of the outer step. The first run is recorded, and each that is timed.
  void Begin(bool timed);
  bool recording() const { return recording_; }
  void Record(const Plan& plan, std::span<const double> step_ms);

  // `steps` ends with the outer step.
  void AppendTo(std::vector<StepInfo>& steps) const;
  // `step_ms` ends with the whole time of the outer step, which keeps only what the inner ones did not take.
  void SplitLastTime(std::vector<double>& step_ms) const;

 private:
  struct Totals {
    std::vector<StepInfo> steps;  // As in their first trip.
    std::vector<double> step_ms;
    int64_t trips = 0;
  };

  // By the number of steps and a hash of their kernels, which differ where trips take different branches.
  std::map<std::pair<size_t, uint64_t>, Totals> totals_;
  bool shares_plans_;
  bool recording_ = false;
};

}  // namespace graphweld
