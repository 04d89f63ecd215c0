// Turns the OperatorSignature of an operator outside the standard into ONNX's form of a schema.
#pragma once

#include "ops/schema/definition.h"

namespace graphweld {

// Operands may be tensors of any element type: the operator's definition checks them.
void DeclareSignature(const OperatorSignature& signature, onnx::OpSchema& schema);

}  // namespace graphweld
