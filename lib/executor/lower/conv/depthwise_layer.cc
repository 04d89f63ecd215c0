#include <algorithm>

#include "executor/lower/conv/convolution.h"
#include "executor/prepare/stored_weights.h"
#include "kernels/conv/depthwise.h"
#include "support/integers.h"

namespace graphweld {
namespace {

// Narrower vectors that the channels fill beat wide ones that need masks.
const kernels::DepthwiseKernels& KernelsFor(kernels::Target widest, int64_t channels) {
  const kernels::DepthwiseKernels* chosen = &kernels::DepthwiseKernelsFor(widest);
  for (const kernels::Target target : kernels::SupportedTargets()) {
    const kernels::DepthwiseKernels& narrower = kernels::DepthwiseKernelsFor(target);
    if (target <= widest && narrower.lanes <= channels) chosen = &narrower;
  }
  return *chosen;
}

class DepthwiseLayer : public ImageLayer {
 public:
  DepthwiseLayer(Lowering& lowering, const Convolution& convolution)
      : ImageLayer(
            convolution.shape,
            convolution.Name(convolution.groups == convolution.shape.channels ? "depthwise" : "grouped")),
        kernels_(KernelsFor(lowering.target(), shape().channels)),
        group_(shape().channels / convolution.groups),
        epilogue_(lowering, convolution.epilogue) {
    const int64_t taps = shape().window.Taps(), floats = kernels_.packed_size(shape().channels, group_, taps);
    if (convolution.weights) {
      const auto pack = [&](const Tensor& filters, std::byte* packed) {
        Pack(Widened(filters).values<float>().data(), reinterpret_cast<float*>(packed));
      };
      packed_ = reinterpret_cast<const float*>(
          convolution.weights.Pack(lowering, "depthwise", floats * int64_t{sizeof(float)}, pack));
    } else {
      const View weights = lowering.ReadDense(*convolution.computed_weights);
      float* const packed = lowering.AllocateWeights(floats);
      lowering.Emit("pack", [this, weights, packed](ThreadPool&) { Pack(weights.data(), packed); });
      packed_ = packed;
    }
  }

  // A sequence has too few rows to share, so then the threads share its channels.
  void Run(ThreadPool& pool, const kernels::WindowedImages& images) const override {
    constexpr int64_t kUnit = 32;  // Whole vectors and cache lines on every target.
    const int64_t rows = shape().OutputRows(), units = shape().channels / kUnit;
    if (rows >= 2 * pool.threads() || units < 2) return ImageLayer::Run(pool, images);
    const int64_t grain = CeilDiv(1024, shape().OutputPixels() * shape().window.Taps());
    pool.ParallelRanges(units, grain, [&](int64_t begin, int64_t end, int) {
      const int64_t first = begin * kUnit;
      kernels::WindowedImages part = images;
      part.channels = (end == units ? images.channels : end * kUnit) - first;
      part.input += first;
      part.output += first;
      kernels_.convolve(part, group_, packed_ + first * group_ * images.window.Taps(),
                        epilogue_.From(0, first), 0, rows);
    });
  }

  void RunBand(const Band& band, int) const override {
    kernels_.convolve(band.images, group_, packed_, epilogue_.From(FirstPixel(band)), 0,
                      band.images.window.height.output);
  }

 private:
  void Pack(const float* weights, float* packed) const {
    kernels_.pack(weights, shape().channels, group_, shape().window.Taps(), packed);
  }

  const kernels::DepthwiseKernels& kernels_;
  int64_t group_;  // Its channels.
  EpilogueOperands epilogue_;
  const float* packed_;
};

}  // namespace

LayerPointer MakeDepthwiseLayer(Lowering& lowering, const Convolution& convolution) {
  return std::make_shared<DepthwiseLayer>(lowering, convolution);
}

}  // namespace graphweld
