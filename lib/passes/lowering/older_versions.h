// Writing a node as an older version of its own operator.
#pragma once

#include <vector>

#include "rewrite/builder.h"

namespace graphweld {

// Whether the node, as it stands, is valid at that opset and means the same there.
bool FitsOlderVersion(Node& node, int opset);

// The node's results, from the version of its operator that the model's opset has. Refuses what needs a
// parameter or a type that came later.
std::vector<Value*> AsOlderVersion(Builder& builder, const Node& node);

// Whether the node is a Reshape whose `allowzero` is not proven idle.
bool MayNeedAllowZero(const Node& node);

}  // namespace graphweld
