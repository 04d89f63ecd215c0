// Makes a model of some nodes of another.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace graphweld {

struct ExtractedModel {
  Model model;
  std::vector<const Node*> sources;  // By the id of a node, the one that it is a copy of.
};

// `nodes` are sorted, and read only constants, `inputs` and each other. They come with their subgraphs, and
// share their tensors' bytes with `model`. What each plan would copy and never read is left out: names that
// no message shows, and the shapes that inference gives again.
ExtractedModel ExtractModel(const Model& model, std::span<const Value* const> inputs,
                            std::span<const Node* const> nodes, std::span<const Value* const> outputs);

// Whether two extracted models without subgraphs differ only in names and open dimensions.
bool ComputeTheSame(const Model& a, const Model& b);

}  // namespace graphweld
