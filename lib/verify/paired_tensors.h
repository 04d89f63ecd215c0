// Compares two models between the tensors that they have in common, as each rewrite of the main job is
// compared: on the first model's own values, and on extreme ones.
#pragma once

#include <cstdint>
#include <optional>

#include "verify/fragment_trial.h"
#include "verify/verifier.h"

namespace graphweld {

struct PairedComparison {
  int64_t checked = 0, unchecked = 0;  // Places where the graphs differ.
  std::optional<LocalResult> difference;
};

// Two tensors of one name that differ on real values may just mean different things. That counts as a
// difference only where the models `amplify` rounding, so that their outputs cannot clear it.
PairedComparison ComparePairedTensors(const ModelPair& pair, const VerifyOptions& options, bool amplify);

}  // namespace graphweld
