// The families that work on the one-byte codes of a quantized model. prepare/quantization/rewrites.h brings
// every such model into the forms that they match.
#pragma once

#include "executor/lower/lowering.h"

namespace graphweld {

// MatMulInteger and ConvInteger, summed exactly, and what follows them.
bool LowerMatMulInteger(Lowering& lowering, const Node& node);
bool LowerConvInteger(Lowering& lowering, const Node& node);

// A MaxPool of codes, or an average from its DequantizeLinear to its QuantizeLinear.
bool LowerPoolOfCodes(Lowering& lowering, const Node& node);
bool LowerResizeOfCodes(Lowering& lowering, const Node& node);
bool LowerTableLookUp(Lowering& lowering, const Node& node);
bool LowerDynamicQuantizeLinear(Lowering& lowering, const Node& node);

}  // namespace graphweld
