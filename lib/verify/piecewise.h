// Compares models without running them whole.
#pragma once

#include <cstdint>
#include <span>

#include "verify/trial.h"

namespace graphweld {

struct PiecewiseOptions {
  TrialOptions trial;
  InputRecipe recipe;
  uint64_t seed = 0;
  int64_t memory_budget = 0;
  // Whether only the nodes that differ are run, a few at a time. Otherwise all but the opaque ones are.
  bool by_rewrite = false;
};

// The pair has the shapes of `inputs` (see WithShapes). Inputs that are left empty are generated.
TrialResult ComparePiecewise(const ModelPair& shaped, std::span<const NodePair> opaque, const Inputs& inputs,
                             const PiecewiseOptions& options);

}  // namespace graphweld
