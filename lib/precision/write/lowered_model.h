// Writes a float model's layers in their precisions, in the standard forms that runtimes make fast kernels
// of.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "precision/fit/activation_grid.h"
#include "precision/fit/weight_rounding.h"
#include "precision/structure/half_nodes.h"

namespace graphweld::precision {

// Where a node of a layer went: the values that stand for its operands, by position, and for its results. The
// result of an int8 convolution comes after its Relu and its rounding.
struct LoweredNode {
  std::vector<const Value*> operands, results;
  ActivationGrid operand_grid;  // For int8.
};

struct LoweredModel {
  Model model;                       // Nodes and values that remain keep their ids.
  std::map<int, LoweredNode> nodes;  // By the id of the float model's node.
};

// All that was fitted.
struct Fitting {
  std::vector<RoundedWeights> weights;  // By layer.
  std::map<int, ActivationGrid> grids;  // By the id of the value.
};

LoweredModel WriteIntegerLayers(const Model& model, std::span<const Layer> layers, const Fitting& fitting,
                                const NodeIds& kept);

// `half` is what FindHalfNodes gives.
LoweredModel WriteHalfLayers(const Model& model, std::span<const Layer> layers, const NodeIds& half);

}  // namespace graphweld::precision
