// The step for a node that no family takes: the reference evaluation.
#pragma once

#include <vector>

#include "executor/runtime/schedule.h"

namespace graphweld {

// Where a value is: in a row-major view or in a slot. Neither, for a constant or an unused result.
struct Place {
  const Value* value = nullptr;
  View view;
  Slot* slot = nullptr;
};

// `operands` are those of OperandsOf(node); `results` has an entry for each output. The step refers to
// `model`.
StepBody ReferenceStep(const Model& model, const Node& node, std::vector<Place> operands,
                       std::vector<Place> results);

}  // namespace graphweld
