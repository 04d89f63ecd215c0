// Sizes for a model's open dimensions that solve the equations of its nodes.
#pragma once

#include <span>
#include <vector>

#include "ops/infer/shape_equations.h"
#include "symbolic/substitution.h"

namespace graphweld {

// Those of the inferred model, each once, in the order of its nodes.
std::vector<ShapeEquation> ShapeEquationsOf(const Model& model);

// Moves the `free` variables as little as makes each equation hold, while the earlier ones stay true. An
// equation that no single variable can mend is passed over.
void SolveShapes(std::span<const ShapeEquation> equations, std::span<const Expr> free, Bindings& sizes);

}  // namespace graphweld
