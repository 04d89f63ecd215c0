// Dense and grouped convolution as matrix products over row pointers.
#include "executor/lower/conv/convolution.h"
#include "executor/lower/product/product.h"
#include "kernels/rows/transpose.h"
#include "support/text.h"

namespace graphweld {
namespace {

using kernels::WindowedImages;

// [filter][channel][tap] as [filter][tap][channel].
Tensor ByTap(const Tensor& weights, kernels::Target target) {
  const int64_t filters = weights.dims()[0], channels = weights.dims()[1], depth = weights.size() / filters;
  const int64_t taps = depth / channels, width = SizeOf(weights.type());
  if (taps == 1) return weights;
  Tensor by_tap(weights.type(), {filters, depth});
  const std::byte* from = weights.bytes().data();
  std::byte* to = by_tap.mutable_bytes().data();
  for (int64_t filter = 0; filter < filters; ++filter, from += depth * width, to += depth * width) {
    if (width == sizeof(float)) {
      kernels::TransposeKernelsFor(target).transpose(reinterpret_cast<const float*>(from), taps, channels,
                                                     taps, reinterpret_cast<float*>(to), channels);
    } else {
      for (int64_t i = 0; i < depth; ++i)
        std::copy_n(from + i * width, width, to + (i % taps * channels + i / taps) * width);
    }
  }
  return by_tap;
}

MatrixProduct ProductOf(Lowering& lowering, const Convolution& convolution) {
  const LayerShape& layer = convolution.shape;
  // A gate differs from image to image, so then each image is a product of its own.
  const int64_t batches = convolution.scaling.gate ? layer.batch : 1;
  const kernels::ProductShape shape = {.rows = layer.OutputPixels() / batches,
                                       .depth = convolution.Depth(),
                                       .columns = layer.filters / convolution.groups,
                                       .groups = convolution.groups,
                                       .batches = batches,
                                       .window = layer.window,
                                       .has_prologue = static_cast<bool>(convolution.scaling)};
  if (const Value* computed = convolution.computed_weights) {
    View by_tap = lowering.Read(*computed, ChannelsLast(computed->type.rank()));
    by_tap.dims = {shape.groups, shape.depth, shape.columns};
    by_tap.strides = {shape.depth * shape.columns, 1, shape.depth};
    return {lowering, shape, by_tap};
  }
  const Weights by_tap = convolution.weights.Rearranged(
      "by tap", [&](const Tensor& weights) { return ByTap(weights, lowering.target()); });
  return {lowering, shape, by_tap, {1, shape.depth}, StrCat("conv product ", layer.ToString())};
}

class GemmLayer : public ImageLayer {
 public:
  GemmLayer(Lowering& lowering, const Convolution& convolution)
      : ImageLayer(convolution.shape, convolution.Name(convolution.groups > 1 ? "grouped" : "conv")),
        epilogue_(lowering, convolution.epilogue),
        scaling_(convolution.scaling),
        gate_(scaling_.gate ? lowering.ReadDense(*scaling_.gate) : View()),
        product_(ProductOf(lowering, convolution)) {
    constexpr kernels::GemmBlocking kBlockings[] = {{}, {256, 64}, {1024, 256}, {256, 512}};
    if (product_.kernel().takes_blocking && product_.shape().depth * product_.shape().columns > 16 << 10) {
      blocking_ =
          kBlockings[lowering.Choose(StrCat("conv blocks ", shape().ToString(), " g", convolution.groups),
                                     {"default", "small", "deep", "wide"})];
    }
  }

  void Run(ThreadPool& pool, const WindowedImages& images) const override {
    product_.RunEach(pool, [&](int64_t matrix) {
      if (!gate_) return GemmOf(images, 0, 0, matrix);
      const int64_t first_pixel = matrix * images.window.OutputPixels();
      kernels::Gemm gemm = GemmOf(images, first_pixel, matrix, 0);
      gemm.a = images.InputImage(matrix);
      gemm.c = images.output + first_pixel * images.output_stride;
      return gemm;
    });
  }

  void RunBand(const Band& band, int worker) const override {
    for (int64_t group = 0; group < product_.shape().groups; ++group) {
      kernels::Gemm gemm = GemmOf(band.images, FirstPixel(band), band.image, group);
      product_.RunBlock(gemm, group, {0, band.images.window.OutputPixels(), 0, product_.shape().columns},
                        worker);
    }
  }

 private:
  kernels::Gemm GemmOf(const WindowedImages& images, int64_t first_pixel, int64_t image,
                       int64_t group) const {
    kernels::GemmPrologue prologue = {.activation = scaling_.activation};
    if (gate_) {
      prologue.scale = gate_.data() + image * shape().channels;
    } else if (scaling_) {
      prologue.scale = scaling_.scale.data();
      prologue.shift = scaling_.shift.data();
    }
    const int64_t first_filter = group * product_.shape().columns;
    return {.a = images.input + group * shape().channels / product_.shape().groups,
            .a_stride = images.input_stride,
            .c = images.output + first_filter,
            .c_stride = images.output_stride,
            .prologue = prologue,
            .epilogue = epilogue_.From(first_pixel, first_filter),
            .blocking = blocking_,
            .window = &images.window};
  }

  EpilogueOperands epilogue_;
  InputScaling scaling_;
  View gate_;
  MatrixProduct product_;
  kernels::GemmBlocking blocking_;
};

}  // namespace

LayerPointer MakeGemmLayer(Lowering& lowering, const Convolution& convolution) {
  return std::make_shared<GemmLayer>(lowering, convolution);
}

}  // namespace graphweld
