// From the IR to ONNX's messages.
#pragma once

#include "graph/graph.h"

namespace graphweld {

class ModelMessage;

// Nodes are sorted, and names are unique across scopes, with the interface's unchanged. Each constant in use
// is an initializer of the innermost graph that encloses its uses, or a Constant node in a function. Large
// ones are payloads that share the model's bytes.
//
// An output that cannot carry its declared name (an input, an outer value, or one that fills two outputs)
// gets an Identity.
ModelMessage ExportModel(const Model& model);

}  // namespace graphweld
