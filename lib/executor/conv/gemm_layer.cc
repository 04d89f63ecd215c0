// Dense and grouped convolution as matrix products over row pointers.
#include <algorithm>
#include <limits>
#include <vector>

#include "executor/conv/convolution.h"
#include "kernels/transpose.h"
#include "support/integers.h"
#include "support/text.h"

namespace graphweld {
namespace {

using kernels::OutputBlock;
using kernels::WindowedImages;

// How the output is cut into tasks.
struct Grid {
  int64_t down = 1;
  int64_t across = 1;
};

// The grid whose largest block is done soonest. A block reads its rows of the input and its columns of the
// weights, each of which costs as much as a few more columns or rows.
Grid ChooseGrid(int64_t rows, int64_t depth, int64_t columns, int64_t panel_width, int threads) {
  constexpr int64_t kReadCost = 8, kSmallest = 200'000, kLongTask = 4'000'000;
  if (threads == 1 || (rows + kReadCost) * depth * columns < kSmallest) return {};
  Grid best;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int64_t across = 1; across <= std::min<int64_t>(threads, CeilDiv(columns, panel_width)); ++across) {
    const int64_t down = std::min(rows, threads / across);
    const int64_t width = std::min(columns, CeilDiv(CeilDiv(columns, panel_width), across) * panel_width);
    const int64_t cost = (CeilDiv(rows, down) + kReadCost) * (width + kReadCost);
    if (cost < least) least = cost, best = {down, across};
  }
  // Shorter tasks let a thread that is held up pass work to the others.
  const int64_t tasks = rows * depth * columns / threads / kLongTask;
  best.down *= std::clamp<int64_t>(std::min(tasks, rows / best.down / 192), 1, 4);
  return best;
}

class GemmLayer : public Layer {
 public:
  GemmLayer(Lowering& lowering, const Convolution& convolution)
      : Layer(convolution.shape, convolution.Name(convolution.groups > 1 ? "grouped" : "conv")),
        kernels_(kernels::GemmKernelsFor(lowering.target())),
        epilogue_(lowering, convolution),
        scaling_(convolution.scaling),
        groups_(convolution.groups),
        depth_(shape().window.Taps() * shape().channels / groups_),
        columns_(shape().filters / groups_),
        packed_(lowering.AllocateWeights(groups_ * kernels_.PackedSize(depth_, columns_))) {
    if (scaling_.gate != nullptr) gate_ = lowering.ReadDense(*scaling_.gate);
    constexpr kernels::GemmBlocking kBlockings[] = {{}, {256, 64}, {1024, 256}, {256, 512}};
    if (depth_ * columns_ > 16 << 10) {
      blocking_ = kBlockings[lowering.Choose(StrCat("conv blocks ", shape().ToString(), " g", groups_),
                                             {"default", "small", "deep", "wide"})];
    }
    if (convolution.computed_weights == nullptr) {
      PackConstant(convolution.weights, kernels::TransposeKernelsFor(lowering.target()));
    } else {
      const Value& weights = *convolution.computed_weights;
      const View by_tap = lowering.Read(weights, ChannelsLast(weights.type.rank()));
      lowering.Emit("pack", [this, by_tap](ThreadPool&) { Pack(by_tap.data(), 0, shape().filters); });
    }
    const int64_t rows = gate_ ? shape().window.OutputPixels() : shape().OutputPixels();
    grid_ = ChooseGrid(rows, depth_, columns_, kernels_.panel_width, lowering.threads());
  }

  void Run(ThreadPool& pool, const WindowedImages& images) const override {
    if (groups_ > 1) return RunGroups(pool, images);
    // A gate differs from image to image, so then each is a product of its own.
    const int64_t products = gate_ ? shape().batch : 1, rows = shape().OutputPixels() / products;
    const Grid grid = products % pool.threads() == 0 ? Grid() : grid_;
    const int64_t panels = CeilDiv(columns_, kernels_.panel_width);
    const auto column = [&](int64_t x) {
      return std::min(columns_, panels * x / grid.across * kernels_.panel_width);
    };
    pool.ParallelFor(products * grid.down * grid.across, [&](int64_t task, int) {
      const int64_t image = task / (grid.down * grid.across), y = task / grid.across % grid.down;
      const int64_t x = task % grid.across, first = image * rows;
      Multiply(images, 0, image, 0,
               {first + rows * y / grid.down, first + rows * (y + 1) / grid.down, column(x), column(x + 1)});
    });
  }

