// The nodes after a product or a convolution that its kernel applies to its own results.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "executor/lower/lowering.h"
#include "kernels/gemm/product_kernel.h"

namespace graphweld {

// A value, and the order of axes in which a kernel goes through it.
struct OrderedValue {
  const Value* value = nullptr;
  AxisOrder order;

  explicit operator bool() const { return value != nullptr; }
};

// result = (activation(product + bias + residual) * scale + shift) * gate + addend
struct Epilogue {
  // Takes an addend as the bias or the residual, if `parts` allows it and it is a row or has the result's
  // shape.
  bool TakeAddend(const Value& operand, kernels::EpilogueParts parts);
  std::string Suffix() const;  // For the step's name: "+add+gelu".
  void Absorb(Lowering& lowering) const;

  OrderedValue result;  // The product itself, until nodes are matched.
  int64_t columns = 0;  // The kernel computes the result's elements as rows of this length.
  std::vector<const Node*> nodes;

  const Value* bias = nullptr;
  Tensor made_bias;  // In place of `bias`: one that is no value of the graph.
  OrderedValue residual, gate, addend;
  kernels::Activation activation;
  float scale = 1, shift = 0;
};

// Whether a match goes on through Reshapes and Transposes, which only give the result's elements other
// indices.
enum class Views { kStop, kFollow };

// Extends `epilogue` through the sole readers of its result, by each of `parts` that comes next in the
// formula's order. A later call may add parts that follow these.
void MatchEpilogue(const Lowering& lowering, kernels::EpilogueParts parts, Views views, Epilogue& epilogue);

// The operands of an epilogue, read for a step.
class EpilogueOperands {
 public:
  EpilogueOperands(Lowering& lowering, const Epilogue& epilogue);
  // For use inside the running step: the epilogue of the results from this row and column on.
  kernels::GemmEpilogue From(int64_t row = 0, int64_t column = 0) const;

 private:
  kernels::GemmEpilogue constants_;  // Everything but the pointers.
  View bias_, residual_, gate_, addend_;
};

// A view as a matrix with contiguous rows.
struct RowsView {
  View view;
  int64_t stride = 0;
};

RowsView ReadMatrix(Lowering& lowering, const Value& value, const AxisOrder& order);
RowsView WriteResult(Lowering& lowering, const Epilogue& epilogue);

}  // namespace graphweld
