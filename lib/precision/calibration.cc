#include "precision/calibration.h"

#include <algorithm>
#include <cmath>

#include "passes/pipeline/pass.h"
#include "precision/allocation.h"
#include "precision/measure/output_errors.h"
#include "precision/write/channel_scaling.h"

namespace graphweld::precision {
namespace {

// Second moments take this much memory at a time, or a quarter of the weights' if that is more. What does not
// fit takes another pass over the samples.
constexpr int64_t kLeastMomentBytes = int64_t{64} << 20;
// Rescaling changes only the rounding of float32. This is a squared relative error.
constexpr double kMostRescalingCost = 1e-6;
// The greatest magnitude of an int32 bias, with room for the sum that it is added to.
constexpr double kLargestBias = 0x1p28;

bool IsLowered(const Layer& layer) { return layer.precision != Precision::kFloat32; }

void RaiseTo(Layer& layer, Precision precision, std::string reason) {
  layer.precision = precision;
  layer.reason = std::move(reason);
}

}  // namespace

Calibration::Calibration(Model model, const PrecisionOptions& options, PlanOptions plan,
                         const ShowProgress& progress)
    : model_(std::move(model)),
      options_(options),
      plan_(std::move(plan)),
      progress_(progress),
      machine_(plan_.threads, plan_.target),
      kept_(FindKeptNodes(model_, options.kept)) {
  layers_ = FindLayers(model_);
  for (Layer& layer : layers_) {
    const float largest = LargestMagnitudeOrInfinity(layer.weights->constant);
    layer.weights->constant.ReleasePages();
    if (std::ranges::any_of(layer.Nodes(), [&](const Node* node) { return kept_.contains(node->id); })) {
      layer.reason = "--keep-precision names it";
    } else if (options_.precision == Precision::kFloat16 ? !FitsFloat16(largest) : largest > 0x1p60f) {
      layer.reason = "its weights are out of range";
    } else if (layer.kind == LayerKind::kProduct && layer.depth == 1) {
      layer.reason = "it has a single row of weights, as the frequencies of positions do";
    } else {
      layer.precision = UsualPrecision(layer, options_.precision);
    }
  }
}

SteppedRun& Calibration::run() {
  if (run_) return *run_;
  NodeIds watched = options_.precision == Precision::kFloat16 ? HalfNodes() : NodeIds();
  for (const Layer& layer : layers_) {
    for (const Node* node : layer.Nodes()) watched.insert(node->id);
  }
  for (const auto& [id, source] : PlaceQuantizers(model_, layers_, kept_))
    watched.insert(model_.value(id).producer->id);
  return run_.emplace(model_, watched, plan_);
}

Interceptor Calibration::WatchRoundedTensors(SeeTensor see) const {
  std::map<const Node*, const Layer*> readers;
  std::set<const Value*> operands;
  const RoundedValues rounded = PlaceQuantizers(model_, layers_, kept_);
  for (const Layer& layer : layers_) {
    if (!layer.multiplies() || !IsLowered(layer)) continue;
    for (const Use& reader : layer.readers) {
      // Each is seen once: where it is computed, or else by its first reader in each graph.
      const Value* operand = reader.node->input(0);
      const bool is_new = operand->graph != reader.node->graph || operands.insert(operand).second;
      if (!rounded.contains(operand->id) && is_new) readers[reader.node] = &layer;
    }
  }
  return
      [=, see = std::move(see)](const Node& node, const std::vector<Datum>& inputs, const Compute& compute) {
        if (const auto reader = readers.find(&node); reader != readers.end() && inputs[0].tensor.size() > 0)
          see(*node.input(0), inputs[0].tensor, reader->second->trailing_axes());
        std::vector<Datum> results = compute(inputs);
        if (node.output() && rounded.contains(node.output()->id) && results[0].tensor.size() > 0)
          see(*node.output(), results[0].tensor, std::max(results[0].tensor.rank() - 2, 0));
        return results;
      };
}

void Calibration::Survey(Samples& samples) {
  const auto note_magnitude = [&](const Value* value, const Datum& datum) {
    if (datum.tensor.type() != ElementType::kFloat32 || value->is_constant()) return;
    magnitudes_[value->id] = std::max(magnitudes_[value->id], LargestMagnitude(datum.tensor));
  };
  const Interceptor watch_magnitudes = [&](const Node& node, const std::vector<Datum>& operands,
                                           const Compute& compute) {
    std::vector<Datum> results = compute(operands);
    for (size_t i = 0; i < operands.size(); ++i) note_magnitude(node.input(i), operands[i]);
    auto result = results.begin();
    for (const Value* output : node.outputs) {
      if (output) note_magnitude(output, *result++);
    }
    return results;
  };
  const Interceptor watch_values =
      WatchRoundedTensors([&](const Value& value, const Tensor& tensor, int trailing_axes) {
        statistics_[value.id].values.Add(tensor, trailing_axes);
      });
  const Interceptor watch_channels = [&](const Node& node, const std::vector<Datum>& operands,
                                         const Compute& compute) {
    if (const Tensor& operand = operands[0].tensor; node.Is("Relu") || node.Is("Clip"))
      statistics_[node.output()->id].before_clamp.Add(operand, std::max(operand.rank() - 2, 0));
    return watch_values(node, operands, compute);
  };
  const Interceptor& watch = options_.precision == Precision::kFloat16 ? watch_magnitudes : watch_channels;
  samples.Sort(
      [&](const Inputs& inputs, bool is_fitted) { run().Run(inputs, is_fitted ? watch : Interceptor()); });
}

std::string Calibration::Equalize(const Samples& samples) {
  std::vector<Layer*> wanted;
  for (Layer& layer : layers_) {
    if (layer.precision == Precision::kInt4 || layer.precision == Precision::kInt8 ||
        layer.precision == Precision::kInt8Dynamic)
      wanted.push_back(&layer);
  }
  const RoundedValues rounded = PlaceQuantizers(model_, layers_, kept_);
  std::vector<std::pair<ChannelGroup, std::vector<float>>> scalings;
  for (ChannelGroup& group : FindChannelGroups(layers_, wanted, kept_)) {
    // A Mul after a rounding cannot undo it.
    if (group.needs_node() && rounded.contains(group.values.front()->id)) continue;
    std::vector<float> divisors = ChooseChannelScales(group, statistics_, options_);
    if (!divisors.empty()) scalings.emplace_back(std::move(group), std::move(divisors));
  }
  if (scalings.empty()) return "";

  const Inputs inputs = samples.HeldOut(0);
  const std::vector<Datum> expected = run().Run(inputs);
  run_.reset();
  for (size_t i = 0; i < scalings.size(); ++i) {
    progress_("equalizing channels", static_cast<int64_t>(i), std::ssize(scalings));
    ScaleChannels(model_, scalings[i].first, scalings[i].second);
  }
  const double cost = OutputCost(model_.graph(), expected, run().Run(inputs));
  if (cost <= kMostRescalingCost) return "";
  run_.reset();
  // A copy of the weights to go back to would take too much memory.
  for (auto& [group, divisors] : scalings) {
    for (float& divisor : divisors) divisor = 1 / divisor;
    ScaleChannels(model_, group, divisors);
  }
  return StrCat("it changes the outputs by a relative ", std::sqrt(cost));
}

void Calibration::Fit(const Samples* samples) {
  fitting_.weights.resize(layers_.size());
  if (options_.precision == Precision::kFloat16) return;
  const int64_t budget = std::max(kLeastMomentBytes, WeightBytes(model_) / 4);
  std::vector<std::vector<size_t>> passes(1);
  int64_t bytes = 0;
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (!IsLowered(layers_[i])) continue;
    const int64_t more = layers_[i].multiplies() ? Moments::BytesFor(layers_[i]) : 0;
    if (bytes > 0 && bytes + more > budget) passes.emplace_back(), bytes = 0;
    passes.back().push_back(i);
    bytes += more;
  }
  for (const std::vector<size_t>& pass : passes)
    FitLayers(pass, samples, options_.precision == Precision::kInt8 && &pass == &passes.front());
}

