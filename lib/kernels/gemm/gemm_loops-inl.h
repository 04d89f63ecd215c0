// The loops around the register tile. A block of B stays in L2 while the rows of A pass by it, six at a time
// from L1, so A needs no packing and C is written along its rows. Meanwhile the next block is prefetched.
//
// B is packed as [panel][depth][kPanelWidth], the last panel filled up with zeros. Each element of C is one
// chain of multiply-adds in the order of depth, so neither blocking nor the split among threads changes a bit
// of it. Compiled once per target.

#if defined(GRAPHWELD_KERNELS_GEMM_LOOPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHWELD_KERNELS_GEMM_LOOPS_INL_H_
#undef GRAPHWELD_KERNELS_GEMM_LOOPS_INL_H_
#else
#define GRAPHWELD_KERNELS_GEMM_LOOPS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "kernels/gemm/epilogue-inl.h"
#include "kernels/gemm/gemm_tile-inl.h"
#include "kernels/gemm/product_kernel.h"
#include "support/integers.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {

constexpr int64_t kMaxDepth = 1024;  // Of a block; sizes the buffers on the stack.
constexpr int64_t kMaxSegments = 64;
constexpr int64_t kDefaultDepth = 512;  // Six rows of A take 12 KB of a 32 KB L1.
constexpr int64_t kRowsPerPass = 576;   // Their part of A and C stays in the last cache between blocks.
constexpr int64_t kCacheLine = 64;
// Elements that pay for a call of FinishBlock, and are still in L1.
constexpr int64_t kFinishedTogether = 1024;

constexpr float kZeros[kMaxDepth] = {};

HWY_INLINE const float* LeftOf(const Gemm& gemm) { return static_cast<const float*>(gemm.a); }
HWY_INLINE float* ResultOf(const Gemm& gemm) { return static_cast<float*>(gemm.c); }

// The rows of B in one block: the channels [channel, channel + channels) of the taps [tap, tap + taps).
// Either it has one tap or it has all channels. A plain product has a single tap.
struct DepthBlock {
  int64_t tap;
  int64_t taps;
  int64_t channel;
  int64_t channels;
};

// Gives the tile its rows of A, in order, from a matrix.
class MatrixRows {
 public:
  MatrixRows(const Gemm& gemm, const DepthBlock& block, int64_t row)
      : gemm_(gemm), block_(block), row_(row) {}

  void Next(int64_t rows, const float** pointers) {
    for (int64_t r = 0; r < rows; ++r)
      pointers[r] = LeftOf(gemm_) + (row_ + r) * gemm_.a_stride + block_.channel;
    row_ += rows;
    if (gemm_.prologue.scale != nullptr) Transform(rows, pointers);
  }

 private:
  HWY_NOINLINE void Transform(int64_t rows, const float** pointers) {
    const GemmPrologue& prologue = gemm_.prologue;
    const float* scale = prologue.scale + block_.channel;
    const float* shift = prologue.shift != nullptr ? prologue.shift + block_.channel : kZeros;
    const int64_t depth = block_.channels;
    WithActivation(kFloats, prologue.activation, [&](auto activate) HWY_ATTR {
      for (int64_t r = 0; r < rows; ++r) {
        const float* from = pointers[r];
        pointers[r] = transformed_[r];
        float* to = transformed_[r];
        ForEachVector(depth, [&](int64_t k, int64_t lanes) HWY_ATTR {
          const Floats x = LoadUpTo(from + k, lanes);
          hn::Store(activate(hn::MulAdd(x, LoadUpTo(scale + k, lanes), LoadUpTo(shift + k, lanes))), kFloats,
                    to + k);
        });
      }
    });
  }

  const Gemm& gemm_;
  DepthBlock block_;
  int64_t row_;
  // The extra line keeps the rows out of each other's cache sets.
  HWY_ALIGN float transformed_[kTileRows][kMaxDepth + kCacheLine / sizeof(float)];
};

// Gives the tile its rows of A, in order, from images: for each output pixel, a pointer per tap.
class WindowRows {
 public:
  WindowRows(const Gemm& gemm, const Window& window, const DepthBlock& block, int64_t row)
      : window_(window),
        taps_(block.taps),
        pixel_stride_(gemm.a_stride),
        image_(LeftOf(gemm) + row / window.OutputPixels() * window.InputPixels() * gemm.a_stride +
               block.channel),
        y_(row % window.OutputPixels() / window.width.output),
        x_(row % window.width.output) {
    for (int64_t t = 0; t < taps_; ++t) {
      dy_[t] = (block.tap + t) / window.width.taps * window.height.dilation;
      dx_[t] = (block.tap + t) % window.width.taps * window.width.dilation;
      offsets_[t] = (dy_[t] * window.width.input + dx_[t]) * pixel_stride_;
    }
  }

