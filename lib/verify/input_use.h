// What a graph does with an input, as far as that limits the values which make sense for it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace graphweld {

struct InputUse {
  std::optional<int64_t> table_rows;  // It holds indices, all below this.
  std::optional<int64_t> longest;     // It holds lengths of sequences, up to this.
  bool is_mask = false;
  bool is_count = false;  // A size, a divisor or a number of iterations: small and positive.
  std::vector<double> compared_with;
};

// Follows the input through the operators that keep its values. Its model should have static shapes.
InputUse FindUse(const Value& input);

}  // namespace graphweld
