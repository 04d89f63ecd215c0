// Tells data from structure. Data (pixels, activations, embeddings) may hold any numbers. Structure (shapes,
// positions, masks) holds exact ones that rewrites rely on, so it is never replaced or perturbed.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace graphweld {

// Answers are worked out on demand and kept, so the model may grow between questions.
class DataFlow {
 public:
  bool IsData(const Value& value) { return FactsOf(value).is_data; }
  // The longest chain of nodes from an input. A value can depend only on shallower ones.
  int DepthOf(const Value& value) { return FactsOf(value).depth; }

 private:
  struct Facts {
    int depth = -1;  // -1 until it is worked out.
    bool is_data = false;
  };
  Facts FactsOf(const Value& value);
  Facts& EntryOf(const Value& value);

  std::vector<Facts> facts_;  // By value id.
};

}  // namespace graphweld
