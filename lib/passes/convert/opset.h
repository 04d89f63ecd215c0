// Raising a model's opset. It is not a pass, since no part of it can be skipped.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace graphweld {

// Throws kUsage or kUnsupported.
void RaiseOpset(Model& model, int opset);
// Raises the nodes that are older than the model's opset: new ones, and Upsample and Scatter where that opset
// no longer has them.
void RaiseOlderNodes(Model& model);
// Warnings about operators that ONNX Runtime had at the `old` opset, and lacks at the model's.
std::vector<std::string> LostKernels(const Model& model, int old);

}  // namespace graphweld
