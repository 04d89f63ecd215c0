// Measures a lowered model against the float one: layer by layer, and whole. Both allow for the rounding of
// activations that runtimes add on their own, to multiply by integer weights.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "precision/measure/output_errors.h"
#include "precision/measure/stepped_run.h"
#include "precision/samples/samples.h"
#include "precision/write/lowered_model.h"

namespace graphweld::precision {

struct LayerError {
  Deviation deviation;   // Of its results, on the float model's operands.
  double explained = 0;  // The sum of squares that its rounding is expected to add.
  double work = 0;       // Multiplications.

  bool is_measured() const { return work > 0; }
  double Bound() const;  // For deviation.Relative().
};

class LoweredErrors {
 public:
  // `reference` runs the float model and watches the nodes of all its layers. All these must outlive this.
  LoweredErrors(SteppedRun& reference, const Graph& graph, std::span<const Layer> layers,
                const Fitting& fitting, const LoweredModel& lowered, const NodeIds& kept);

  // Adds to the entries of `errors` that `chosen` lists. Returns the float model's outputs.
  std::vector<Datum> MeasureLayers(const Inputs& inputs, std::span<const size_t> chosen,
                                   std::span<LayerError> errors);

  // For each of `chosen`, in rising order: the OutputCost of lowering that layer alone.
  std::vector<double> MeasureCosts(const Inputs& inputs, std::span<const Datum> expected,
                                   std::span<const size_t> chosen, const ShowProgress& progress);

 private:
  using Pieces = std::map<int, Piece>;  // By the id of the float model's node.

  std::vector<Datum> RunLowered(size_t layer, const Node& node, std::vector<Datum> operands,
                                Pieces& pieces) const;
  Tensor RoundedOperand(size_t layer, const Node& node, const Tensor& operand) const;
  double ExplainedError(size_t layer, const Node& node, const Tensor& operand, const Tensor& result) const;

  SteppedRun& reference_;
  const Graph& graph_;
  std::span<const Layer> layers_;
  const Fitting& fitting_;
  const LoweredModel& lowered_;
  const NodeIds& kept_;
};

// Runs the whole lowered model on the held-out samples. `expected` gives the float model's outputs for each
// in turn.
std::vector<OutputError> MeasureOutputs(const Graph& graph, std::span<const Layer> layers,
                                        const Fitting& fitting, const Model& lowered, const Samples& samples,
                                        const PlanOptions& options,
                                        const std::function<std::vector<Datum>(const Inputs&)>& expected);

}  // namespace graphweld::precision
