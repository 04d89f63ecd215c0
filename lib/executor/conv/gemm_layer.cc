// Dense and grouped convolution as matrix products over row pointers.
#include <algorithm>
#include <limits>
#include <optional>

#include "executor/conv/convolution.h"
#include "executor/conv/paired_product.h"
#include "executor/memory.h"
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

// [filter][channel][tap] as [filter][tap][channel].
Tensor ByTap(const Tensor& weights, kernels::Target target) {
  const int64_t filters = weights.dims()[0], channels = weights.dims()[1], depth = weights.size() / filters;
  if (depth == channels) return weights;
  Tensor by_tap(ElementType::kFloat32, {filters, depth});
  const float* from = weights.values<float>().data();
  float* to = by_tap.mutable_values<float>().data();
  for (int64_t first = 0; first < weights.size(); first += depth) {
    kernels::TransposeKernelsFor(target).transpose(from + first, depth / channels, channels, depth / channels,
                                                   to + first, channels);
  }
  return by_tap;
}

class GemmLayer : public ImageLayer {
 public:
  GemmLayer(Lowering& lowering, const Convolution& convolution)
      : ImageLayer(convolution.shape, convolution.Name(convolution.groups > 1 ? "grouped" : "conv")),
        kernels_(kernels::GemmKernelsFor(lowering.target())),
        epilogue_(lowering, convolution),
        scaling_(convolution.scaling),
        groups_(convolution.groups),
        depth_(shape().window.Taps() * shape().channels / groups_),
        columns_(shape().filters / groups_) {
    if (scaling_.gate != nullptr) gate_ = lowering.ReadDense(*scaling_.gate);
    // A column costs a sum across the lanes, which only a deep product repays.
    few_ = groups_ == 1 && !scaling_ && columns_ <= kernels_.panel_width / 8 && depth_ >= 24 * columns_ &&
           shape().channels >= 8;
    PrepareWeights(lowering, convolution);
    constexpr kernels::GemmBlocking kBlockings[] = {{}, {256, 64}, {1024, 256}, {256, 512}};
    if (!paired_ && !few_ && depth_ * columns_ > 16 << 10) {
      blocking_ = kBlockings[lowering.Choose(StrCat("conv blocks ", shape().ToString(), " g", groups_),
                                             {"default", "small", "deep", "wide"})];
    }
    panel_width_ = paired_ ? kernels::PairedGemmKernels::kPanelWidth : kernels_.panel_width;
    const int64_t rows = gate_ ? shape().window.OutputPixels() : shape().OutputPixels();
    grid_ = ChooseGrid(rows, depth_, columns_, panel_width_, lowering.threads());
  }

  void Run(ThreadPool& pool, const WindowedImages& images) const override {
    if (groups_ > 1) return RunGroups(pool, images);
    // A gate differs from image to image, so then each is a product of its own.
    const int64_t products = gate_ ? shape().batch : 1, rows = shape().OutputPixels() / products;
    const Grid grid = products % pool.threads() == 0 ? Grid() : grid_;
    const int64_t panels = CeilDiv(columns_, panel_width_);
    const auto column = [&](int64_t x) {
      return std::min(columns_, panels * x / grid.across * panel_width_);
    };
    pool.ParallelFor(products * grid.down * grid.across, [&](int64_t task, int worker) {
      const int64_t image = task / (grid.down * grid.across), y = task / grid.across % grid.down;
      const int64_t x = task % grid.across, first = image * rows;
      Multiply(GemmOf(images, 0, image, 0), images.window,
               {first + rows * y / grid.down, first + rows * (y + 1) / grid.down, column(x), column(x + 1)},
               worker);
    });
  }

  void RunBand(const Band& band, int worker) const override {
    for (int64_t group = 0; group < groups_; ++group) {
      Multiply(GemmOf(band.images, FirstPixel(band), band.image, group), band.images.window,
               {0, band.images.window.OutputPixels(), 0, columns_}, worker);
    }
  }

