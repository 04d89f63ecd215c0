// Rewrite tests: ONNX text in, ONNX text expected. Both models are also run on seeded inputs.
#pragma once

#include <string>

#include "graph/graph.h"
#include "passes/pipeline/pipeline.h"

namespace graphweld {

// A model from ONNX text. Text that starts with its inputs, "(float[N,3] x) => ...", gets a header with this
// opset.
Model TestModel(const std::string& text, int opset = 18);

// The model's nodes, a line each, with tensors numbered in order and small constants in place:
//   t0 = Relu(x)
//   t1 = Reshape(t0, int64[2]{0,-1})
//   return t1
// Attributes at their default are left out, so equal text means equal graphs.
std::string CanonicalText(const Model& model);
// The operators in order, those of subgraphs before their owner: "Conv Relu".
std::string OperatorList(const Model& model);

// Checks that both give the same outputs under the reference evaluation, with each open dimension at 1, at 2
// or more, and at sizes that differ between symbols.
void CheckSameOutputs(const Model& original, const Model& rewritten);

// `passes` are passes or rules, separated by commas, run to a fixed point at -O3. Empty: the default
// pipeline.
Pipeline TestPipeline(const std::string& passes);
// Runs the pipeline, writes the result and reads it back, checks that it computes the same, and gives it.
Model Rewritten(const Pipeline& pipeline, const std::string& text, int opset = 18, bool portable = true);

// `expected` is ONNX text, or only a list of operators as OperatorList gives it.
void CheckRewrite(const std::string& passes, const std::string& text, const std::string& expected,
                  int opset = 18);
// Must not fire.
void CheckUnchanged(const std::string& passes, const std::string& text, int opset = 18);

}  // namespace graphweld
