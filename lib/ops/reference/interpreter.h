// The reference evaluation of nodes and models: slow, simple, and the same on every CPU.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "ops/reference/datum.h"

namespace graphweld {

// Gives the run-time value of something that a subgraph captures. Constants are not asked for.
using CaptureLookup = std::function<Datum(const Value&)>;

// Evaluates one node, a call of a local function too. `inputs` and the result have an entry for each of the
// node's inputs and outputs. Throws kUnsupported, naming the operator, kInput or kLimit.
std::vector<Datum> EvaluateNode(const Model& model, const Node& node, std::span<const Datum> inputs,
                                const CaptureLookup& captures = {});

// `inputs` has an entry for each input of the main graph; an empty one takes the input's default.
std::vector<Datum> EvaluateModel(const Model& model, std::span<const Datum> inputs);

// What is missing to evaluate this node or its subgraphs ("operator com.microsoft.MoE", "Cast to string");
// empty when nothing is known to be.
std::string MissingKernel(const Model& model, const Node& node);

}  // namespace graphweld
