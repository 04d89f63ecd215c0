// Where a change of rounding would grow into a change of value. Every rule of the class `rounding` is held to
// this, so that none needs conditions of its own.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace graphweld {

// Knows which values reach a step (Floor, a Cast to integers, a comparison) or a pole (a divisor, Log, Sqrt)
// through plain arithmetic and data movement alone. It stays right while rewrites keep what values mean.
class RoundingGuard {
 public:
  explicit RoundingGuard(const Model& model) : model_(model) {}

  // Why these nodes, which end in `root`, must keep their rounding; empty if they need not.
  std::string Obstacle(const Node& root, std::span<Node* const> nodes);

 private:
  void MarkAll();
  uint8_t HazardsOf(const Value& value, int depth);

  const Model& model_;
  std::vector<uint8_t> hazards_;  // By value id. Newer values are not listed.
};

// The largest magnitude in a constant that the node adds or subtracts: an operand of Add or Sub, a layer's
// bias, a normalization's shift. 0 if there is none whose id is at least `first_value`.
double LargestOffset(const Node& node, int first_value = 0);

// Refuses to merge or scale an offset of this magnitude. A large offset is there to cancel, against the
// data's mean or against another, and what is left would drown in the rounding of the new constant.
void RequireModestOffset(double magnitude);

// Refuses to merge an addend into an offset so much larger that little of it would be left, as of an epsilon.
void RequireNotAbsorbed(double addend, double offset);

}  // namespace graphweld
