// ConvInteger with constant weights: depthwise on a kernel of its own, and otherwise as matrix products.
#include <algorithm>
#include <cstdint>
#include <vector>

#include "executor/lower/conv/convolution.h"
#include "executor/lower/integer/families.h"
#include "executor/lower/integer/images.h"
#include "executor/lower/integer/sum_epilogue.h"
#include "executor/lower/product/product.h"
#include "executor/prepare/quantization/quantizers.h"
#include "kernels/integer/integer_depthwise.h"
#include "ops/schema/op.h"
#include "support/text.h"

namespace graphweld {
namespace {

struct IntegerConvolution {
  std::string Name(std::string_view algorithm) const {
    return StrCat(algorithm, shape.window.height.taps, "x", shape.window.width.taps, ".integer",
                  epilogue.Suffix());
  }

  LayerShape shape;
  int64_t groups = 1;
  Weights weights;  // [filter][channel of its group][tap]
  SumEpilogue epilogue;
  RowsView input;
  ZeroPoint input_zero;
};

// One for each filter.
std::vector<int32_t> ZeroPointsOf(const Weights& weights) {
  std::vector<int32_t> zero_points(weights.data.dims()[0]);
  for (int64_t filter = 0; weights.zero_points && filter < std::ssize(zero_points); ++filter)
    zero_points[filter] = weights.zero_points.IntAt(weights.zero_points.size() == 1 ? 0 : filter);
  return zero_points;
}

// How many neighbouring groups to treat as one, whose weights are zero outside its diagonal blocks. A group
// that fills less than a vector of sums takes as long as one that fills it.
int64_t GroupsToMerge(const IntegerConvolution& convolution) {
  constexpr int64_t kMergedFilters = 16;
  int64_t merged = std::max<int64_t>(kMergedFilters / (convolution.shape.filters / convolution.groups), 1);
  while (convolution.groups % merged != 0) --merged;
  return merged;
}

// [filter][channel][tap] as [filter][tap][channel of the merged group].
Tensor CodesByTap(const Tensor& weights, const std::vector<int32_t>& zero_points, int64_t groups,
                  int64_t merged) {
  const int64_t filters = weights.dims()[0], channels = weights.dims()[1],
                taps = weights.size() / filters / channels;
  if (taps == 1 && merged == 1) return weights;
  const int64_t width = merged * channels;
  Tensor by_tap(weights.type(), {filters, taps * width});
  const std::byte* from = weights.bytes().data();
  std::byte* row = by_tap.mutable_bytes().data();
  for (int64_t filter = 0; filter < filters; ++filter, row += taps * width) {
    std::fill_n(row, taps * width, static_cast<std::byte>(zero_points[filter]));
    std::byte* const own = row + filter / (filters / groups) % merged * channels;
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t tap = 0; tap < taps; ++tap) own[tap * width + channel] = *from++;
    }
  }
  return by_tap;
}

void EmitAsProducts(Lowering& lowering, const IntegerConvolution& convolution) {
  const LayerShape& layer = convolution.shape;
  const int64_t merged = GroupsToMerge(convolution), groups = convolution.groups / merged;
  const int64_t channels = layer.channels / groups, filters = layer.filters / groups;
  const kernels::ProductShape shape = {.rows = layer.OutputPixels(),
                                       .depth = layer.window.Taps() * channels,
                                       .columns = filters,
                                       .groups = groups,
                                       .window = layer.window,
                                       .left = convolution.input.view.type,
                                       .result = convolution.epilogue.ResultType()};
  const Weights by_tap =
      convolution.weights.Rearranged(StrCat("by tap ", merged), [&](const Tensor& weights) {
        return CodesByTap(weights, ZeroPointsOf(convolution.weights), convolution.groups, merged);
      });
  const MatrixProduct product(lowering, shape, by_tap, {1, shape.depth},
                              StrCat("conv integer ", layer.ToString()));
  const SumOperands operands(lowering, convolution.epilogue);
  lowering.Emit(convolution.Name(convolution.groups > 1 ? "grouped" : "conv"),
                [=, input = convolution.input, input_zero = convolution.input_zero](ThreadPool& pool) {
                  const kernels::IntegerEpilogue whole = operands.Whole();
                  product.RunEach(pool, [&](int64_t group) {
                    return kernels::Gemm{.a = input.view.bytes() + group * channels,
                                         .a_stride = input.stride,
                                         .c = operands.ResultAt(0, group * filters),
                                         .c_stride = operands.result_stride(),
                                         .epilogue = operands.From(whole, 0, group * filters),
                                         .window = &*shape.window,
                                         .a_is_signed = input.view.type == ElementType::kInt8,
                                         .a_zero_point = input_zero()};
                  });
                });
}