  void RunBand(const Band& band) const override {
    for (int64_t group = 0; group < groups_; ++group) {
      Multiply(band.images, FirstPixel(band), band.image, group,
               {0, band.images.window.OutputPixels(), 0, columns_});
    }
  }

 private:
  // The filters [begin, end), which lie as [filter][tap][channel]. `begin` starts a panel.
  void Pack(const float* filters, int64_t begin, int64_t end) const {
    for (int64_t filter = begin; filter < end; filter += columns_) {
      float* to =
          packed_ + filter / columns_ * kernels_.PackedSize(depth_, columns_) + filter % columns_ * depth_;
      kernels_.pack(
          {filters + (filter - begin) * depth_, depth_, std::min(columns_, end - filter), 1, depth_}, to);
    }
  }

  void PackConstant(const Tensor& weights, const kernels::TransposeKernels& transposes) const {
    const float* filters = weights.values<float>().data();
    const int64_t channels = weights.dims()[1], taps = depth_ / channels;
    std::vector<float> panel(taps == 1 ? 0 : kernels_.panel_width * depth_);
    for (int64_t first = 0, count = 0; first < shape().filters; first += count) {
      count = std::min(kernels_.panel_width, columns_ - first % columns_);
      for (int64_t i = 0; i < count && taps > 1; ++i) {
        transposes.transpose(filters + (first + i) * depth_, taps, channels, taps, &panel[i * depth_],
                             channels);
      }
      Pack(taps == 1 ? filters + first * depth_ : panel.data(), first, first + count);
    }
    weights.ReleasePages();
  }

  // Blocks of pixels small enough that each group finds in L2 the cache lines that it shares with the last.
  void RunGroups(ThreadPool& pool, const WindowedImages& images) const {
    const int64_t pixels = shape().OutputPixels(), blocks = CeilDiv(pixels, 240);
    pool.ParallelRanges(blocks * groups_, 1, [&](int64_t begin, int64_t end, int) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t block = task / groups_;
        Multiply(images, 0, 0, task % groups_,
                 {pixels * block / blocks, pixels * (block + 1) / blocks, 0, columns_});
      }
    });
  }

  void Multiply(const WindowedImages& images, int64_t first_pixel, int64_t image, int64_t group,
                const OutputBlock& block) const {
    kernels::GemmPrologue prologue = {.activation = scaling_.activation};
    if (gate_) {
      prologue.scale = gate_.data() + image * shape().channels;
    } else if (scaling_) {
      prologue.scale = scaling_.scale.data();
      prologue.shift = scaling_.shift.data();
    }
    kernels_.convolve({.a = images.input + group * shape().channels / groups_,
                       .a_stride = images.input_stride,
                       .b = {packed_ + group * kernels_.PackedSize(depth_, columns_), depth_, columns_},
                       .c = images.output + group * columns_,
                       .c_stride = images.output_stride,
                       .depth = depth_,
                       .prologue = prologue,
                       .epilogue = epilogue_.From(first_pixel, group * columns_),
                       .blocking = blocking_},
                      images.window, block);
  }

  const kernels::GemmKernels& kernels_;
  Epilogue epilogue_;
  InputScaling scaling_;
  View gate_;
  int64_t groups_;
  int64_t depth_;    // Of one group,
  int64_t columns_;  // as are these.
  float* packed_;
  kernels::GemmBlocking blocking_;
  Grid grid_;
};

}  // namespace

LayerPointer MakeGemmLayer(Lowering& lowering, const Convolution& convolution) {
  return std::make_shared<GemmLayer>(lowering, convolution);
}

}  // namespace graphweld
