// Replacing one runtime's operators by standard ones. It is not a pass, since no part of it can be skipped.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace graphweld {

// Replaces the operators of com.microsoft, those that ONNX Runtime adds to the default domain, and the
// experimental ones. Raises the opset only if a replacement cannot be written at the model's. Returns notes
// for the user. Throws kUnsupported with a node that has no standard form.
std::vector<std::string> UseStandardOperators(Model& model);

}  // namespace graphweld
