// The sizes that a node lines up with each other, such as "the mask is as long as the cache and the new
// tokens together".
#pragma once

#include <vector>

#include "graph/graph.h"

namespace graphweld {

struct ShapeEquation {
  Expr left, right;
};

// An inferred node's equations, apart from those that are proven already. Open sizes that are broadcast
// together are listed, although one of them may be 1.
std::vector<ShapeEquation> ShapeEquationsOf(const Node& node);

}  // namespace graphweld
