// Whether two models agree, on several sets of inputs.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "verify/trial.h"
#include "verify/verdict.h"

namespace graphweld {

struct VerifyOptions {
  InputRequest request;  // For the first model's inputs.
  TrialOptions trial;
  int64_t memory_budget = 0;
  std::optional<int> only_set;  // Tries this input set alone, as numbered in Verification::failed_set.
  bool locates = true;          // Looks for the first tensor that differs, rather than naming an output.
  // Also compares between the tensors that the models share. The main job checks its rewrites instead.
  bool compares_tensors = false;
  std::function<void(int done, int total)> on_progress;
};

// Both models are inferred. Stops at the first input set that shows a difference.
Verification Verify(const Model& expected, const Model& actual, const VerifyOptions& options);

}  // namespace graphweld
