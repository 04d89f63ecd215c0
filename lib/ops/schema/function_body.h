// The bodies with which ONNX defines some operators in terms of others.
#pragma once

#include <span>

#include "graph/graph.h"
#include "ops/reference/datum.h"

namespace graphweld {

bool HasFunctionBody(const Node& node);

// Builds the body for these operands as a graph of `scratch`. Throws kUnsupported when there is none.
Function FunctionBodyOf(const Node& node, std::span<const Datum> inputs, Model& scratch);

}  // namespace graphweld
