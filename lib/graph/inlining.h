// Replacing a node by the graph that it runs. Passes, which must check the result, use
// passes/cleanup/inline_functions.h.
#pragma once

#include <span>
#include <vector>

#include "graph/editor.h"

namespace graphweld {

// What the references in a function's body resolve to: the call's attributes, then the function's defaults.
std::vector<Attribute> AttributesOfCall(const Node& call, const Function& function);

// Copies `body` next to `node`, and makes the readers of the node's outputs read those of the copy. Throws
// kInput when the body lacks an output that is read.
void ReplaceByBody(Editor& editor, Node& node, const Graph& body, std::span<Value* const> arguments = {},
                   std::span<const Attribute> attributes = {});

}  // namespace graphweld
