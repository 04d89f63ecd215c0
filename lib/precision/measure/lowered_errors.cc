#include "precision/measure/lowered_errors.h"

#include <algorithm>
#include <cmath>

#include "ops/schema/op.h"

namespace graphweld::precision {
namespace {

// A layer's error may be this many times what independent rounding errors add up to. Wrong weights give an
// error as large as the result itself.
constexpr double kBoundFactor = 4;
constexpr double kFloat32Noise = 1e-5, kFloat16Noise = 0x1p-11;
// For nodes whose noise is not worked out, such as recurrent cells: a share of the result for each step of
// the grid.
constexpr double kStepsOfNoise = 8;

bool IsHalf(const Layer& layer) {
  return layer.precision == Precision::kFloat16 || layer.precision == Precision::kFloat16Weights;
}

// Runtimes may round the operand of such a product to int8, block by block.
bool HasOnlyIntegerWeights(const Layer& layer, const Node& node) {
  return layer.kind == LayerKind::kProduct && !node.Is("Gather") &&
         (layer.precision == Precision::kInt4 || layer.precision == Precision::kInt8Weights);
}

int64_t RuntimeBlockSize(const RoundedWeights& weights) {
  return weights.format.block_size ? weights.format.block_size : kDefaultBlockSize;
}

Tensor InType(const Tensor& tensor, ElementType type) {
  if (tensor.type() == type) return tensor;
  if (type == ElementType::kFloat16) return RoundedToFloat16(tensor);
  Tensor widened(type, tensor.dims());
  std::ranges::transform(tensor.values<uint16_t>(), widened.mutable_values<float>().begin(), Float16ToFloat);
  return widened;
}

Tensor Clamped(const Tensor& tensor, const LiveInterval& live) {
  if (std::isinf(live.low) && std::isinf(live.high)) return tensor;
  Tensor clamped(tensor.type(), tensor.dims());
  std::ranges::transform(tensor.values<float>(), clamped.mutable_values<float>().begin(),
                         [&](float value) { return std::clamp(value, live.low, live.high); });
  return clamped;
}

Tensor DifferenceOf(const Tensor& a, const Tensor& b) {
  Tensor difference(a.type(), a.dims());
  std::ranges::transform(a.values<float>(), b.values<float>(), difference.mutable_values<float>().begin(),
                         std::minus());
  return difference;
}

// What the rest of the model can tell of a node's result. Only int8 drops anything else.
LiveInterval VisiblePart(const Layer& layer, const Node& node) {
  return layer.precision == Precision::kInt8 && node.Is("Conv") ? LiveIntervalOf(*node.output())
                                                                : LiveInterval();
}

}  // namespace

double LayerError::Bound() const {
  return deviation.expected > 0
             ? kBoundFactor * std::sqrt(explained / deviation.expected + kFloat32Noise * kFloat32Noise)
             : 1;
}

LoweredErrors::LoweredErrors(SteppedRun& reference, const Graph& graph, std::span<const Layer> layers,
                             const Fitting& fitting, const LoweredModel& lowered, const NodeIds& kept)
    : reference_(reference),
      graph_(graph),
      layers_(layers),
      fitting_(fitting),
      lowered_(lowered),
      kept_(kept) {}

std::vector<Datum> LoweredErrors::RunLowered(size_t layer, const Node& node, std::vector<Datum> operands,
                                             Pieces& pieces) const {
  const LoweredNode& lowered = lowered_.nodes.at(node.id);
  const auto position_of = [&](const Value* value) {
    return std::ranges::find(lowered.operands, value) - lowered.operands.begin();
  };
  const auto is_cut = [&](const Value& value) {
    const int64_t position = position_of(&value);
    return position < std::ssize(operands) && operands[position] && !node.input(position)->is_constant();
  };
  Piece& piece =
      pieces.try_emplace(node.id, lowered_.model, lowered.results, is_cut, reference_.host()).first->second;
  if (HasOnlyIntegerWeights(layers_[layer], node) && operands[0])
    operands[0] = RoundedOperand(layer, node, operands[0].tensor);
  std::vector<Datum> inputs;
  for (const Value* input : piece.inputs())
    inputs.emplace_back(InType(operands.at(position_of(input)).tensor, input->type.element));
  std::vector<Datum> results = piece.Run(inputs);
  for (Datum& result : results) result.tensor = InType(result.tensor, ElementType::kFloat32);
  return results;
}

Tensor LoweredErrors::RoundedOperand(size_t layer, const Node& node, const Tensor& operand) const {
  if (layers_[layer].precision == Precision::kInt8Dynamic) return RoundedToOwnRange(operand);
  if (layers_[layer].precision == Precision::kInt8)
    return RoundedTo(lowered_.nodes.at(node.id).operand_grid, operand);
  return HasOnlyIntegerWeights(layers_[layer], node)
             ? RoundedInBlocks(operand, RuntimeBlockSize(fitting_.weights[layer]))
             : operand;
}

double LoweredErrors::ExplainedError(size_t index, const Node& node, const Tensor& operand,
                                     const Tensor& result) const {
  const Layer& layer = layers_[index];
  const double squares = Deviation::Between(result, result).expected;
  if (!layer.multiplies() || node.Is("Gather") || !operand) {
    const double step = IsHalf(layer) ? kFloat16Noise : 1.0 / fitting_.weights[index].format.highest;
    return std::pow(std::min(kStepsOfNoise * step, 0.5 / kBoundFactor), 2) * squares;
  }
  ChannelStatistics values, errors;
  values.Add(operand, layer.trailing_axes());
  if (!IsHalf(layer))
    errors.Add(DifferenceOf(RoundedOperand(index, node, operand), operand), layer.trailing_axes());
  const std::vector<double> energies = ChannelEnergies(layer);
  double sum = 0;
  for (int64_t c = 0; c < values.channels(); ++c) {
    sum += IsHalf(layer) ? 2 * kFloat16Noise * kFloat16Noise * values.MeanSquare(c) * energies[c]
                         : values.MeanSquare(c) * fitting_.weights[index].channel_errors[c] +
                               errors.MeanSquare(c) * energies[c];
  }
  const double alpha = node.Is("Gemm") ? Op(node).Float("alpha") : 1;
  sum *= alpha * alpha * static_cast<double>(result.size()) / static_cast<double>(layer.columns);
  if (IsHalf(layer)) return sum + kFloat16Noise * kFloat16Noise * squares;
  if (layer.precision != Precision::kInt8 || !node.Is("Conv")) return sum;
  const Tensor rounded = RoundedTo(fitting_.grids.at(ResultAfterClamp(node, kept_).id), result);
  return sum + Deviation::Between(result, Clamped(rounded, VisiblePart(layer, node))).difference;
}

std::vector<Datum> LoweredErrors::MeasureLayers(const Inputs& inputs, std::span<const size_t> chosen,
                                                std::span<LayerError> errors) {
  std::multimap<const Node*, size_t> layers_at;
  for (const size_t layer : chosen) {
    for (const Node* node : layers_[layer].Nodes()) layers_at.emplace(node, layer);
  }
  Pieces pieces;
  return reference_.Run(
      inputs, [&](const Node& node, const std::vector<Datum>& operands, const Compute& compute) {
        std::vector<Datum> results = compute(operands);
        for (auto [at, end] = layers_at.equal_range(&node); at != end && results[0].tensor.size() > 0; ++at) {
          const Layer& layer = layers_[at->second];
          const LiveInterval visible = VisiblePart(layer, node);
          const Tensor expected = Clamped(results[0].tensor, visible);
          LayerError& error = errors[at->second];
          error.deviation.Add(Deviation::Between(
              expected, Clamped(RunLowered(at->second, node, operands, pieces)[0].tensor, visible)));
          error.explained += ExplainedError(at->second, node, operands[0].tensor, expected);
          error.work += static_cast<double>(expected.size() * (node.Is("Gather") ? 1 : layer.depth));
        }
        if (!node.graph->owner) pieces.erase(node.id);  // Only a loop comes back to a node.
        return results;
      });
}

std::vector<double> LoweredErrors::MeasureCosts(const Inputs& inputs, std::span<const Datum> expected,
                                                std::span<const size_t> chosen,
                                                const ShowProgress& progress) {
  std::vector<double> costs;
  SteppedRun::State state = reference_.Start(inputs);
  for (const size_t layer : chosen) {
    progress("measuring each layer's cost", std::ssize(costs), std::ssize(chosen));
    const std::vector<Node*> nodes = layers_[layer].Nodes();
    reference_.RunUpTo(nodes, state);
    Pieces pieces;
    const auto lower = [&](const Node& node, const std::vector<Datum>& operands, const Compute& compute) {
      return std::ranges::count(nodes, &node) > 0 ? RunLowered(layer, node, operands, pieces)
                                                  : compute(operands);
    };
    costs.push_back(OutputCost(graph_, expected, reference_.Finish(state, lower)));
  }
  return costs;
}

std::vector<OutputError> MeasureOutputs(const Graph& graph, std::span<const Layer> layers,
                                        const Fitting& fitting, const Model& lowered, const Samples& samples,
                                        const PlanOptions& options,
                                        const std::function<std::vector<Datum>(const Inputs&)>& expected) {
  std::map<int, int64_t> block_sizes;  // By node id.
  NodeIds watched;
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    for (const Use& reader : layers[layer].readers) {
      if (!HasOnlyIntegerWeights(layers[layer], *reader.node)) continue;
      block_sizes[reader.node->id] = RuntimeBlockSize(fitting.weights[layer]);
      watched.insert(reader.node->id);
    }
  }
  const auto round = [&](const Node& node, std::vector<Datum> operands, const Compute& compute) {
    if (operands[0]) operands[0] = RoundedInBlocks(operands[0].tensor, block_sizes.at(node.id));
    return compute(operands);
  };
  SteppedRun run(lowered, watched, options);
  OutputErrors errors(graph);
  samples.ForEachHeldOut("measuring the outputs",
                         [&](const Inputs& inputs) { errors.Add(expected(inputs), run.Run(inputs, round)); });
  return errors.Figures();
}

}  // namespace graphweld::precision
