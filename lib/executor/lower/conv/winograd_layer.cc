#include <algorithm>

#include "executor/lower/conv/convolution.h"
#include "kernels/conv/winograd.h"
#include "support/error.h"
#include "support/integers.h"
#include "support/text.h"

namespace graphweld {
namespace {

using kernels::Winograd;
using kernels::WinogradBatch;

class WinogradLayer : public ImageLayer {
 public:
  WinogradLayer(Lowering& lowering, const Convolution& convolution, int tile)
      : ImageLayer(convolution.shape, convolution.Name("winograd")),
        kernels_(kernels::WinogradKernelsFor(lowering.target())),
        epilogue_(lowering, convolution.epilogue),
        winograd_{.images = {shape().window, shape().channels}, .filters = shape().filters, .tile = tile},
        tiles_(shape().batch * winograd_.TilesDown() * winograd_.TilesAcross()) {
    PackFilters(lowering, convolution.weights);
    PlanBatches(lowering);
  }

  void Run(ThreadPool& pool, const kernels::WindowedImages& images) const override {
    Winograd winograd = winograd_;
    winograd.images = images;
    winograd.epilogue = epilogue_.From(0);
    if (shared_) {
      for (int64_t index = 0; index < batches_; ++index)
        RunTogether(pool, winograd, Batch(index, shared_.data()));
      return;
    }
    pool.ParallelFor(batches_, [&](int64_t index, int worker) {
      const WinogradBatch batch = Batch(index, own_.For(worker));
      kernels_.transform_input(winograd, batch, 0, batch.count);
      kernels_.multiply(winograd, batch, 0, winograd.Positions());
      kernels_.transform_output(winograd, batch, 0, batch.count);
    });
  }

  void RunBand(const Band&, int) const override { Ensure(false, "a band would shift Winograd's tiles"); }

 private:
  // Tiles that are not finite need the filters themselves. They are read from the model if they
  // lie so there, and are otherwise kept behind the transformed ones.
  void PackFilters(Lowering& lowering, const Weights& weights) {
    const bool in_place = !weights.arrange;
    winograd_.filter_type = weights.data.type();
    const int64_t transformed = kernels_.packed_size(winograd_) * int64_t{sizeof(float)};
    const int64_t kept = in_place ? 0 : shape().filters * shape().channels * 9 * SizeOf(weights.data.type());
    const auto pack = [&](const Tensor& filters, std::byte* packed) {
      winograd_.filter = filters.bytes().data();
      kernels_.pack(winograd_, reinterpret_cast<float*>(packed));
      std::copy_n(filters.bytes().data(), kept, packed + transformed);
    };
    const std::byte* packed =
        weights.Pack(lowering, StrCat("winograd ", winograd_.tile), transformed + kept, pack);
    if (in_place) weights_ = weights.data;
    winograd_.packed = reinterpret_cast<const float*>(packed);
    winograd_.filter = in_place ? weights_.bytes().data() : packed + transformed;
  }

  // A batch reads all the weights, so it takes as many tiles as fit in L2 beside them. Where they are too
  // large to stay there, it takes enough tiles to pay for fetching them.
  void PlanBatches(Lowering& lowering) {
    constexpr int64_t kFewest = 12, kEnough = 48;
    const int64_t cache = kernels::Level2CacheBytes() / sizeof(float),
                  weights = kernels_.packed_size(winograd_);
    const int64_t fitting = (cache * 3 / 4 - weights) / (winograd_.ScratchSize(kFewest) / kFewest);
    const int64_t usual = weights < cache / 2 ? std::clamp(fitting, kFewest, kEnough) : kEnough;
    const int64_t sizes[] = {usual, usual / 2, usual * 2};
    const int64_t most = sizes[lowering.Choose(
        StrCat("winograd ", winograd_.tile, " batch ", shape().ToString()), {"default", "half", "double"})];
    const int64_t threads = lowering.threads();
    batches_ = std::max<int64_t>(1, (tiles_ + most / 2) / most);
    const bool together = threads > 1 && tiles_ < threads * std::min(most, kEnough) * 2 / 3;
    if (!together) batches_ = std::min(tiles_, RoundUp(batches_, threads));
    const int64_t floats = winograd_.ScratchSize(CeilDiv(tiles_, batches_));
    if (together) {
      shared_ = lowering.Temporary({floats});
    } else {
      own_ = lowering.ScratchPerWorker(floats * int64_t{sizeof(float)});
    }
  }

  WinogradBatch Batch(int64_t index, float* scratch) const {
    const int64_t first = tiles_ * index / batches_;
    return {first, tiles_ * (index + 1) / batches_ - first, scratch};
  }

  // With few tiles the threads share each phase, and so each reads only its part of the weights.
  void RunTogether(ThreadPool& pool, const Winograd& winograd, const WinogradBatch& batch) const {
    const auto share = [&](auto phase, int64_t count) {
      pool.ParallelRanges(count, CeilDiv(count, 2 * pool.threads()),
                          [&](int64_t begin, int64_t end, int) { phase(winograd, batch, begin, end); });
    };
    share(kernels_.transform_input, batch.count);
    share(kernels_.multiply, winograd.Positions());
    share(kernels_.transform_output, batch.count);
  }

  const kernels::WinogradKernels& kernels_;
  EpilogueOperands epilogue_;
  Tensor weights_;  // Keeps the filters that are read from the model.
  Winograd winograd_;
  int64_t tiles_;
  int64_t batches_ = 1;
  View shared_;
  Scratch own_;
};

}  // namespace

LayerPointer MakeWinogradLayer(Lowering& lowering, const Convolution& convolution, int tile) {
  return std::make_shared<WinogradLayer>(lowering, convolution, tile);
}

}  // namespace graphweld
