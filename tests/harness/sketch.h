// A short notation for test graphs that stands for ONNX text at any opset and element type:
//
//   inputs  T[N,4] x, bool[4] c, T[...] of_unknown_rank
//   nodes   a, b = Split<axis=1>(Add(x, 3))   y = MatMul(a, T[2,8])
//
// Calls nest. A number has the element type of the tensor beside it, [0,1] is int64, [0.5,1] is float32,
// int32[2]{0,1} is spelt out, T[2,8] holds seeded positive numbers, and _ leaves an operand out. Parameters
// become attributes or inputs as the opset wants. Names that start with y are the outputs.
#pragma once

#include <string>

#include "support/element_type.h"

namespace graphweld {

// `type` is what T stands for. Throws kInput.
std::string SketchText(const std::string& inputs, const std::string& nodes, int opset = 18,
                       ElementType type = ElementType::kFloat32);

}  // namespace graphweld