  void Next(int64_t rows, const float** pointers) {
    const WindowAxis &height = window_.height, &width = window_.width;
    const int64_t top = height.Start(y_), left = width.Start(x_);
    if (x_ + kTileRows < width.output && top >= 0 && left >= 0 && top + height.Span() <= height.input &&
        width.Start(x_ + kTileRows - 1) + width.Span() <= width.input) {
      const float* const corner = image_ + (top * width.input + left) * pixel_stride_;
      const int64_t step = width.stride * pixel_stride_;
      for (int64_t t = 0; t < taps_; ++t, pointers += kTileRows) {
        HWY_UNROLL(6)
        for (int r = 0; r < kTileRows; ++r) pointers[r] = corner + offsets_[t] + r * step;
      }
      x_ += rows;
      return;
    }
    for (int64_t r = 0; r < rows; ++r) {
      PointAtTaps(pointers + r);
      if (++x_ < window_.width.output) continue;
      x_ = 0;
      if (++y_ < window_.height.output) continue;
      y_ = 0;
      image_ += window_.InputPixels() * pixel_stride_;
    }
  }

 private:
  HWY_INLINE void PointAtTaps(const float** pointers) const {
    const WindowAxis &height = window_.height, &width = window_.width;
    const int64_t top = height.Start(y_), left = width.Start(x_);
    const int64_t corner = (top * width.input + left) * pixel_stride_;
    if (top >= 0 && left >= 0 && top + height.Span() <= height.input && left + width.Span() <= width.input) {
      const float* first = image_ + corner;
      for (int64_t t = 0; t < taps_; ++t) pointers[t * kTileRows] = first + offsets_[t];
      return;
    }
    for (int64_t t = 0; t < taps_; ++t) {
      const int64_t y = top + dy_[t], x = left + dx_[t];
      const bool inside = y >= 0 && y < height.input && x >= 0 && x < width.input;
      pointers[t * kTileRows] = inside ? image_ + (corner + offsets_[t]) : kZeros;
    }
  }

  Window window_;
  int64_t taps_;
  int64_t pixel_stride_;
  const float* image_;
  int64_t y_;
  int64_t x_;
  int64_t dy_[kMaxSegments];
  int64_t dx_[kMaxSegments];
  int64_t offsets_[kMaxSegments];
};

// Adds to `part` of C the products with the rows of B in `block`, the first of which is row `k`.
template <class Rows>
void MultiplyBlock(const Tiles& kernel, const Gemm& gemm, const OutputBlock& part, const DepthBlock& block,
                   int64_t k, Rows&& rows_of_a) {
  const GemmEpilogue& epilogue = gemm.epilogue;
  const int64_t column = part.column_begin, columns = part.column_end - column;
  const int64_t depth = block.taps * block.channels;
  const bool last = k + depth == gemm.b.depth, finish = last && NeedsFinish(epilogue);
  const int64_t all_rows = part.row_end - part.row_begin, tiles = CeilDiv(all_rows, kTileRows);

  // The tiles share the prefetching of the next block: deeper in the same panels, or atop the next panels.
  const int64_t next_block = last ? columns * gemm.b.depth - k * kPanelWidth : depth * kPanelWidth;
  const int64_t step = std::min(kCacheLine, CeilDiv(kDepthUnroll * kPanelWidth * kernel.weight_bytes, tiles));
  const bool prefetch = tiles > 1 && (!last || part.column_end < gemm.b.columns);

  const float* pointers[kMaxSegments * kTileRows];
  TileRow tile = {
      .a = pointers,
      .segments = block.taps,
      .segment_depth = block.channels,
      .b = static_cast<const std::byte*>(gemm.b.data) +
           (column * gemm.b.depth + k * kPanelWidth) * kernel.weight_bytes,
      .panel_stride = gemm.b.depth * kPanelWidth,
      .c_stride = gemm.c_stride,
      .resume = k > 0,
      .bias = epilogue.bias != nullptr ? epilogue.bias + column : nullptr,
      .residual_stride = epilogue.residual_stride,
      .clamp = last && epilogue.activation.kind == ActivationKind::kClamp ? &epilogue.activation : nullptr,
      .ahead = prefetch ? next_block * kernel.weight_bytes : 0,
      .prefetch_step = prefetch ? step : 0};

  // Tiles of nearly equal height, since one or two rows left over would run at a fraction of the speed.
  const int64_t low_height = all_rows / tiles, high_tiles = all_rows % tiles;
  for (int64_t index = 0, row = part.row_begin, finished = row; index < tiles; ++index) {
    const int64_t rows = low_height + (index < high_tiles ? 1 : 0);
    rows_of_a.Next(rows, pointers);
    tile.c = ResultOf(gemm) + row * gemm.c_stride + column;
    if (last && epilogue.residual != nullptr) {
      tile.residual = epilogue.residual + row * epilogue.residual_stride + column;
    }
    kernel.by_rows[rows - 1](tile, columns);
    tile.ahead += tile.prefetch_step * (depth / kDepthUnroll);
    row += rows;
    if (finish && ((row - finished) * columns >= kFinishedTogether || index + 1 == tiles)) {
      FinishBlock(epilogue, ResultOf(gemm), gemm.c_stride, {finished, row, column, part.column_end});
      finished = row;
    }
  }
}

