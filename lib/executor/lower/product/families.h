// The families that are built on matrix products, other than convolutions.
#pragma once

#include "executor/lower/lowering.h"

namespace graphweld {

// MatMul, Gemm and MatMulNBits with a constant matrix on the right, and what follows them.
bool LowerLinear(Lowering& lowering, const Node& node);
// Any other MatMul or Gemm.
bool LowerMatMul(Lowering& lowering, const Node& node);
// What the pass `einsum` leaves: diagonals, and three operands or more.
bool LowerEinsum(Lowering& lowering, const Node& node);

// LSTM, GRU and RNN.
bool LowerRecurrent(Lowering& lowering, const Node& node);

}  // namespace graphweld
