// Time estimated from counts: a step costs a fixed overhead plus the longer of its arithmetic and its memory
// traffic. The rates are constants, so an estimate is the same on every machine; only ratios mean much.
#pragma once

#include <optional>
#include <span>

#include "graph/graph.h"

namespace graphweld {

// These need static shapes (see WithShapes), and give nothing where one is missing.

// One kernel for the node. Views and arithmetic on shapes cost nothing.
std::optional<double> EstimateSeconds(const Node& node);
// One kernel for all these nodes: values that only they read never reach memory.
std::optional<double> EstimateFusedSeconds(std::span<const Node* const> nodes);
// The whole model with a kernel for each node, and with elementwise and row-wise nodes joined to their
// producers as the executor joins them.
std::optional<double> EstimateSeconds(const Model& model);
std::optional<double> EstimateFusedSeconds(const Model& model);

}  // namespace graphweld
