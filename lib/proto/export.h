// From the IR to ONNX's messages.
#pragma once

#include <unordered_map>

#include "graph/graph.h"

namespace graphweld {

class ModelMessage;

// By id, the type that ONNX's inference gives a value, where it may differ from the true one. It has no shape
// where that cannot be foreseen. See ops/infer/onnx_disagreements.h.
using OnnxView = std::unordered_map<int, Type>;

// Nodes are sorted, and names are unique across scopes. The model's interface keeps its names, and so does
// that of a foreign operator's subgraph, as the operator may look them up. Each constant in use is an
// initializer of the innermost graph that encloses its uses, or a Constant node in a function. Large ones are
// payloads that share the model's bytes.
//
// An output that cannot carry its declared name (an input, an outer value, or one that fills two outputs)
// gets an Identity. A size that contradicts `view` is declared as unknown.
ModelMessage ExportModel(const Model& model, const OnnxView& view = {});

}  // namespace graphweld
