#include "executor/runtime/inner_steps.h"

#include <algorithm>
#include <functional>

#include "support/text.h"

namespace graphweld {

void InnerSteps::Begin(bool timed) {
  recording_ = timed || totals_.empty();
  if (recording_) totals_.clear();
}

void InnerSteps::Record(const Plan& plan, std::span<const double> step_ms) {
  Totals& totals = totals_[{step_ms.size(), plan.KernelsHash()}];
  if (totals.trips++ == 0) {
    totals.steps = plan.steps();
    totals.step_ms.resize(step_ms.size());
  }
  std::ranges::transform(totals.step_ms, step_ms, totals.step_ms.begin(), std::plus());
}

void InnerSteps::AppendTo(std::vector<StepInfo>& steps) const {
  const std::string outer = steps.back().name;
  for (const auto& [path, totals] : totals_) {
    for (const StepInfo& once : totals.steps) {
      StepInfo& step = steps.emplace_back(once);
      step.name = shares_plans_ ? outer : StrCat(outer, " > ", once.name);
      step.origins.clear();  // They are ids in the nested model.
      step.flops *= static_cast<double>(totals.trips);
      step.bytes *= totals.trips;
    }
  }
}

void InnerSteps::SplitLastTime(std::vector<double>& step_ms) const {
  const size_t outer = step_ms.size() - 1;
  for (const auto& [path, totals] : totals_) {
    for (const double ms : totals.step_ms) {
      step_ms[outer] = std::max(step_ms[outer] - ms, 0.0);
      step_ms.push_back(ms);
    }
  }
}

}  // namespace graphweld
