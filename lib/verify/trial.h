// Runs a pair of models on the same inputs and compares their outputs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "executor/plan.h"
#include "verify/agreement.h"
#include "verify/inputs.h"
#include "verify/model_pair.h"
#include "verify/verdict.h"

namespace graphweld {

struct TrialOptions {
  Tolerance tolerance;
  PlanOptions plan{.level = 0};
  int actual_level = 0;  // Above 0, the executor's own rewrites and fusions are on trial too.
};

struct TrialResult {
  std::string not_run;         // Why nothing can be said: mostly, the expected model refuses the inputs.
  std::vector<int> differing;  // Outputs.
  Mismatch mismatch;           // Of the first of them.
  // Those that differ, but by no more than the expected model's own do when its operands move by a few
  // units in the last place. An ArgMax near a tie does that, as does a long chain of quantizers.
  int unstable = 0;
  double absolute_error = 0, relative_error = 0;  // Of the outputs that agree.
  int64_t elements = 0, finite_elements = 0;

  void Add(const TrialResult& other);
};

class Trial {
 public:
  // Further outputs of the expected model are computed and not compared. The pair must outlive the trial.
  Trial(const ModelPair& pair, TrialOptions options);

  TrialResult Run(const Inputs& inputs);
  const std::vector<Datum>& expected_outputs() const { return expected_outputs_; }

  // The earliest tensor that both models name and that differs all the way to this output.
  std::optional<Mismatch> FirstDifference(const Inputs& inputs, int output) const;

 private:
  bool IsUnstable(const Inputs& inputs, int output, const Agreement& found);

  const ModelPair& pair_;
  TrialOptions options_;
  NamedShapes planned_shapes_;
  std::optional<Plan> expected_plan_, actual_plan_;
  std::vector<Datum> expected_outputs_;
  std::vector<std::vector<Datum>> shaken_outputs_;  // For the present inputs; made when first needed.
};

}  // namespace graphweld
