// QuantizeLinear and DequantizeLinear, for one scale, one along an axis, or one for each block.
#pragma once

#include "ops/schema/definition.h"

namespace graphweld {

// Inference throws kInput for a scale or zero point that is proven not to fit the operand.
void InferQuantizeLinear(Inference& op);
void InferDequantizeLinear(Inference& op);
void EvaluateQuantizeLinear(Evaluation& op);
void EvaluateDequantizeLinear(Evaluation& op);

}  // namespace graphweld
