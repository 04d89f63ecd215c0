// What must hold for every valid graph.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "fuzz/graphs/generator.h"

namespace graphweld::fuzz {

struct Tally {
  int64_t comparisons = 0;
  int64_t excused = 0;                      // Disagreements that rounding explains.
  std::map<std::string, int64_t> rewrites;  // By pass or rule.
};

// Inferred types hold; the optimized and rewritten model computes the same, exactly so at -O1, and with a
// shuffled worklist too; plans compute the same as the reference. The seed picks levels, opsets and targets.
// Gives the first fault, or nothing.
std::string FindFault(const RandomGraph& graph, uint64_t seed, Tally& tally);

// The graph cut off at the first tensor that shows a fault.
RandomGraph Shrunk(RandomGraph graph, uint64_t seed);

// Damages the graph in a few places, and writes it to `path` unless that is empty. Loading, optimizing and
// running it may each be refused. Gives the message of an internal error, or nothing.
std::string FindFaultWhenDamaged(const RandomGraph& graph, uint64_t seed, const std::string& path = "");

// For other runtimes: writes FOLDER/model.onnx, optimized.onnx, and the inputs and the reference's outputs as
// input_K.pb and output_K.pb. Half of the optimized models have a data file. The outputs are left out where
// rounding or a runtime's own ways decide them.
void SaveCase(const RandomGraph& graph, uint64_t seed, const std::string& folder);

}  // namespace graphweld::fuzz
