// How far one model's outputs are from another's.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "ops/reference/datum.h"
#include "precision/precision_report.h"

namespace graphweld::precision {

// Sums over the elements that are finite in the expected tensor. A tensor of another shape counts as all
// wrong, and one that is not finite where it should be as infinitely so.
struct Deviation {
  static Deviation Between(const Datum& expected, const Datum& actual);
  void Add(const Deviation& other);
  double Relative() const;  // In the L2 norm.

  double expected = 0, actual = 0, difference = 0;  // Of squares.
};

// Gathers the report's figures, sample by sample.
class OutputErrors {
 public:
  explicit OutputErrors(const Graph& graph);
  void Add(std::span<const Datum> expected, std::span<const Datum> actual);
  std::vector<OutputError> Figures() const;

 private:
  struct Tally {
    Deviation total;
    double worst = 0, cosines = 0;
    int64_t samples = 0, rows = 0, agreeing_rows = 0;
  };

  const Graph& graph_;
  std::vector<Tally> tallies_;
};

// One squared relative error for all outputs, to rank layers by. Class scores count by what changes their
// probabilities, and outputs that the graph also reads, such as caches, count less than its final results.
double OutputCost(const Graph& graph, std::span<const Datum> expected, std::span<const Datum> actual);

}  // namespace graphweld::precision