// The size of the parts when `total` is cut evenly into the fewest parts of at most `most`.
inline int64_t EvenPart(int64_t total, int64_t most) {
  return total <= most ? std::max<int64_t>(total, 1) : CeilDiv(total, CeilDiv(total, most));
}

// Calls visit(block, its first row of B) for all of the depth, in blocks of at most `most`.
template <class Visit>
void ForEachDepthBlock(const DepthBlock& most, int64_t taps, int64_t channels, Visit visit) {
  for (int64_t tap = 0; tap < taps; tap += most.taps) {
    int64_t channel = 0;
    do {  // Once even without depth, for the epilogue.
      visit(DepthBlock{tap, std::min(most.taps, taps - tap), channel,
                       std::min(most.channels, channels - channel)},
            tap * channels + channel);
      channel += most.channels;
    } while (channel < channels);
  }
}

inline void MultiplyInBlocks(const Tiles& kernel, const Gemm& gemm, const Window* window,
                             const OutputBlock& block) {
  const int64_t rows = block.row_end - block.row_begin, columns = block.column_end - block.column_begin;
  if (rows <= 0 || columns <= 0) return;
  const int64_t taps = window != nullptr ? window->Taps() : 1, channels = gemm.b.depth / taps;

  // One tile reads B once: nothing is gained by keeping a block of it, and long streams load fastest.
  const bool streaming = rows <= kTileRows;
  const int64_t wanted_depth = gemm.blocking.depth > 0 ? gemm.blocking.depth : kDefaultDepth;
  const int64_t most_depth = streaming ? kMaxDepth : std::min(wanted_depth, kMaxDepth);
  DepthBlock most = {.taps = 1, .channels = EvenPart(channels, most_depth)};
  if (most.channels == channels) most.taps = EvenPart(taps, std::min(kMaxSegments, most_depth / channels));

  // By default, this block of B and the next take half of L2.
  const int64_t bytes =
      gemm.blocking.kilobytes > 0 ? gemm.blocking.kilobytes * int64_t{1024} : Level2CacheBytes() / 4;
  const int64_t panel_bytes = most.taps * most.channels * kPanelWidth * kernel.weight_bytes;
  const int64_t panels = EvenPart(CeilDiv(columns, kPanelWidth), std::max<int64_t>(1, bytes / panel_bytes));
  const int64_t part_columns = streaming && gemm.b.depth <= most_depth ? columns : panels * kPanelWidth;
  const int64_t part_rows = RoundUp(EvenPart(rows, kRowsPerPass), kTileRows);

  for (int64_t row = block.row_begin; row < block.row_end; row += part_rows) {
    for (int64_t column = block.column_begin; column < block.column_end; column += part_columns) {
      const OutputBlock part = {row, std::min(row + part_rows, block.row_end), column,
                                std::min(column + part_columns, block.column_end)};
      ForEachDepthBlock(most, taps, channels, [&](const DepthBlock& depths, int64_t k) HWY_ATTR {
        if (window == nullptr)
          return MultiplyBlock(kernel, gemm, part, depths, k, MatrixRows(gemm, depths, row));
        MultiplyBlock(kernel, gemm, part, depths, k, WindowRows(gemm, *window, depths, row));
      });
    }
  }
}

// Where pixels are dense and no window leaves its row, a row of taps is read as one long tap.
inline Window InRuns(const Gemm& gemm, Window window) {
  WindowAxis& width = window.width;
  if (gemm.a_stride * window.Taps() == gemm.b.depth && width.dilation == 1 && width.pad <= 0 &&
      width.Start(width.output - 1) + width.taps <= width.input) {
    width.taps = 1;
  }
  return window;
}

template <class Weight>
void MultiplyOnTiles(const Gemm& gemm, const OutputBlock& block) {
  if (!gemm.window || gemm.window->IsIdentity())
    return MultiplyInBlocks(kTilesFor<Weight>, gemm, nullptr, block);
  const Window runs = InRuns(gemm, *gemm.window);
  MultiplyInBlocks(kTilesFor<Weight>, gemm, &runs, block);
}

template <class Weight>
int64_t PanelBytes(const ProductShape& shape) {
  return RoundUp(shape.columns, kPanelWidth) * shape.depth * int64_t{sizeof(Weight)};
}

// The descriptor of the product on these loops, for weights of `type` that `pack` writes as `Weight`s.
template <class Weight>
constexpr ProductKernel KernelOnTiles(std::string_view name, ElementType type,
                                      decltype(ProductKernel::pack) pack) {
  return {.name = name,
          .left = {ElementType::kFloat32},
          .weights = {type},
          .result = ElementType::kFloat32,
          .tile_rows = kTileRows,
          .panel_width = kPanelWidth,
          .fuses = kWholeEpilogue,
          .takes_blocking = true,
          .packed_bytes = PanelBytes<Weight>,
          .pack = pack,
          .multiply = MultiplyOnTiles<Weight>};
}

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