void Calibration::FitLayers(std::span<const size_t> chosen, const Samples* samples, bool fits_grids) {
  std::map<size_t, Moments> moments;
  std::map<const Node*, Moments*> moments_at;
  for (const size_t i : chosen) {
    if (!samples || !layers_[i].multiplies()) continue;
    Moments& made = moments.try_emplace(i, layers_[i], samples->fitted_count()).first->second;
    for (const Use& reader : layers_[i].readers) moments_at[reader.node] = &made;
  }
  std::map<int, Histogram> histograms;
  const Interceptor count = WatchRoundedTensors([&](const Value& value, const Tensor& tensor, int) {
    if (fits_grids) histograms[value.id].Add(tensor);
  });
  const auto watch = [&](const Node& node, const std::vector<Datum>& operands, const Compute& compute) {
    if (const auto at = moments_at.find(&node); at != moments_at.end())
      at->second->Add(machine_, node, operands[0].tensor);
    return count(node, operands, compute);
  };
  if (!moments.empty())
    samples->ForEachFitted("calibrating", [&](const Inputs& inputs) { run().Run(inputs, watch); });
  for (const auto& [id, histogram] : histograms)
    fitting_.grids[id] = FitGrid(histogram, LiveIntervalOf(model_.value(id)));

  for (const size_t i : chosen) {
    progress_("rounding weights", static_cast<int64_t>(i), std::ssize(layers_));
    Layer& layer = layers_[i];
    const auto has_grids = [&](const Use& reader) {
      return fitting_.grids.contains(reader.node->input(0)->id) &&
             (!reader.node->Is("Conv") || fitting_.grids.contains(ResultAfterClamp(*reader.node, kept_).id));
    };
    if (layer.precision == Precision::kInt8 && !std::ranges::all_of(layer.readers, has_grids))
      RaiseTo(layer, Precision::kInt8Weights, "no sample reaches it");
    const auto own = moments.extract(i);
    fitting_.weights[i] = RoundWeights(machine_, layer, WeightFormat::For(layer, layer.precision, options_),
                                       own ? &own.mapped() : nullptr, LeastScalesOf(layer));
  }
}

