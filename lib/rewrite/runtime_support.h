// What the schemas allow but ONNX Runtime's CPU kernels do not. A written model must run where the original
// did, so the Builder asks here about each node that it makes for a portable model.
#pragma once

#include <string>

#include "graph/graph.h"

namespace graphweld {

// Why `node` may fail where the nodes that lead to `anchor` ran: there is no kernel for its element type, or
// the kernel refuses an axis that may be empty. Empty if neither holds, or if those nodes fail alike.
std::string RuntimeObstacle(const Node& node, const Node& anchor);

}  // namespace graphweld
