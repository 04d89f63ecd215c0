// Which nodes compute in float16.
#pragma once

#include <functional>
#include <span>

#include "precision/structure/kept_nodes.h"
#include "precision/structure/layers.h"

namespace graphweld::precision {

// Whether numbers of this greatest magnitude keep float16's relative precision, with room for other inputs.
bool FitsFloat16(double largest);

// Whether no sample has shown that the value does not fit.
using FitsOnSamples = std::function<bool(const Value&)>;

// The products, and the nodes on the way from one to the next that can neither overflow nor lose much. That
// leaves out sums of squares, exponentials, masks, epsilons, positions and index arithmetic, and sums that
// run through the whole model. A layer's nodes are among them only if its precision is kFloat16.
NodeIds FindHalfNodes(const Model& model, std::span<const Layer> layers, const NodeIds& kept,
                      const FitsOnSamples& fits);

// Whether this operand becomes float16 with its node.
bool FollowsNodeType(const Node& node, int operand);

}  // namespace graphweld::precision
