#include "executor/lower/conv/pooling.h"

#include <algorithm>

#include "executor/lower/conv/convolution.h"
#include "executor/lower/conv/families.h"
#include "ops/schema/parameters.h"
#include "support/integers.h"

namespace graphweld {
namespace {

class PoolingLayer : public ImageLayer {
 public:
  PoolingLayer(const Lowering& lowering, const Pooling& pooling)
      : ImageLayer(pooling.shape, pooling.average ? "averagepool" : "maxpool"),
        kernels_(kernels::ImageKernelsFor(lowering.target())),
        pooling_(pooling) {}

  void RunBand(const Band& band, int) const override {
    const int64_t rows = band.images.window.height.output;
    pooling_.average ? kernels_.average_pool(band.images, pooling_.counted, 0, rows)
                     : kernels_.max_pool(band.images, 0, rows);
  }

 private:
  const kernels::ImageKernels& kernels_;
  Pooling pooling_;
};

// What a window with nothing but padding gives is left to the reference.
bool AlwaysMeetsInput(const kernels::WindowAxis& axis) {
  for (int64_t position = 0; position < axis.output && axis.Start(position) < 0; ++position) {
    if (axis.FirstTap(axis.Start(position)) >= axis.EndTap(axis.Start(position))) return false;
  }
  return axis.Start(axis.output - 1) < axis.input;  // The windows between begin inside.
}

bool IsMeanOfPixels(const Lowering& lowering, const Node& node) {
  if (!AveragesAllPixels(node)) return false;
  return !node.Is("ReduceMean") ||
         lowering.Peek(*node.input(0)).RowStride(ChannelsLast(node.input(0)->type.rank()));
}

// The means of `count` runs of `pixels` pixels each.
void MeanOfRuns(ThreadPool& pool, const kernels::ImageKernels& kernels, kernels::StridedRows input,
                int64_t count, int64_t pixels, int64_t channels, float* output) {
  constexpr int64_t kBlock = 512;
  const int64_t blocks = CeilDiv(channels, kBlock),
                grain = CeilDiv(32 << 10, pixels * std::min(channels, kBlock));
  pool.ParallelRanges(count * blocks, grain, [&](int64_t begin, int64_t end, int) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t run = task / blocks, first = task % blocks * kBlock;
      kernels.mean_of_pixels({input.data + run * pixels * input.stride + first, input.stride}, pixels,
                             std::min(kBlock, channels - first), output + run * channels + first);
    }
  });
}

}  // namespace

bool AveragesAllPixels(const Node& node) {
  if (node.Is("GlobalAveragePool")) return IsImage(node.input(0));
  if (!node.Is("ReduceMean") || !IsImage(node.input(0))) return false;
  const int rank = node.input(0)->type.rank();
  std::vector<bool> spatial(rank, true);
  spatial[0] = spatial[1] = false;
  return ReducedAxesOf(Op(node), rank) == spatial;
}

std::optional<Pooling> MatchPooling(const Node& node) {
  const bool pools = node.Is("AveragePool") || node.Is("MaxPool") || node.Is("GlobalMaxPool");
  return pools && IsImage(node.input(0)) ? PoolingOf(node) : std::nullopt;
}

std::optional<Pooling> PoolingOf(const Node& node) {
  const bool average = node.Is("AveragePool");
  if (node.output(1) != nullptr) return {};  // MaxPool's indices.
  const Op op(node);
  const Dims input = DimsOf(*node.input(0));
  const SlidingWindow window = WindowOf(op, input);
  Pooling pooling = {{input[0], input[1], input[1], KernelWindow(window)}, average};
  if (!AlwaysMeetsInput(pooling.shape.window.height) || !AlwaysMeetsInput(pooling.shape.window.width))
    return {};
  if (average && op.Int("count_include_pad") != 0) {
    const SlidingAxis height = window.size() == 2 ? window.front() : SlidingAxis();
    pooling.counted = {height.pad_before, window.back().pad_before, height.pad_after,
                       window.back().pad_after};
  }
  return pooling;
}

LayerPointer MakePoolingLayer(const Lowering& lowering, const Pooling& pooling) {
  return std::make_shared<PoolingLayer>(lowering, pooling);
}

// A large image is cut into equal runs of pixels, so that each thread reads the rows that it wrote.
bool LowerMeanOfPixels(Lowering& lowering, const Node& node) {
  if (!IsMeanOfPixels(lowering, node)) return false;
  const Pixels input = ReadPixels(lowering, *node.input(0));
  const View output = lowering.WriteDense(*node.output());
  const int64_t batch = input.view.dims[0], channels = input.view.dims[1];
  const int64_t pixels = input.view.size() / (batch * channels);
  int64_t runs = 16;
  while (runs > 1 && (pixels % runs != 0 || pixels / runs < 48)) --runs;
  const View means = runs == 1 ? output : lowering.Temporary({batch, runs, channels});
  const kernels::ImageKernels* kernels = &kernels::ImageKernelsFor(lowering.target());
  lowering.Emit("mean", [=](ThreadPool& pool) {
    MeanOfRuns(pool, *kernels, {input.data(), input.stride}, batch * runs, pixels / runs, channels,
               means.data());
    if (runs > 1) MeanOfRuns(pool, *kernels, {means.data(), channels}, batch, runs, channels, output.data());
  });
  return true;
}

}  // namespace graphweld
