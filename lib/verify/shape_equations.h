// The equations between dimensions that a model's nodes need, such as "the mask is as long as the cache and
// the new tokens together", and sizes that solve them.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"
#include "symbolic/evaluation.h"

namespace graphweld {

struct ShapeEquation {
  Expr left, right;
};

// Those of the inferred model, each once, in the order of its nodes. Dimensions that are broadcast together
// are taken to be equal: a size of 1 would also run, but would leave the graph's arithmetic on sizes
// untested.
std::vector<ShapeEquation> ShapeEquationsOf(const Model& model);

// Moves the `free` variables as little as makes each equation hold, while the earlier ones stay true. An
// equation that no single variable can mend is passed over.
void SolveShapes(std::span<const ShapeEquation> equations, std::span<const Expr> free, Bindings& sizes);

}  // namespace graphweld
