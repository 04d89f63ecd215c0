// Seeded random graphs.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"
#include "ops/reference/datum.h"

namespace graphweld::fuzz {

struct RandomGraph {
  Model model;  // Validated.
  // Sets of inputs: two of different sizes, and one with ties and zeros and every open dimension at 1. The
  // model may refuse some of them.
  std::vector<std::vector<Datum>> inputs;
};

RandomGraph GenerateGraph(uint64_t seed);
// A stored graph with random inputs. A dimension named d3_5 is 3 in the first set and 5 in the second.
RandomGraph WithRandomInputs(Model model, uint64_t seed);

}  // namespace graphweld::fuzz