// An int32 bias has the scale of the operand times that of the weights, so tiny weights would make it
// overflow.
std::vector<float> Calibration::LeastScalesOf(const Layer& layer) const {
  if (layer.precision != Precision::kInt8) return {};
  std::vector<float> least(layer.columns);
  for (const Use& reader : layer.readers) {
    const double operand_scale = fitting_.grids.at(reader.node->input(0)->id).scale;
    const Value* bias = BiasOf(*reader.node, layer);
    for (int64_t j = 0; j < layer.columns; ++j) {
      const double product =
          std::max(bias ? std::abs(bias->constant.DoubleAt(j)) / kLargestBias : 0, 0x1p-100);
      least[j] = std::max(least[j], static_cast<float>(product / operand_scale));
    }
  }
  return least;
}

NodeIds Calibration::HalfNodes() const {
  return FindHalfNodes(model_, layers_, kept_, [&](const Value& value) {
    const auto found = magnitudes_.find(value.id);
    return found == magnitudes_.end() || FitsFloat16(found->second);
  });
}

LoweredModel Calibration::Write() {
  if (options_.precision != Precision::kFloat16) {
    for (size_t i = 0; i < layers_.size(); ++i) {
      // With twice the bits, rounding each weight by itself is near enough.
      if (layers_[i].precision == Precision::kInt8Weights &&
          fitting_.weights[i].codes.type() == ElementType::kUint4)
        fitting_.weights[i] = RoundWeights(machine_, layers_[i], WeightFormat(), nullptr);
    }
    return WriteIntegerLayers(model_, layers_, fitting_, kept_);
  }
  const NodeIds half = HalfNodes();
  for (Layer& layer : layers_) {
    const auto is_half = [&](const Node* node) { return half.contains(node->id); };
    if (layer.precision == Precision::kFloat16 && !std::ranges::all_of(layer.Nodes(), is_half))
      RaiseTo(layer, Precision::kFloat16Weights, "its operand or result may leave the range of float16");
  }
  return WriteHalfLayers(model_, layers_, HalfNodes());
}

}  // namespace graphweld::precision
