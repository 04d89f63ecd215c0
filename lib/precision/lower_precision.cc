#include "precision/lower_precision.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/traversal.h"
#include "passes/pipeline/pass.h"
#include "precision/allocation.h"
#include "precision/calibration.h"
#include "precision/measure/lowered_errors.h"

namespace graphweld::precision {
namespace {

// Measuring a layer's cost runs the rest of the model. Samples are added while that takes fewer
// multiplications than this in all, and past this many layers the costs of the others are estimated from
// their own errors.
constexpr double kCostWork = 2e11;
constexpr int64_t kMostCostSamples = 4;
constexpr size_t kMostMeasuredCosts = 400;
// Other samples are not quite like the held-out ones, nor other runtimes' sums like ours.
constexpr double kErrorMargin = 1.1;
constexpr size_t kMostSkippedNotes = 10;

// The output that comes nearest to breaking --max-error, and the least value of it that would hold.
std::pair<const OutputError*, double> WorstOutput(const std::vector<OutputError>& outputs) {
  std::pair<const OutputError*, double> worst = {nullptr, 0};
  for (const OutputError& output : outputs) {
    const double error =
        std::max(kErrorMargin * output.relative_error.value_or(0), output.worst_relative_error.value_or(0));
    if (error >= worst.second) worst = {&output, error};
  }
  return worst;
}

class PrecisionJob {
 public:
  PrecisionJob(Model model, const PrecisionOptions& options, const PrecisionContext& context)
      : options_(options),
        context_(context),
        plan_{context.plan.threads, context.plan.target, /*level=*/0},
        calibration_(std::move(model), options, plan_, context.progress) {}

  PrecisionOutcome Run() && {
    const std::string unmeasured = Survey();
    if (unmeasured.empty()) {
      if (std::string fault = calibration_.Equalize(*samples_); !fault.empty())
        outcome_.left_out.push_back({"equalization", {}, std::move(fault)});
    }
    // Generated inputs show which channels are large, but not how real ones go together.
    calibration_.Fit(unmeasured.empty() && options_.samples ? &*samples_ : nullptr);
    errors_.resize(layers().size());
    costs_.resize(layers().size());
    lowered_ = calibration_.Write();
    if (unmeasured.empty()) {
      Refine();
    } else {
      outcome_.notes.push_back("the error of the lower precision was not measured: " + unmeasured);
      if (options_.max_error) outcome_.refusal = "--max-error cannot be promised: " + unmeasured;
    }
    CheckStructure(lowered_.model);
    FillReport();
    outcome_.model = std::move(lowered_.model);
    return std::move(outcome_);
  }

 private:
  std::vector<Layer>& layers() { return calibration_.layers(); }
  LoweredErrors Errors() {
    return {calibration_.run(), calibration_.model().graph(), layers(), calibration_.fitting(),
            lowered_,           calibration_.kept()};
  }

  // Returns why the model cannot be run, if it cannot and the precision can do without.
  std::string Survey() {
    if (!options_.samples && !context_.unrunnable.empty()) return context_.unrunnable;
    try {
      const auto source =
          options_.samples ? options_.samples : GeneratedSamples(calibration_.model(), context_.request);
      calibration_.Survey(samples_.emplace(source, calibration_.model(), context_.progress));
      if (samples_->fitted_count() > 0) return "";
      Require(source->Count() > 0, source->Name(), ": there is no sample");
      const SkippedSample& first = samples_->skipped().front();
      Require(!options_.samples, source->Name(), ": no sample can be used\n", first.name, ": ", first.cause);
      return StrCat("the model refuses generated inputs (", first.cause, "); give --calibration-data");
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnsupported) throw;
      if (options_.precision != Precision::kInt8) return error.what();
      Fail(error.kind(), "int8 needs to run the model, but ", error.what(),
           "\nint8-dynamic and int8-weights do not.");
    }
  }

