// Symbolic type inference over nodes and models. It starts from the inputs' declarations and the constants;
// stored value_info is trusted only for the element types of opaque operators.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace graphweld {

// What the node's operator makes of its inputs' types. Throws kInput when the node cannot run.
std::vector<Type> OutputTypes(const Node& node);

// Sets the types of the node's outputs, and those inside its subgraphs. A dimension that stays unknown keeps
// its identity. Returns whether a type changed. Throws kInput when the node cannot run.
bool InferNode(Node& node);
// The same, but a node that cannot run keeps what was known.
bool TryInferNode(Node& node);

// Infers a graph from the types that its inputs have now, and forgets what was known of its other values.
void InferGraph(const Graph& graph);

// Infers every value. A node that cannot run gets unknown outputs: it may lie in a branch that is never
// taken. A symbolic input dimension is taken to be at least 1, unless it is the axis along which the input is
// concatenated or is a cache's length, as those start empty. Two axes of one name get one
// symbol only where the graph combines them (ops/infer/input_dimensions.h).
void InferModel(Model& model);

// For a loaded model: checks each node against its schema, and infers. Throws kInput, naming the node.
void ValidateModel(Model& model);

}  // namespace graphweld
