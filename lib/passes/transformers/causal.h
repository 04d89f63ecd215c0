// Proves that a mask is triangular, however it was made.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace graphweld {

// An addend of this size or below hides any score in float32.
inline constexpr double kHidden = -1e30;

// Over the last two axes: one number on and below the diagonal, and one above it.
struct Triangle {
  double lower, upper;
};
std::optional<Triangle> TriangleOf(const Value& mask);

}  // namespace graphweld
