// Learns from the samples what a float model's tensors hold, and fits scales, ranges and weights to that.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "precision/fit/channel_scales.h"
#include "precision/measure/stepped_run.h"
#include "precision/samples/samples.h"
#include "precision/write/lowered_model.h"

namespace graphweld::precision {

class Calibration {
 public:
  // Finds the layers, and gives each its usual precision. `options` and `progress` must outlive this.
  Calibration(Model model, const PrecisionOptions& options, PlanOptions plan, const ShowProgress& progress);

  // The first run on each sample, which also sorts them. Throws kUnsupported if the model cannot be run.
  void Survey(Samples& samples);
  // Rescales channels so that they round better, and checks that the outputs stay. If they do not, it undoes
  // that and returns why. Needs a survey.
  std::string Equalize(const Samples& samples);
  // Without samples, weights are rounded by their own values alone.
  void Fit(const Samples* samples);

  // With the layers in the precisions that they have now. One that cannot have its own is raised.
  LoweredModel Write();

  const Model& model() const { return model_; }
  std::vector<Layer>& layers() { return layers_; }
  const NodeIds& kept() const { return kept_; }
  const Fitting& fitting() const { return fitting_; }
  SteppedRun& run();                   // Of the float model. It watches the nodes of all layers.
  void ReleaseRun() { run_.reset(); }  // Frees its packed weights until it is asked for again.

 private:
  // Calls `see` for each tensor that int8 would round, with the number of axes after its channels.
  using SeeTensor = std::function<void(const Value&, const Tensor&, int trailing_axes)>;
  Interceptor WatchRoundedTensors(SeeTensor see) const;

  void FitLayers(std::span<const size_t> chosen, const Samples* samples, bool fits_grids);
  std::vector<float> LeastScalesOf(const Layer& layer) const;
  NodeIds HalfNodes() const;

  Model model_;
  const PrecisionOptions& options_;
  const PlanOptions plan_;
  const ShowProgress& progress_;
  Machine machine_;
  const NodeIds kept_;
  std::vector<Layer> layers_;
  std::optional<SteppedRun> run_;
  StatisticsByValue statistics_;
  std::map<int, float> magnitudes_;  // For float16: the greatest of each value, by id.
  Fitting fitting_;
};

}  // namespace graphweld::precision