  void Refine() {
    std::vector<Precision> measured = Precisions();
    Allocation allocation(layers(), MeasureCosts(), options_);
    allocation.Balance();
    for (;;) {
      // A layer that is written in another way is checked again.
      while (measured != Precisions()) {
        lowered_ = calibration_.Write();
        std::vector<size_t> changed = LoweredLayers();
        std::erase_if(changed, [&](size_t i) { return layers()[i].precision == measured[i]; });
        measured = Precisions();
        for (const size_t i : changed) errors_[i] = {};
        Errors().MeasureLayers(samples_->HeldOut(0), changed, errors_);
        EnforceBounds();
      }
      outcome_.report.outputs = OutputErrorsNow();
      const auto [output, error] = WorstOutput(outcome_.report.outputs);
      if (std::isfinite(error) && error <= options_.max_error.value_or(INFINITY)) return;
      if (options_.max_error &&
          allocation.CutCostTo(std::isinf(error) ? 0.5 : 0.9 * std::pow(*options_.max_error / error, 2)))
        continue;
      outcome_.refusal = std::isinf(error)
                             ? StrCat("in ", NameOf(options_.precision), " the output '", output->name,
                                      "' is not finite; --max-error or --keep-precision may help")
                             : StrCat("--max-error ", *options_.max_error,
                                      " cannot be met: even with one layer lowered, the error of '",
                                      output->name, "' is ", error);
      return;
    }
  }

  // The float model's outputs are kept where they take less memory than running it beside the lowered one.
  std::vector<OutputError> OutputErrorsNow() {
    const int64_t room = WeightBytes(calibration_.model()) / 3;
    while (std::ssize(expected_) < samples_->measured_count() && expected_bytes_ < room) {
      for (const Datum& output :
           expected_.emplace_back(calibration_.run().Run(samples_->HeldOut(std::ssize(expected_)))))
        expected_bytes_ += output.tensor.byte_size();
    }
    if (std::ssize(expected_) == samples_->measured_count()) calibration_.ReleaseRun();
    size_t next = 0;
    return MeasureOutputs(calibration_.model().graph(), layers(), calibration_.fitting(), lowered_.model,
                          *samples_, plan_, [&](const Inputs& inputs) {
                            return next < expected_.size() ? expected_[next++]
                                                           : calibration_.run().Run(inputs);
                          });
  }

  std::vector<Precision> Precisions() {
    std::vector<Precision> precisions;
    for (const Layer& layer : layers()) precisions.push_back(layer.precision);
    return precisions;
  }

  std::vector<size_t> LoweredLayers() {
    std::vector<size_t> lowered;
    for (size_t i = 0; i < layers().size(); ++i) {
      if (layers()[i].precision != Precision::kFloat32) lowered.push_back(i);
    }
    return lowered;
  }

  void EnforceBounds() {
    for (const size_t i : LoweredLayers()) {
      const double error = errors_[i].deviation.Relative(), bound = errors_[i].Bound();
      if (error <= bound) continue;
      Layer& layer = layers()[i];
      layer.reason = StrCat("its error is ", error, ", but rounding explains at most ", bound);
      outcome_.left_out.push_back(
          {std::string(NameOf(layer.precision)), {layer.Nodes().front()->Label()}, layer.reason});
      layer.precision = Precision::kFloat32;
    }
  }

  // The layers that were reached and erred most, in their order.
  std::vector<size_t> LayersWorthMeasuring() {
    std::vector<size_t> chosen = LoweredLayers();
    std::erase_if(chosen, [&](size_t i) { return !errors_[i].is_measured(); });
    std::ranges::stable_sort(chosen, std::greater(),
                             [&](size_t i) { return errors_[i].deviation.Relative(); });
    chosen.resize(std::min(chosen.size(), kMostMeasuredCosts));
    std::ranges::sort(chosen);
    return chosen;
  }

