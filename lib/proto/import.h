// From ONNX's messages to the IR. Throws kInput on what cannot be a graph, such as an undefined tensor.
#pragma once

#include "graph/graph.h"

namespace onnx {
class FunctionProto;
}

namespace graphweld {

class ModelMessage;

// Initializers and Constant nodes become constants, stored types go to `declared`, and duplicate node names
// are made unique. Nodes may come in any order. The result is neither validated nor inferred.
Model ImportModel(ModelMessage message);

// Builds the body as a new graph of `model`; the function is not added to `model.functions`. A node's opset
// is the function's for its domain, or else the model's.
Function ImportFunction(const onnx::FunctionProto& proto, Model& model);

}  // namespace graphweld
