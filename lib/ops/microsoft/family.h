// What the files that define ONNX Runtime's operators share.
#pragma once

#include "ops/expansion/expansion.h"
#include "ops/schema/families.h"

namespace graphweld {

constexpr Operator MicrosoftOperator(std::string_view name, void (*expand)(Expansion&),
                                     OperatorSignature signature, unsigned traits = 0) {
  return {
      .name = name, .traits = traits, .domain = "com.microsoft", .signature = signature, .expand = expand};
}

// The operands of a product of integers that gives floats. The zero points and the bias may be null.
struct ScaledProduct {
  Value *a, *a_scale, *a_zero_point;
  Value *b, *b_scale, *b_zero_point;
  Value* bias;
};
Value* MultiplyAndScale(Expansion& op, const ScaledProduct& product);

}  // namespace graphweld