  std::vector<LayerCost> MeasureCosts() {
    LoweredErrors measure = Errors();
    std::vector<double> sums(layers().size()), counts(layers().size());
    double work = 0;
    for (int64_t sample = 0;
         sample < std::min(samples_->measured_count(), kMostCostSamples) && work < kCostWork; ++sample) {
      const Inputs inputs = samples_->HeldOut(sample);
      context_.progress("checking each layer", 0, 0);
      const std::vector<Datum> expected = measure.MeasureLayers(inputs, LoweredLayers(), errors_);
      const std::vector<size_t> chosen = LayersWorthMeasuring();
      const std::vector<double> costs = measure.MeasureCosts(inputs, expected, chosen, context_.progress);
      for (size_t k = 0; k < chosen.size(); ++k) sums[chosen[k]] += costs[k], ++counts[chosen[k]];
      work = 0;
      for (const LayerError& error : errors_) work += error.work * static_cast<double>(chosen.size());
    }
    EnforceBounds();
    std::vector<double> gains = {1};  // From a layer's own squared error to its cost.
    const auto own_error = [&](size_t i) { return std::pow(errors_[i].deviation.Relative(), 2); };
    for (const size_t i : LoweredLayers()) {
      if (counts[i] > 0) costs_[i] = sums[i] / counts[i];
      if (counts[i] > 0 && own_error(i) > 0) gains.push_back(*costs_[i] / own_error(i));
    }
    std::ranges::sort(gains);
    std::vector<LayerCost> costs(layers().size());
    for (const size_t i : LoweredLayers())
      costs[i] = {costs_[i].value_or(gains[gains.size() / 2] * own_error(i)), errors_[i].work};
    return costs;
  }

  void FillReport() {
    PrecisionReport& report = outcome_.report;
    report.options = options_;
    report.options.samples.reset();
    report.generated_samples = !options_.samples;
    for (size_t i = 0; i < layers().size(); ++i) {
      const Layer& layer = layers()[i];
      const Node& node = *layer.Nodes().front();
      LayerReport& entry =
          report.layers.emplace_back(node.Label(), node.op, layer.size(), layer.precision, layer.reason);
      if (costs_[i]) entry.cost = std::sqrt(*costs_[i]);
      if (layer.precision == Precision::kFloat32 || !errors_[i].is_measured()) continue;
      entry.error = errors_[i].deviation.Relative();
      entry.bound = errors_[i].Bound();
    }
    if (layers().empty())
      outcome_.notes.emplace_back("the model has no products or tables with constant float32 weights");
    if (!samples_) return;
    report.fitted_samples = samples_->fitted_count();
    report.held_out_samples = samples_->held_out_count();
    if (options_.samples) NoteSamples();
  }

  void NoteSamples() {
    const std::vector<SkippedSample>& skipped = outcome_.report.skipped_samples = samples_->skipped();
    for (const SkippedSample& sample :
         std::span(skipped).first(std::min(skipped.size(), kMostSkippedNotes))) {
      const bool is_named = sample.cause.starts_with(sample.name);
      outcome_.notes.push_back(
          StrCat("skipped the sample ", is_named ? "" : sample.name + ": ", sample.cause));
    }
    if (skipped.size() > kMostSkippedNotes)
      outcome_.notes.push_back(
          StrCat("skipped ", skipped.size() - kMostSkippedNotes, " more samples; the report names them"));
    if (samples_->fitted_count() == 1 && samples_->held_out_count() == 0)
      outcome_.notes.emplace_back(
          "the error was measured on the only sample, which was also fitted to, and will be greater on "
          "others");
  }

  const PrecisionOptions& options_;
  const PrecisionContext& context_;
  const PlanOptions plan_;
  Calibration calibration_;
  std::optional<Samples> samples_;
  LoweredModel lowered_;
  std::vector<LayerError> errors_;
  std::vector<std::optional<double>> costs_;
  std::vector<std::vector<Datum>> expected_;  // For the first held-out samples.
  int64_t expected_bytes_ = 0;
  PrecisionOutcome outcome_;
};

}  // namespace
}  // namespace graphweld::precision

namespace graphweld {

PrecisionOutcome LowerPrecision(Model model, const PrecisionOptions& options,
                                const PrecisionContext& context) {
  return precision::PrecisionJob(std::move(model), options, context).Run();
}

}  // namespace graphweld