const std::byte* PackDepthwise(Lowering& lowering, const kernels::IntegerDepthwiseKernels& kernels,
                               const IntegerConvolution& convolution) {
  const kernels::Window& window = convolution.shape.window;
  const Weights& weights = convolution.weights;
  const std::vector<int32_t> zero_points = ZeroPointsOf(weights);
  const bool symmetric = weights.data.type() == ElementType::kInt8 &&
                         std::ranges::count(zero_points, 0) == std::ssize(zero_points);
  const int64_t channels = convolution.shape.channels;
  return weights.Pack(lowering, "depthwise integer", kernels.packed_bytes(window, channels, symmetric),
                      [&](const Tensor& filters, std::byte* packed) {
                        kernels.pack({.data = filters.bytes().data(),
                                      .depth = window.Taps(),
                                      .columns = channels,
                                      .depth_stride = 1,
                                      .column_stride = window.Taps(),
                                      .type = filters.type(),
                                      .zero_points = zero_points.data()},
                                     window, packed);
                      });
}

bool EmitDepthwise(Lowering& lowering, const IntegerConvolution& convolution) {
  constexpr int64_t kMostScratchBytes = 8 << 20;  // Only an extreme dilation or stride needs more.
  const LayerShape& shape = convolution.shape;
  const kernels::IntegerDepthwiseKernels* kernels = &kernels::IntegerDepthwiseKernelsFor(lowering.target());
  if (convolution.groups != shape.channels || shape.filters != shape.channels ||
      kernels->scratch_bytes(shape.window) > kMostScratchBytes) {
    return false;
  }
  const std::byte* packed = PackDepthwise(lowering, *kernels, convolution);
  const Scratch scratch = lowering.ScratchPerWorker(kernels->scratch_bytes(shape.window));
  const SumOperands operands(lowering, convolution.epilogue);
  lowering.Emit(convolution.Name("depthwise"), [=, input = convolution.input,
                                                input_zero = convolution.input_zero](ThreadPool& pool) {
    const kernels::IntegerEpilogue whole = operands.Whole();
    const kernels::ByteImages images = {
        .window = shape.window,
        .input = input.view.bits<uint8_t>(),
        .input_stride = input.stride,
        .quantization = {.zero_point = input_zero(), .is_signed = input.view.type == ElementType::kInt8},
        .output = operands.ResultAt(),
        .output_stride = operands.result_stride()};
    ParallelOverImages(pool, shape, kernels->strip, [&](const kernels::OutputBlock& block, int worker) {
      kernels->convolve(images, packed, operands.From(whole), block, scratch.For<std::byte>(worker));
    });
  });
  return true;
}

}  // namespace

bool LowerConvInteger(Lowering& lowering, const Node& node) {
  if (!node.Is("ConvInteger") || !IsImageOfCodes(node.input(0))) return false;
  const Value &image = *node.input(0), &weights = *node.input(1), *zeros = node.input(3);
  if (!IsByte(&weights) || !weights.is_constant() || !ZeroPoint::Fits(node.input(2), image)) return false;
  const Dims input = DimsOf(image), filters = DimsOf(weights);
  if (zeros && (zeros->constant.type() != weights.type.element ||
                (zeros->constant.size() != 1 && zeros->constant.dims() != Dims{filters[0]}))) {
    return false;
  }
  const Op op(node);
  const IntegerConvolution convolution = {
      .shape = {input[0], input[1], filters[0], KernelWindow(WindowOf(op, input, filters))},
      .groups = op.Int("group"),
      .weights = {.data = weights.constant, .zero_points = zeros ? zeros->constant : Tensor()},
      .epilogue =
          MatchSumEpilogue(lowering, {node.output(), ChannelsLast(input.size())}, filters[0], Views::kStop),
      .input = ReadImageOfCodes(lowering, image),
      .input_zero = {lowering, node.input(2)}};
  if (!EmitDepthwise(lowering, convolution)) EmitAsProducts(lowering, convolution);
  return true;
}

}  // namespace graphweld
