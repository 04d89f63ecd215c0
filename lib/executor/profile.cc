#include "executor/profile.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "executor/timing.h"

namespace graphweld {
namespace {

// Sets of nodes that some step computes together.
class NodeGroups {
 public:
  int GroupOf(int node) {
    int root = node;
    for (auto up = parents_.find(root); up != parents_.end(); up = parents_.find(root)) root = up->second;
    if (root != node) parents_[node] = root;
    return root;
  }

  void Join(const std::vector<int>& nodes) {
    for (int node : nodes) {
      const int group = GroupOf(nodes.front()), other = GroupOf(node);
      if (other != group) parents_[other] = group;
    }
  }

 private:
  std::map<int, int> parents_;
};

bool IsTuned(const StepInfo& step) { return std::ranges::any_of(step.choices, &ChoicePoint::taken); }

}  // namespace

std::vector<std::vector<double>> ProfileSteps(std::span<Plan* const> plans, std::span<const Datum> inputs,
                                              int runs) {
  std::vector<std::vector<std::vector<double>>> samples(plans.size());  // By plan, step and run.
  std::vector<double> step_ms;
  for (Plan* plan : plans) plan->Execute(inputs);
  for (int run = 0; run < std::max(runs, 1); ++run) {
    for (size_t i = 0; i < plans.size(); ++i) {
      plans[i]->Execute(inputs, &step_ms);
      // A model that draws random numbers may take other steps than in the run before.
      if (samples[i].size() != step_ms.size()) samples[i].assign(step_ms.size(), {});
      for (size_t step = 0; step < step_ms.size(); ++step) samples[i][step].push_back(step_ms[step]);
    }
  }
  std::vector<std::vector<double>> medians(plans.size());
  for (size_t i = 0; i < plans.size(); ++i) {
    std::ranges::transform(samples[i], std::back_inserter(medians[i]), Median);
  }
  return medians;
}

std::vector<KernelImprovement> MeasureImprovements(Plan& baseline, Plan& improved,
                                                   std::span<const Datum> inputs, int runs) {
  const std::vector<std::vector<double>> times =
      ProfileSteps(std::vector{&baseline, &improved}, inputs, runs);
  const std::vector<StepInfo> old_steps = baseline.steps(), new_steps = improved.steps();
  NodeGroups groups;
  for (const StepInfo& step : old_steps) groups.Join(step.origins);
  for (const StepInfo& step : new_steps) groups.Join(step.origins);

  std::vector<KernelImprovement> improvements;
  std::map<int, size_t> entries;  // By group.
  for (const StepInfo& step : new_steps) {
    if (step.origins.empty() || !(step.fused() || IsTuned(step))) continue;
    if (entries.try_emplace(groups.GroupOf(step.origins.front()), improvements.size()).second) {
      improvements.push_back({.kernel_name = step.kernel + " " + step.name, .tuned = IsTuned(step)});
    }
  }
  const auto add = [&](const std::vector<StepInfo>& steps, const std::vector<double>& step_ms,
                       double KernelImprovement::* total) {
    for (size_t i = 0; i < steps.size(); ++i) {
      if (steps[i].origins.empty()) continue;
      const auto entry = entries.find(groups.GroupOf(steps[i].origins.front()));
      if (entry != entries.end()) improvements[entry->second].*total += step_ms[i];
    }
  };
  add(old_steps, times[0], &KernelImprovement::old_ms);
  add(new_steps, times[1], &KernelImprovement::new_ms);
  std::erase_if(improvements,
                [](const KernelImprovement& each) { return each.old_ms <= 0 || each.new_ms <= 0; });
  return improvements;
}

}  // namespace graphweld
