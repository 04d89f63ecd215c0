// Operands that were made for an old size: a class token, a zero state, a mask, positions.
#pragma once

#include <vector>

#include "passes/resizing/factors.h"

namespace graphweld {

// Axes of a node's operands that must have one size.
struct LinedUpAxes {
  struct Member {
    int operand, axis;
  };
  std::vector<Member> members;
  bool broadcasts = true;  // An axis of 1 fits any size.
};
std::vector<LinedUpAxes> LinedUpAxesOf(const Node& node);

// `value`, whose `axis` has the old size of `wanted`, for the new size. Refuses unless it only repeats itself
// along the factors that change, or counts positions along them.
Value* Stretched(Builder& builder, Value* value, int axis, const FactoredAxis& wanted, bool broadcasts);

}  // namespace graphweld
