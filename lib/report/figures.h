// What can be counted in a graph without running it. Each figure is complete or it is empty.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "graph/graph.h"
#include "verify/inputs.h"

namespace graphweld {

struct GraphFigures {
  int64_t operations = 0;                    // As CountOperations.
  std::map<std::string, int64_t> operators;  // The same by type; other domains as "domain.Op".
  int opset = 0;
  int64_t weights = 0, weight_bytes = 0;  // Constants and inputs' defaults: elements and bytes.
  std::optional<int64_t> file_bytes;

  // At the test shapes. Of an If whose condition is open, the costlier branch counts.
  std::optional<double> flops;
  std::optional<double> peak_activation_bytes;  // Live at once, in the stored order, with views free.
  std::optional<double> bytes_moved;            // Read and written by all nodes.
};

// The figures that need no shapes.
GraphFigures CountFigures(const Model& model);
// Each operator of either graph, with its count in both.
std::map<std::string, std::pair<int64_t, int64_t>> OperatorCounts(const GraphFigures& before,
                                                                  const GraphFigures& after);

// Calls `count` with the model as it is at these input shapes, its local functions inlined. No other thread
// may read the model meanwhile: see SavedTypes.
void AtShapes(const Model& model, const NamedShapes& shapes, const std::function<void(const Model&)>& count);
// Adds the other figures, from such a model.
void AddCosts(const Model& shaped, GraphFigures& figures);

// The share of `before` that was saved: 0 when nothing was, and empty when either is unknown.
std::optional<double> ShareSaved(std::optional<double> before, std::optional<double> after);

}  // namespace graphweld
