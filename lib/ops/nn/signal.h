// The parameters of DFT, in one form for every opset.
#pragma once

#include <optional>

#include "ops/schema/op.h"

namespace graphweld {

// Empty when it is an input whose value is not known.
std::optional<int> DftAxis(const Op& op, int rank);
// Of the transform, for an operand that is `given` long. An unknown where an input says it and is not known.
Expr DftLength(const Op& op, const Expr& given);
// Whether it makes a real signal from one side of a spectrum.
bool IsRealInverse(const Op& op);

}  // namespace graphweld
