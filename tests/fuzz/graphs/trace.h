// A run of the reference evaluation that keeps every value, and knows how much rounding could change it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "ops/reference/datum.h"

namespace graphweld::fuzz {

class Trace {
 public:
  // Throws kInput when the model does not run on these inputs.
  Trace(const Model& model, const std::vector<Datum>& inputs);

  const std::vector<Datum>& inputs() const { return inputs_; }
  const std::vector<Datum>& outputs() const { return outputs_; }

  // Whether the run keeps to the assumptions that the optimizer states.
  bool IsAssumed() const;
  // Whether the run meets a case that ONNX Runtime is known to treat in a way of its own.
  bool MeetsQuirk() const;
  // Where a value contradicts its inferred type; empty when none does.
  std::string InferenceFault() const;
  // How other outputs differ from these; empty when they agree.
  std::string Difference(const std::vector<Datum>& actual, bool exact) const;
  // Whether IEEE 754 fixes every result, so that no rewrite may plead that the graph amplifies rounding.
  bool IsCorrectlyRounded() const;
  // Whether rounding alone can make the outputs disagree: an overflow, a division by almost zero, a near tie.
  bool IsIllConditioned() const;

 private:
  std::vector<Datum> Run(uint64_t noise_seed) const;  // By value id.
  std::vector<Datum> OutputsIn(const std::vector<Datum>& values) const;

  const Model& model_;
  std::vector<Datum> inputs_, values_, outputs_;
};

}  // namespace graphweld::fuzz
