// Where a plan's time goes, and what its fused and tuned kernels gain.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "executor/plan.h"

namespace graphweld {

// The median time in milliseconds of each of plan.steps(), for each plan. The plans take turns.
std::vector<std::vector<double>> ProfileSteps(std::span<Plan* const> plans, std::span<const Datum> inputs,
                                              int runs);

struct KernelImprovement {
  std::string kernel_name;  // The kernel and its first node.
  double old_ms = 0;        // Of the steps that it replaces.
  double new_ms = 0;
  bool tuned = false;

  double factor() const { return old_ms / new_ms; }
};

// An entry for each kernel of `improved` that is fused or tuned, against the steps of `baseline` that compute
// the same nodes. Both plans are of one model. Its size is the report's `kernels_optimized`.
std::vector<KernelImprovement> MeasureImprovements(Plan& baseline, Plan& improved,
                                                   std::span<const Datum> inputs, int runs);

}  // namespace graphweld
