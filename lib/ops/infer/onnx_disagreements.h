// ONNX's own shape inference gives some nodes other sizes than they have when they run, and its full check
// then rejects a model that declares the true ones.
#pragma once

#include "graph/graph.h"
#include "proto/export.h"

namespace graphweld {

// Rewrites such nodes, with their meaning unchanged, where there is a form that ONNX infers rightly.
void RestateMisinferredNodes(Model& model);

// What ONNX infers for the results of the misinferred nodes that remain, and for the values that follow from
// them.
OnnxView OnnxViewOf(const Model& model);

}  // namespace graphweld
