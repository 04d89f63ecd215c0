// Verification must accept what the built-in rewrites make of any graph.
#pragma once

#include <cstdint>
#include <string>

#include "fuzz/graphs/generator.h"

namespace graphweld::fuzz {

// Optimizes and verifies as the main job does, and then compares the two graphs as `verify` does. Gives the
// first complaint, or nothing: it is a false alarm, or a rewrite that is wrong on extreme values.
std::string FindAlarm(const RandomGraph& graph, uint64_t seed);

}  // namespace graphweld::fuzz
