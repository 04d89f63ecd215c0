// The nodes after an integer product that its kernel applies to its own sums.
#pragma once

#include <string>
#include <vector>

#include "executor/lower/product/epilogue.h"
#include "kernels/integer/integer_epilogue.h"

namespace graphweld {

// A kernels::Requantization, with tensors and values in place of its pointers.
struct RequantizationMatch {
  kernels::Requantization numbers;
  Tensor scales, bias, table;
  OrderedValue addend;
};

// See kernels/integer/integer_epilogue.h for the formula.
struct SumEpilogue {
  ElementType ResultType() const { return floats.result.value->type.element; }
  std::string Suffix() const;  // For the step's name: "+add+relu+table".

  Epilogue floats;  // Its result and its nodes are those of the whole.
  Tensor offsets, scales;
  const Value* factor = nullptr;  // One number that the model computes.
  std::vector<RequantizationMatch> requantizations;
};

// Follows the sole readers of `sums`, which a kernel computes as rows of `columns`.
SumEpilogue MatchSumEpilogue(const Lowering& lowering, const OrderedValue& sums, int64_t columns,
                             Views views);

// The operands of a SumEpilogue, read for a step, and its result.
class SumOperands {
 public:
  // Absorbs the epilogue's nodes.
  SumOperands(Lowering& lowering, const SumEpilogue& epilogue);

  // These are for use inside the running step. From refers to `whole`, which Whole has given.
  kernels::IntegerEpilogue Whole() const;
  kernels::GemmEpilogue From(const kernels::IntegerEpilogue& whole, int64_t row = 0,
                             int64_t column = 0) const;
  std::byte* ResultAt(int64_t row = 0, int64_t column = 0) const;
  int64_t result_stride() const { return result_.stride; }

 private:
  struct RequantizationOperands {
    View scales, bias, table, addend;
  };

  EpilogueOperands floats_;
  kernels::IntegerEpilogue numbers_;  // Everything but the pointers.
  View offsets_, scales_, factor_;
  std::vector<RequantizationOperands> requantizations_;
  RowsView result_;
};

// The zero point of a whole tensor of codes, which the model may compute. Empty when it is left out.
class ZeroPoint {
 public:
  ZeroPoint(Lowering& lowering, const Value* value) : view_(value ? lowering.Read(*value) : View()) {}
  static bool Fits(const Value* value, const Value& codes);

  int32_t operator()() const;  // For use inside the running step.

 private:
  View view_;
};

}  // namespace graphweld
