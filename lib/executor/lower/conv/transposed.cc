// ConvTranspose. The outputs whose positions leave the same remainders by the strides, a phase, meet the same
// taps. So each phase is an ordinary convolution with those taps reversed, and no multiplication is spent on
// a gap.
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "executor/lower/conv/convolution.h"
#include "executor/lower/conv/families.h"
#include "ops/schema/op.h"
#include "support/integers.h"
#include "support/text.h"

namespace graphweld {
namespace {

// Fewer leave much of a register tile empty, so then all phases are computed together.
constexpr int64_t kFewFilters = 16;

// The outputs first, first + stride, ... of an axis.
struct Phase {
  int64_t first = 0;
  int64_t stride = 1;
  kernels::WindowAxis window;
  std::vector<int64_t> taps;  // Of the ConvTranspose, in the window's order.
};

// Output o takes tap t of input (o + pad - t * dilation) / stride, where that divides. A phase may have no
// tap.
std::vector<Phase> PhasesOf(const SlidingAxis& axis) {
  std::vector<Phase> phases;
  for (int64_t first = 0; first < std::min(axis.stride, axis.output); ++first) {
    Phase phase = {.first = first, .stride = axis.stride};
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

// The window that covers those of all phases, if they differ only in where they begin and end.
std::optional<kernels::WindowAxis> CommonWindow(const std::vector<Phase>& phases) {
  kernels::WindowAxis common = phases.front().window;
  for (const Phase& phase : phases) {
    if (std::ssize(phase.taps) != common.taps) return {};
    common.pad = std::max(common.pad, phase.window.pad);
  }
  for (const Phase& phase : phases)
    common.output = std::max(common.output, common.pad - phase.window.pad + phase.window.output);
  return common;
}

// Writes a phase's weights, as Conv has them, from [channel][filter of its group][y][x]. Returns their end.
float* WriteWeights(const Convolution& whole, const Tensor& weights, const Phase& down, const Phase& across,
                    float* to) {
  const int64_t channels = whole.shape.channels / whole.groups, filters = whole.shape.filters / whole.groups;
  const int64_t width = weights.dims().back(), taps = weights.size() / (whole.shape.channels * filters);
  const float* from = weights.values<float>().data();
  for (int64_t filter = 0; filter < whole.shape.filters; ++filter) {
    for (int64_t c = 0; c < channels; ++c) {
      const float* kernel = from + ((filter / filters * channels + c) * filters + filter % filters) * taps;
      for (int64_t y : down.taps) {
        for (int64_t x : across.taps) *to++ = kernel[y * width + x];
      }
    }
  }
  return to;
}

// One convolution in `window` whose filters are those of the phases, one after another. It refers to the
// arguments.
Convolution ConvolutionOf(const Convolution& whole, std::span<const Phase> rows,
                          std::span<const Phase> columns, const kernels::Window& window) {
  Convolution part = whole;
  part.shape.window = window;
  part.shape.filters *= std::ssize(rows) * std::ssize(columns);
  const Dims dims = {part.shape.filters, whole.shape.channels / whole.groups, window.height.taps,
                     window.width.taps};
  std::string name = StrCat("phases ", ListText(dims), whole.groups);
  for (const std::span<const Phase> phases : {rows, columns}) {
    name += "/";
    for (const Phase& phase : phases) name += ListText(phase.taps);
  }
  part.weights = whole.weights.Rearranged(name, [&whole, rows, columns, dims](const Tensor& weights) {
    Tensor filters(ElementType::kFloat32, dims);
    float* to = filters.mutable_values<float>().data();
    for (const Phase& down : rows) {
      for (const Phase& across : columns) to = WriteWeights(whole, weights, down, across, to);
    }
    return filters;
  });
  if (whole.epilogue.bias != nullptr && part.shape.filters > whole.shape.filters) {
    std::vector<double> repeated(part.shape.filters);
    for (size_t i = 0; i < repeated.size(); ++i)
      repeated[i] = whole.epilogue.bias->constant.DoubleAt(i % whole.shape.filters);
    part.epilogue.bias = nullptr;
    part.epilogue.made_bias = Tensor::FromDoubles(ElementType::kFloat32, {part.shape.filters}, repeated);
  }
  return part;
}

// A phase's part of the result, which has four axes.
View PartOf(const View& output, const Phase& down, const Phase& across) {
  return output.Sliced(2, down.first, down.window.output, down.stride)
      .Sliced(3, across.first, across.window.output, across.stride);
}

void EmitPhases(Lowering& lowering, const Convolution& whole, std::span<const Phase> rows,
                std::span<const Phase> columns, const kernels::Window& window, const Pixels& input,
                const View& output) {
  const Convolution convolution = ConvolutionOf(whole, rows, columns, window);
  const LayerPointer layer = MakeLayer(lowering, convolution, ChooseAlgorithm(lowering, convolution));
  if (const View part = PartOf(output, rows.front(), columns.front());
      rows.size() * columns.size() == 1 && part.RowStride(ChannelsLast(4))) {
    return EmitLayer(lowering, layer, input, Pixels(part));
  }
  const Pixels dense = TemporaryOutput(lowering, convolution.shape);
  EmitLayer(lowering, layer, input, dense);
  int64_t index = 0;
  for (const Phase& down : rows) {
    for (const Phase& across : columns) {
      lowering.EmitCopy(dense.view.Sliced(1, index++ * whole.shape.filters, whole.shape.filters)
                            .Sliced(2, window.height.pad - down.window.pad, down.window.output)
                            .Sliced(3, window.width.pad - across.window.pad, across.window.output),
                        PartOf(output, down, across));
    }
  }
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
                       .weights = Weights::Of(*node.input(1))};
  whole.epilogue = {.result = {node.output(), ChannelsLast(dims.size())},
                    .columns = whole.shape.filters,
                    .bias = node.input(2)};
  if (whole.epilogue.bias != nullptr && DimsOf(*whole.epilogue.bias) != Dims{whole.shape.filters})
    return false;
  MatchEpilogue(lowering, kernels::kFusesActivation | kernels::kFusesRescaling, Views::kStop, whole.epilogue);
  whole.epilogue.Absorb(lowering);

  const Pixels input = ReadPixels(lowering, *node.input(0));
  const View output = WritePixels(lowering, *whole.epilogue.result.value)
                          .view.Reshaped({dims[0], whole.shape.filters, height.output, width.output})
                          .value();
  const std::optional<kernels::WindowAxis> common_height = CommonWindow(rows),
                                           common_width = CommonWindow(columns);
  if (common_height && common_width && whole.groups == 1 && whole.shape.filters < kFewFilters &&
      (whole.epilogue.bias == nullptr || whole.epilogue.bias->is_constant())) {
    EmitPhases(lowering, whole, rows, columns, {*common_height, *common_width}, input, output);
  } else {
    for (const Phase& down : rows) {
      for (const Phase& across : columns)
        EmitPhases(lowering, whole, {&down, 1}, {&across, 1}, {down.window, across.window}, input, output);
    }
  }
  return true;
}

}  // namespace graphweld
