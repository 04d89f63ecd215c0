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

// The operands are multiplied from left to right, each time as batches of matrices. These are the labels of
// the product so far and of the next operand, by their part in that multiplication.
struct EinsumRoles {
  std::vector<int> Kept() const;  // Those of its result: the batch, the rows and the columns.

  std::vector<int> batch, rows, columns, summed;
};
EinsumRoles RolesOf(const EinsumLabels& labels, const std::vector<int>& so_far, size_t operand);

}  // namespace graphweld
