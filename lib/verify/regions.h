// Cuts a pair of models around nodes that both have and that are not to be run. The operands of such a held
// node become outputs, and its results become inputs.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "verify/model_pair.h"

namespace graphweld {

struct Regions {
  ModelPair pair;
  // For each output, the held node that reads it; for each input, the one that gave it. -1 for the model's
  // own. Outputs that are plainly the same in both models are left out.
  std::vector<int> readers, writers;
};

// The nodes of the main graphs that have no kernel. Throws kUnsupported when they are not the same in both.
std::vector<NodePair> OpaqueNodes(const ModelPair& pair);

// Replaces each If that holds an opaque node by one of its branches, and makes its condition an output.
// Returns whether there was one.
bool ForceBranches(ModelPair& pair, bool condition);

// Nodes that do the same work and give floats of static shapes, so that their results can be generated.
std::vector<NodePair> UntouchedNodes(const ModelPair& shaped);

// With `like_operands`, a result whose shape is neither inferred nor stored has that of the first operand.
Regions CutAround(const ModelPair& shaped, std::span<const NodePair> held, bool like_operands);

// Some outputs of the regions, with only the nodes and inputs that they need.
struct GraphPiece {
  ModelPair pair;
  std::vector<int> inputs;  // The place of each among the inputs of the regions.
};
GraphPiece PieceOf(const Regions& regions, std::span<const int> outputs);

// Divides the outputs among pieces of about this size.
std::vector<std::vector<int>> GroupOutputs(const Regions& regions, double bytes);

}  // namespace graphweld
