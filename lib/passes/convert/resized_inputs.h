// What other input sizes mean for the sizes that an exporter baked into the graph.
#pragma once

#include "graph/graph.h"

namespace graphweld {

// `model` is a copy of `before` whose inputs were given other sizes, and which may have been cut since. Gives
// each constant Reshape target the new sizes where only one reading of it is possible. Throws kInput, naming
// the node, where one that ran no longer does or would mix up the elements.
void FollowResizedInputs(Model& model, const Model& before);

}  // namespace graphweld
