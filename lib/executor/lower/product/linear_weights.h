// The constant right operand of MatMul, Gemm and MatMulNBits, in whichever form the model stores it.
#pragma once

#include <optional>

#include "executor/lower/product/product.h"

namespace graphweld {

struct LinearWeights {
  kernels::ProductShape shape;  // Without its rows.
  Weights weights;
  WeightLayout layout;
  const Value* addend = nullptr;  // The node's own bias.
};

// Empty for any other node, and where no kernel reads the operand as it is. `level` is the plan's, and
// decides whether quantized weights may be multiplied by rounded activations.
std::optional<LinearWeights> LinearWeightsOf(const Node& node, int level);

}  // namespace graphweld
