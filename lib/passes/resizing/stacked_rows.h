// Gives a batch to a graph that was made for one sample and has no axis left for it, as after a Reshape to
// [tokens, features]. Each tensor that depends on the sample gets a new first axis, and each node is made
// again for the axes after it. The passes then merge what they can.
#pragma once

#include <map>

#include "graph/graph.h"

namespace graphweld {

// `model` is inferred, and `axes` has, by the id of each batched input, its axis of 1 that becomes `batch`.
// Returns false, with the model unusable, if a node has no such form.
bool StackRows(Model& model, const std::map<int, int>& axes, const Expr& batch);

}  // namespace graphweld
