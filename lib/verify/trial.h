// Runs a pair of models on the same inputs and compares their outputs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "executor/session.h"
#include "support/error.h"
#include "verify/agreement.h"
#include "verify/inputs.h"
#include "verify/model_pair.h"
#include "verify/verdict.h"

namespace graphweld {

struct TrialOptions {
  Tolerance tolerance;
  PlanOptions plan{.level = 0};
  int actual_level = 0;         // Above 0, the executor's own rewrites and fusions are on trial too.
  bool tips_quantizers = true;  // See RoundingNoise::Explains.
};

// Why a comparison says nothing.
struct Obstacle {
  enum Cause {
    kRefused,      // The expected model does not accept the inputs. Others may do.
    kLimit,        // It runs too long on them, or makes too large a tensor.
    kMemory,       // It would pass the memory budget.
    kUnsupported,  // It needs a kernel that there is not.
    kBroken,  // An internal error, or only the second model cannot be run: no other inputs make up for it.
  };
  Obstacle(Cause why, std::string message) : cause(why), text(std::move(message)) {}
  explicit Obstacle(const Error& error);

  Cause cause;
  std::string text;
};

struct TrialResult {
  std::optional<Obstacle> not_run;
  std::vector<int> differing;  // Outputs.
  Mismatch mismatch;           // Of the first of them.
  // Those that differ by a visible share of their largest element, but by no more than RoundingNoise.
  int unstable = 0;
  double absolute_error = 0, relative_error = 0;  // Of the outputs that agree.
  int64_t elements = 0, finite_elements = 0;

  void Add(const TrialResult& other);
};

enum class InputKind {
  kOrdinary,
  // Chosen to be exact, as ties are, so being near one excuses no difference. Nothing then measures what
  // cancels among them, and errors are held against each output's largest element.
  kExact,
  kDegenerate,  // Where the expected model gives NaN, there is no right answer.
};

class Trial {
 public:
  // Further outputs of the expected model are computed and not compared. The pair must outlive the trial.
  Trial(const ModelPair& pair, TrialOptions options);

  TrialResult Run(const Inputs& inputs, InputKind kind = InputKind::kOrdinary);
  const std::vector<Datum>& expected_outputs() const { return expected_outputs_; }
  // A rough cost of the last run, in floating-point operations.
  double WorkOfRun() const { return work_; }

  // The earliest tensor that both models name and that differs all the way to this output.
  std::optional<Mismatch> FirstDifference(const Inputs& inputs, int output) const;

 private:
  TrialResult Judge(const Inputs& inputs, const std::vector<Datum>& outputs, InputKind kind);

  const ModelPair& pair_;
  TrialOptions options_;
  std::vector<ElementType> precisions_;  // By output.
  Session expected_, actual_;
  double work_ = 0;
  std::vector<Datum> expected_outputs_;
};

}  // namespace graphweld
