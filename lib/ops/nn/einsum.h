// Einsum's equation, with ellipses and the implicit output spelled out.
#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace graphweld {

// A label for each axis: a letter's code, or -1, -2, ... for the axes of an ellipsis, counted from its end.
struct EinsumLabels {
  std::vector<std::vector<int>> inputs;
  std::vector<int> output;
};

// Throws kInput when the equation is malformed or does not fit operands of these ranks.
EinsumLabels ParseEinsum(std::string_view equation, std::span<const int> ranks);

}  // namespace graphweld
