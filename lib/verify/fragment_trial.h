// Runs the two sides of a fragment on real and on extreme operands.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "symbolic/substitution.h"
#include "verify/fragment.h"
#include "verify/trial.h"

namespace graphweld {

struct LocalResult {
  enum Outcome {
    kUnchecked,  // It could not be run.
    kAgrees,
    kAmplifies,  // It differs, by no more than rounding explains.
    kDiffersOnReal,
    kDiffersOnGenerated,
  };
  Outcome outcome = kUnchecked;
  Mismatch mismatch;
  std::string_view operands;  // On which it differs: "values near 1e6".

  bool differs() const { return outcome >= kDiffersOnReal; }
  std::string Reason() const;
};

LocalResult CompareOnReal(const Fragment& fragment, const Inputs& real, const TrialOptions& options);

// Tries each ValuePattern on the free operands, and empties the axes that data can empty. `sizes` holds the
// model's open dimensions. Each run is paid from `allowance` (see Trial::WorkOfRun), and none starts on
// credit.
LocalResult CompareOnExtremes(const Fragment& fragment, const Inputs& real, const Bindings& sizes,
                              const TrialOptions& options, uint64_t seed, double& allowance);

}  // namespace graphweld
