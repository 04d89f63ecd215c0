// Turns a valid graph into a well-formed one that may mean nothing.
#pragma once

#include "fuzz/graphs/random.h"

namespace onnx {
class GraphProto;
}

namespace graphweld::fuzz {

// Changes one attribute, constant or operand. Throws kInput when the part that it picked does not exist.
void Damage(Random& random, onnx::GraphProto& graph);

}  // namespace graphweld::fuzz
