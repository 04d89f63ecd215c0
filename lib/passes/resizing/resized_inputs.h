// What other input sizes mean for the sizes that an exporter baked into the graph.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace graphweld {

// `model` is a copy of `before` whose inputs were given other sizes or opened, and which may have been cut
// since. Makes the Reshapes, Expands, Slices and constants that hold an old size follow the new one. Throws
// kInput, naming the node, where one that ran no longer does or would mix the rows of a batch.
//
// If a fixed size was changed, returns the model as it was at the old sizes, with the same ids.
std::optional<Model> FollowResizedInputs(Model& model, const Model& before);

}  // namespace graphweld
