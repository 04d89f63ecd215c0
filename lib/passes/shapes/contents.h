// What a tensor of any size holds, where that follows from how it is made: masks, positions and indices.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace graphweld {

// The element at index (i, j, ...) is offset + i steps[0] + j steps[1] + ... An axis of length 1 has step 0.
struct Progression {
  Expr offset;
  std::vector<Expr> steps;

  bool operator==(const Progression&) const = default;
};
// Empty unless the value is an integer tensor that is proven to be such a progression.
std::optional<Progression> ProgressionOf(const Value& value);
// 0, 1, 2, ... in row-major order.
Progression Counting(const Shape& shape);

// The scalar that every element is; no tensor if that is not proven.
Tensor FillOf(const Value& value);

}  // namespace graphweld
