// ConvTranspose. The outputs whose positions leave the same remainders by the strides, a phase, meet the same
// taps. So each phase is an ordinary convolution with those taps reversed, and no multiplication is spent on
// a gap.
#include <numeric>
#include <vector>

#include "executor/conv/convolution.h"
#include "executor/conv/families.h"
#include "ops/op.h"
#include "support/integers.h"

namespace graphweld {
namespace {

// The outputs first, first + stride, ... of an axis.
struct Phase {
  int64_t first = 0;
  kernels::WindowAxis window;
  std::vector<int64_t> taps;  // Of the ConvTranspose, in the window's order.
};

// Output o takes tap t of input (o + pad - t * dilation) / stride, where that divides. A phase may have no
// tap.
std::vector<Phase> PhasesOf(const SlidingAxis& axis) {
  std::vector<Phase> phases;
  for (int64_t first = 0; first < std::min(axis.stride, axis.output); ++first) {
    Phase phase = {.first = first};
    for (int64_t tap = axis.taps - 1; tap >= 0; --tap) {
      if ((first + axis.pad_before - tap * axis.dilation) % axis.stride == 0) phase.taps.push_back(tap);
    }
    phase.window = {.input = axis.input, .output = CeilDiv(axis.output - first, axis.stride)};
    if (phase.taps.empty()) {
      phase.window.pad = -axis.input;  // One tap that lies past the input, which leaves the bias.
    } else {
      phase.window.taps = std::ssize(phase.taps);
      phase.window.dilation = axis.dilation / std::gcd(axis.dilation, axis.stride);
      phase.window.pad = (phase.taps.front() * axis.dilation - first - axis.pad_before) / axis.stride;
    }
    phases.push_back(std::move(phase));
  }
  return phases;
}

// A phase's weights, as Conv has them, from [channel][filter of its group][y][x].
Tensor WeightsOf(const Convolution& whole, const Phase& down, const Phase& across) {
  const int64_t channels = whole.shape.channels / whole.groups, filters = whole.shape.filters / whole.groups;
  const int64_t width = whole.weights.dims().back(),
                taps = whole.weights.size() / (whole.shape.channels * filters);
  Tensor weights(ElementType::kFloat32,
                 {whole.shape.filters, channels, down.window.taps, across.window.taps});
  const float* from = whole.weights.values<float>().data();
  float* to = weights.mutable_values<float>().data();
  for (int64_t filter = 0; filter < whole.shape.filters; ++filter) {
    for (int64_t c = 0; c < channels; ++c) {
      const float* kernel = from + ((filter / filters * channels + c) * filters + filter % filters) * taps;
      for (int64_t y : down.taps) {
        for (int64_t x : across.taps) *to++ = kernel[y * width + x];
      }
    }
  }
  return weights;
}

// `output` is the phase's part of the result, with four axes.
void EmitPhase(Lowering& lowering, const Convolution& phase, const Pixels& input, const View& output) {
  const LayerPointer layer = MakeLayer(lowering, phase, ChooseAlgorithm(lowering, phase));
  if (output.RowStride(ChannelsLast(4))) return EmitLayer(lowering, layer, input, Pixels(output));
  const Pixels dense = TemporaryOutput(lowering, phase.shape);
  EmitLayer(lowering, layer, input, dense);
  lowering.EmitCopy(dense.view, output);
}

}  // namespace

bool LowerConvTranspose(Lowering& lowering, const Node& node) {
  if (!node.Is("ConvTranspose") || !IsImage(node.input(0)) || !node.input(1)->is_constant()) return false;
  const Op op(node);
  const Dims dims = DimsOf(*node.input(0));
  const SlidingWindow window = WindowOf(op, dims, DimsOf(*node.input(1)));
  const SlidingAxis height = window.size() == 2 ? window.front() : SlidingAxis(), width = window.back();
  const std::vector<Phase> rows = PhasesOf(height), columns = PhasesOf(width);
  Convolution whole = {.shape = {dims[0], dims[1], DimsOf(*node.output())[1]},
                       .groups = op.Int("group"),
                       .weights = node.input(1)->constant,
                       .bias = node.input(2),
                       .result = node.output()};
  if (whole.bias != nullptr && DimsOf(*whole.bias) != Dims{whole.shape.filters}) return false;
  MatchActivationAndRescaling(lowering, whole);
  for (const Node* absorbed : whole.nodes) lowering.Absorb(*absorbed);

  const Pixels input = ReadPixels(lowering, *node.input(0));
  const View output = WritePixels(lowering, *whole.result)
                          .view.Reshaped({dims[0], whole.shape.filters, height.output, width.output})
                          .value();
  for (const Phase& down : rows) {
    for (const Phase& across : columns) {
      Convolution phase = whole;
      phase.shape.window = {down.window, across.window};
      phase.weights = WeightsOf(whole, down, across);
      EmitPhase(lowering, phase, input,
                output.Sliced(2, down.first, down.window.output, height.stride)
                    .Sliced(3, across.first, across.window.output, width.stride));
    }
  }
  whole.weights.ReleasePages();
  return true;
}

}  // namespace graphweld
