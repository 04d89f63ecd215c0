// The families of transformers and recurrent networks. All work in float32.
#pragma once

#include "executor/lowering.h"

namespace graphweld {

// MatMul and Gemm with a constant matrix on the right, and what follows them.
bool LowerLinear(Lowering& lowering, const Node& node);
// Any other MatMul or Gemm.
bool LowerMatMul(Lowering& lowering, const Node& node);

// MatMulInteger with constant weights, summed exactly by the float product.
bool LowerMatMulInteger(Lowering& lowering, const Node& node);
bool LowerDynamicQuantizeLinear(Lowering& lowering, const Node& node);

bool LowerAttention(Lowering& lowering, const Node& node);
bool LowerRotaryEmbedding(Lowering& lowering, const Node& node);

// LayerNormalization and RMSNormalization, or the Add that feeds one.
bool LowerRowNormalization(Lowering& lowering, const Node& node);
// GroupNormalization and InstanceNormalization.
bool LowerGroupNormalization(Lowering& lowering, const Node& node);

// Softmax and LogSoftmax.
bool LowerSoftmax(Lowering& lowering, const Node& node);
bool LowerReduction(Lowering& lowering, const Node& node);

// LSTM, GRU and RNN.
bool LowerRecurrent(Lowering& lowering, const Node& node);

}  // namespace graphweld
