// What the tensors inside a model hold on one set of inputs. Each is computed when it is first asked for,
// from the nearest ones that are known, so the model may be rewritten between questions.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "executor/plan.h"
#include "symbolic/substitution.h"
#include "verify/excerpt.h"
#include "verify/inputs.h"

namespace graphweld {

class RealValues {
 public:
  // Empty `inputs` stand for a model whose inputs cannot be made.
  RealValues(const Model& model, Inputs inputs, PlanOptions options, int64_t memory_budget);

  // Generated values stand in for what cannot be computed: the result of an operator without a kernel, an
  // input of a loop's body, or what would pass the budget. Throws where not even the shape of one is known.
  Inputs Of(std::span<const Value* const> values, const GraphState& state);

  void Forget(const Value& value);
  void Share(const Value& from, const Value& to);  // They are equal.

  const Bindings& sizes() const { return sizes_; }  // Of the inputs' open dimensions.

 private:
  bool CanCompute(const Value& value) const;
  Datum Known(const Value& value);
  Tensor StandIn(const Value& value);
  void Compute(std::span<const Value* const> values, const GraphState& state);
  void Keep(const Value& value, Datum datum);

  const Model& model_;
  PlanOptions options_;
  int64_t memory_budget_;
  Bindings sizes_;
  std::unordered_map<const Value*, Datum> inputs_, computed_;
  int64_t computed_bytes_ = 0;
  int failures_ = 0;
};

}  // namespace graphweld
