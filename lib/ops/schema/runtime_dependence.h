// Nodes whose result depends on the runtime: ONNX Runtime departs from the specification, or the
// specification is silent. The optimizer neither folds nor rewrites them, so each runtime keeps its own
// answer. scripts/compare_operators.py finds them, and docs/operators.md lists them.
#pragma once

#include <span>

#include "graph/graph.h"
#include "ops/reference/datum.h"

namespace graphweld {

enum class RuntimeDependence { kNone, kValues, kShape };

// By the node's parameters, its operands' types, and those operands that are known. `operands`, if given, has
// the value of each input.
RuntimeDependence RuntimeDependenceOf(const Node& node, std::span<const Datum> operands = {});

inline bool IsRuntimeDependent(const Node& node, std::span<const Datum> operands = {}) {
  return RuntimeDependenceOf(node, operands) != RuntimeDependence::kNone;
}

}  // namespace graphweld
