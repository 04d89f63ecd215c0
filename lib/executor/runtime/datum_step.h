// Steps that compute on whole tensors and sequences, and so need not know their shapes when they are planned:
// subgraphs, kernels whose result's size depends on data, and the reference evaluation.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "executor/runtime/schedule.h"

namespace graphweld {

struct DatumKernel {
  explicit operator bool() const { return static_cast<bool>(evaluate); }

  std::string name;
  // `operands` are those of OperandsOf(node). The result has an entry for each output.
  std::function<std::vector<Datum>(std::span<const Datum> operands, ThreadPool&)> evaluate;
  bool makes_copies = false;          // No result shares bytes with an operand, a constant or another result.
  std::shared_ptr<InnerSteps> inner;  // If it runs plans of its own.
};

// An entry for each of the node's inputs, the omitted ones too.
std::vector<Datum> InputsAmong(const Node& node, std::span<const Datum> operands);

// For a node that nothing else takes. It refers to `model`.
DatumKernel ReferenceKernel(const Model& model, const Node& node);

// Where a value is: in a row-major view or in a slot. Neither, for a constant or an unused result.
struct Place {
  const Value* value = nullptr;
  View view;
  Slot* slot = nullptr;
};

StepBody DatumStep(const DatumKernel& kernel, std::vector<Place> operands, std::vector<Place> results);

}  // namespace graphweld