 private:
  void PrepareWeights(Lowering& lowering, const Convolution& convolution) {
    const int64_t paired_size =
        groups_ == 1 && convolution.weights ? PairedProduct::Choose(lowering, shape()) : 0;
    packed_ =
        lowering.AllocateWeights(std::max(paired_size, groups_ * kernels_.PackedSize(depth_, columns_)));
    if (const Value* weights = convolution.computed_weights) {
      const View by_tap = lowering.Read(*weights, ChannelsLast(weights->type.rank()));
      lowering.Emit("pack", [this, by_tap](ThreadPool&) { Pack(by_tap.data()); });
      return;
    }
    const Tensor by_tap = ByTap(AlignedForPacking(convolution.weights), lowering.target());
    const float* filters = by_tap.values<float>().data();
    if (paired_size > 0)
      paired_ = PairedProduct::Make(lowering, {filters, depth_, columns_, 1, depth_}, packed_);
    if (!paired_) Pack(filters);
    convolution.weights.ReleasePages();
  }

  // From [filter][tap][channel].
  void Pack(const float* filters) const {
    if (few_) return void(std::copy_n(filters, columns_ * depth_, packed_));
    for (int64_t group = 0; group < groups_; ++group) {
      kernels_.pack({filters + group * columns_ * depth_, depth_, columns_, 1, depth_}, PackedGroup(group));
    }
  }

  float* PackedGroup(int64_t group) const { return packed_ + group * kernels_.PackedSize(depth_, columns_); }

  // Blocks of pixels small enough that each group finds in L2 the cache lines that it shares with the last.
  void RunGroups(ThreadPool& pool, const WindowedImages& images) const {
    const int64_t pixels = shape().OutputPixels(), blocks = CeilDiv(pixels, 240);
    pool.ParallelRanges(blocks * groups_, 1, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t block = task / groups_;
        Multiply(GemmOf(images, 0, 0, task % groups_), images.window,
                 {pixels * block / blocks, pixels * (block + 1) / blocks, 0, columns_}, worker);
      }
    });
  }

  kernels::Gemm GemmOf(const WindowedImages& images, int64_t first_pixel, int64_t image,
                       int64_t group) const {
    kernels::GemmPrologue prologue = {.activation = scaling_.activation};
    if (gate_) {
      prologue.scale = gate_.data() + image * shape().channels;
    } else if (scaling_) {
      prologue.scale = scaling_.scale.data();
      prologue.shift = scaling_.shift.data();
    }
    return {.a = images.input + group * shape().channels / groups_,
            .a_stride = images.input_stride,
            .b = {PackedGroup(group), depth_, columns_},
            .c = images.output + group * columns_,
            .c_stride = images.output_stride,
            .depth = depth_,
            .prologue = prologue,
            .epilogue = epilogue_.From(first_pixel, group * columns_),
            .blocking = blocking_};
  }

  void Multiply(const kernels::Gemm& gemm, const kernels::Window& window, const OutputBlock& block,
                int worker) const {
    if (paired_) return paired_->Convolve(gemm, window, block, worker);
    (few_ ? kernels_.convolve_few : kernels_.convolve)(gemm, window, block);
  }

  const kernels::GemmKernels& kernels_;
  Epilogue epilogue_;
  InputScaling scaling_;
  View gate_;
  int64_t groups_;
  int64_t depth_;     // Of one group,
  int64_t columns_;   // as are these.
  bool few_ = false;  // Whether it takes `convolve_few`.
  float* packed_ = nullptr;
  std::optional<PairedProduct> paired_;
  kernels::GemmBlocking blocking_;
  int64_t panel_width_ = 0;
  Grid grid_;
};

}  // namespace

LayerPointer MakeGemmLayer(Lowering& lowering, const Convolution& convolution) {
  return std::make_shared<GemmLayer>(lowering, convolution);
}

}  // namespace graphweld
