#include <optional>

#include "executor/lower/conv/pooling.h"
#include "executor/lower/integer/families.h"
#include "executor/lower/integer/images.h"
#include "executor/prepare/quantization/quantizers.h"
#include "kernels/integer/bytes.h"

namespace graphweld {
namespace {

// The codes at both ends of a pool.
struct PoolOfCodes {
  Pooling pooling;
  const Value *input, *result;
  kernels::Quantization from, to;
};

void EmitPoolOfCodes(Lowering& lowering, const PoolOfCodes& codes) {
  const RowsView input = ReadImageOfCodes(lowering, *codes.input);
  // A ReduceMean may drop the spatial axes, which leaves its channels last all the same.
  const AxisOrder order = ChannelsLast(codes.result->type.rank());
  const View output = lowering.WriteRows(*codes.result, order);
  const kernels::ByteKernels* kernels = &kernels::ByteKernelsFor(lowering.target());
  lowering.Emit(codes.pooling.average ? "averagepool.bytes" : "maxpool.bytes",
                [=, stride = output.RowStride(order).value()](ThreadPool& pool) {
                  const kernels::ByteImages images = {codes.pooling.shape.window,
                                                      input.view.bits<uint8_t>(),
                                                      input.stride,
                                                      codes.from,
                                                      output.bytes(),
                                                      stride};
                  constexpr int64_t kLineOfCodes = 64;
                  ParallelOverImages(pool, codes.pooling.shape, kLineOfCodes, [&](const auto& block, int) {
                    codes.pooling.average
                        ? kernels->average_pool(images, codes.pooling.counted, codes.to, block)
                        : kernels->max_pool(images, block);
                  });
                });
}

// A mean of all pixels is an average whose window is the image.
std::optional<Pooling> MatchAverage(const Node& node) {
  if (node.Is("AveragePool")) return MatchPooling(node);
  if (!AveragesAllPixels(node)) return std::nullopt;
  const Dims dims = DimsOf(*node.input(0));
  const int64_t height = dims.size() == 4 ? dims[2] : 1, width = dims.back();
  return Pooling{
      {dims[0], dims[1], dims[1], {{.input = height, .taps = height}, {.input = width, .taps = width}}},
      true};
}

bool LowerAverageOfCodes(Lowering& lowering, const Node& dequantize) {
  const Node* average = lowering.SoleReader(*dequantize.output());
  const std::optional<Pooling> pooling = average ? MatchAverage(*average) : std::nullopt;
  if (!pooling || pooling->shape.window.Taps() > kernels::kMostAveragedTaps) return false;
  const Node* quantize = lowering.SoleReader(*average->output());
  if (!QuantizesToBytes(quantize)) return false;
  const std::optional<kernels::Quantization> from = QuantizationOf(dequantize),
                                             to = QuantizationOf(*quantize);
  if (!from || !to) return false;
  lowering.Absorb(*average);
  lowering.Absorb(*quantize);
  EmitPoolOfCodes(lowering, {*pooling, dequantize.input(0), quantize->output(), *from, *to});
  return true;
}

}  // namespace

bool LowerPoolOfCodes(Lowering& lowering, const Node& node) {
  if (!IsImageOfCodes(node.input(0))) return false;
  if (DequantizesBytes(&node)) return LowerAverageOfCodes(lowering, node);
  const std::optional<Pooling> pooling = node.Is("MaxPool") ? PoolingOf(node) : std::nullopt;
  if (!pooling) return false;
  const kernels::Quantization codes = {.is_signed = node.input(0)->type.element == ElementType::kInt8};
  EmitPoolOfCodes(lowering, {*pooling, node.input(0), node.output(), codes, codes});
  return true;
}

}  // namespace graphweld
