// How much a model's outputs move when its inputs and weights move by a few units in the last place. A
// difference of that size is rounding, however large it is: an ArgMax near a tie, a chain of quantizers, a
// sum that cancels.
#pragma once

#include <map>
#include <vector>

#include "executor/session.h"
#include "verify/agreement.h"
#include "verify/inputs.h"

namespace graphweld {

class RoundingNoise {
 public:
  // The model's `session` gave `outputs` on `inputs`. All must outlive this. With `exact_inputs`, only the
  // weights move.
  RoundingNoise(const Model& model, Session& session, const Inputs& inputs, const std::vector<Datum>& outputs,
                bool exact_inputs)
      : model_(model), session_(session), inputs_(inputs), outputs_(outputs), exact_inputs_(exact_inputs) {}

  // Whether the noise in this output is as large and as frequent as a difference found under `tolerance`.
  // With `tips_quantizers`, a chain of quantizers is also pushed until one of them rounds the other way.
  bool Explains(int output, const Agreement& found, Tolerance tolerance, bool tips_quantizers = true);

 private:
  // Made when first needed. Empty if the model refuses.
  const std::vector<Datum>& Sample(int number, double strength);

  const Model& model_;
  Session& session_;
  const Inputs& inputs_;
  const std::vector<Datum>& outputs_;
  bool exact_inputs_;
  std::map<int, std::vector<Datum>> samples_;  // The outputs of perturbed runs.
};

}  // namespace graphweld
