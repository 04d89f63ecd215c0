// The loops around the register tile. A block of B stays in L2 while the rows of A pass by it, six at a time
// from L1, so A needs no packing and C is written along its rows. Meanwhile the next block is prefetched.
#include "kernels/gemm.h"

#include <algorithm>
#include <cstdint>

#include "kernels/dispatch.h"
#include "support/integers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/epilogue-inl.h"
#include "kernels/gemm_tile-inl.h"
#include "kernels/lanes-inl.h"
#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kMaxDepth = 1024;  // Of a block; sizes the buffers on the stack.
constexpr int64_t kMaxSegments = 64;
constexpr int64_t kDefaultDepth = 512;  // Six rows of A take 12 KB of a 32 KB L1.
constexpr int64_t kRowsPerPass = 576;   // Their part of A and C stays in the last cache between blocks.
constexpr int64_t kCacheLine = 64;
constexpr int64_t kFinishedTogether =
    1024;  // Elements that pay for a call of FinishBlock, and are still in L1.

constexpr float kZeros[kMaxDepth] = {};

// Four columns of B that each lie along the depth, transposed in squares of four.
void PackFourColumns(const StridedMatrix& b, const float* from, float* to) {
  const hn::FixedTag<float, 4> d;
  const auto scale = hn::Set(d, b.scale);
  const int64_t stride = b.column_stride, depth = b.depth;
  int64_t k = 0;
  for (; k + 4 <= depth; k += 4) {
    const auto c0 = hn::LoadU(d, from + k), c1 = hn::LoadU(d, from + stride + k);
    const auto c2 = hn::LoadU(d, from + 2 * stride + k), c3 = hn::LoadU(d, from + 3 * stride + k);
    const auto low02 = hn::InterleaveLower(d, c0, c2), low13 = hn::InterleaveLower(d, c1, c3);
    const auto high02 = hn::InterleaveUpper(d, c0, c2), high13 = hn::InterleaveUpper(d, c1, c3);
    hn::StoreU(hn::Mul(hn::InterleaveLower(d, low02, low13), scale), d, to + k * kPanelWidth);
    hn::StoreU(hn::Mul(hn::InterleaveUpper(d, low02, low13), scale), d, to + (k + 1) * kPanelWidth);
    hn::StoreU(hn::Mul(hn::InterleaveLower(d, high02, high13), scale), d, to + (k + 2) * kPanelWidth);
    hn::StoreU(hn::Mul(hn::InterleaveUpper(d, high02, high13), scale), d, to + (k + 3) * kPanelWidth);
  }
  for (; k < depth; ++k) {
    for (int j = 0; j < 4; ++j) to[k * kPanelWidth + j] = from[j * stride + k] * b.scale;
  }
}

void PackPanel(const StridedMatrix b, const float* from, int64_t columns, float* to) {
  if (columns < kPanelWidth) std::fill_n(to, b.depth * kPanelWidth, 0.0f);
  int64_t done = 0;
  if (b.column_stride == 1) {
    const Floats scale = hn::Set(kFloats, b.scale);
    for (int64_t k = 0; k < b.depth; ++k) {
      for (int64_t j = 0; j < columns; j += kLanes) {
        const Floats values = LoadUpTo(from + k * b.depth_stride + j, columns - j);
        hn::StoreU(hn::Mul(values, scale), kFloats, to + k * kPanelWidth + j);
      }
    }
    done = columns;
  } else if (b.depth_stride == 1) {
    for (; done + 4 <= columns; done += 4) PackFourColumns(b, from + done * b.column_stride, to + done);
  }
  for (int64_t j = done; j < columns; ++j) {
    for (int64_t k = 0; k < b.depth; ++k) {
      to[k * kPanelWidth + j] = from[k * b.depth_stride + j * b.column_stride] * b.scale;
    }
  }
}

PackedMatrix Pack(const StridedMatrix& b, float* packed) {
  for (int64_t j = 0; j < b.columns && b.depth > 0; j += kPanelWidth) {
    PackPanel(b, b.data + j * b.column_stride, std::min(kPanelWidth, b.columns - j), packed + j * b.depth);
  }
  return {packed, b.depth, b.columns};
}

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
    for (int64_t r = 0; r < rows; ++r) pointers[r] = gemm_.a + (row_ + r) * gemm_.a_stride + block_.channel;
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
        image_(gemm.a + row / window.OutputPixels() * window.InputPixels() * gemm.a_stride + block.channel),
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
void MultiplyBlock(const Gemm& gemm, const OutputBlock& part, const DepthBlock& block, int64_t k,
                   Rows&& rows_of_a) {
  const GemmEpilogue& epilogue = gemm.epilogue;
  const int64_t column = part.column_begin, columns = part.column_end - column;
  const int64_t depth = block.taps * block.channels;
  const bool last = k + depth == gemm.depth, finish = last && NeedsFinish(epilogue);
  const int64_t all_rows = part.row_end - part.row_begin, tiles = CeilDiv(all_rows, kTileRows);

  // The tiles share the prefetching of the next block: deeper in the same panels, or atop the next panels.
  const int64_t next_block = last ? columns * gemm.b.depth - k * kPanelWidth : depth * kPanelWidth;
  const int64_t step = std::min(kCacheLine, CeilDiv(kDepthUnroll * kPanelWidth * sizeof(float), tiles));
  const bool prefetch = tiles > 1 && (!last || part.column_end < gemm.b.columns);

  const float* pointers[kMaxSegments * kTileRows];
  TileRow tile = {
      .a = pointers,
      .segments = block.taps,
      .segment_depth = block.channels,
      .b = gemm.b.data + column * gemm.b.depth + k * kPanelWidth,
      .panel_stride = gemm.b.depth * kPanelWidth,
      .c_stride = gemm.c_stride,
      .resume = k > 0,
      .bias = epilogue.bias != nullptr ? epilogue.bias + column : nullptr,
      .residual_stride = epilogue.residual_stride,
      .clamp = last && epilogue.activation.kind == ActivationKind::kClamp ? &epilogue.activation : nullptr,
      .ahead = prefetch ? next_block * intptr_t{sizeof(float)} : 0,
      .prefetch_step = prefetch ? step : 0};

  // Tiles of nearly equal height, since one or two rows left over would run at a fraction of the speed.
  const int64_t low_height = all_rows / tiles, high_tiles = all_rows % tiles;
  for (int64_t index = 0, row = part.row_begin, finished = row; index < tiles; ++index) {
    const int64_t rows = low_height + (index < high_tiles ? 1 : 0);
    rows_of_a.Next(rows, pointers);
    tile.c = gemm.c + row * gemm.c_stride + column;
    if (last && epilogue.residual != nullptr) {
      tile.residual = epilogue.residual + row * epilogue.residual_stride + column;
    }
    MultiplyTileRow(tile, rows, columns);
    tile.ahead += tile.prefetch_step * (depth / kDepthUnroll);
    row += rows;
    if (finish && ((row - finished) * columns >= kFinishedTogether || index + 1 == tiles)) {
      FinishBlock(epilogue, gemm.c, gemm.c_stride, {finished, row, column, part.column_end});
      finished = row;
    }
  }
}

// The size of the parts when `total` is cut evenly into the fewest parts of at most `most`.
int64_t EvenPart(int64_t total, int64_t most) {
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

void MultiplyInBlocks(const Gemm& gemm, const Window* window, const OutputBlock& block) {
  const int64_t rows = block.row_end - block.row_begin, columns = block.column_end - block.column_begin;
  if (rows <= 0 || columns <= 0) return;
  const int64_t taps = window != nullptr ? window->Taps() : 1, channels = gemm.depth / taps;

  // One tile reads B once: nothing is gained by keeping a block of it, and long streams load fastest.
  const bool streaming = rows <= kTileRows;
  const int64_t wanted_depth = gemm.blocking.depth > 0 ? gemm.blocking.depth : kDefaultDepth;
  const int64_t most_depth = streaming ? kMaxDepth : std::min(wanted_depth, kMaxDepth);
  DepthBlock most = {.taps = 1, .channels = EvenPart(channels, most_depth)};
  if (most.channels == channels) most.taps = EvenPart(taps, std::min(kMaxSegments, most_depth / channels));

  // By default, this block of B and the next take half of L2.
  const int64_t bytes =
      gemm.blocking.kilobytes > 0 ? gemm.blocking.kilobytes * int64_t{1024} : Level2CacheBytes() / 4;
  const int64_t panel_bytes = most.taps * most.channels * kPanelWidth * int64_t{sizeof(float)};
  const int64_t panels = EvenPart(CeilDiv(columns, kPanelWidth), std::max<int64_t>(1, bytes / panel_bytes));
  const int64_t part_columns = streaming && gemm.depth <= most_depth ? columns : panels * kPanelWidth;
  const int64_t part_rows = RoundUp(EvenPart(rows, kRowsPerPass), kTileRows);

  for (int64_t row = block.row_begin; row < block.row_end; row += part_rows) {
    for (int64_t column = block.column_begin; column < block.column_end; column += part_columns) {
      const OutputBlock part = {row, std::min(row + part_rows, block.row_end), column,
                                std::min(column + part_columns, block.column_end)};
      ForEachDepthBlock(most, taps, channels, [&](const DepthBlock& depths, int64_t k) HWY_ATTR {
        if (window == nullptr) return MultiplyBlock(gemm, part, depths, k, MatrixRows(gemm, depths, row));
        MultiplyBlock(gemm, part, depths, k, WindowRows(gemm, *window, depths, row));
      });
    }
  }
}

void Multiply(const Gemm& gemm, const OutputBlock& block) { MultiplyInBlocks(gemm, nullptr, block); }

// Where pixels are dense and no window leaves its row, a row of taps is read as one long tap.
Window InRuns(const Gemm& gemm, Window window) {
  WindowAxis& width = window.width;
  if (gemm.a_stride * window.Taps() == gemm.depth && width.dilation == 1 && width.pad <= 0 &&
      width.Start(width.output - 1) + width.taps <= width.input) {
    width.taps = 1;
  }
  return window;
}

void Convolve(const Gemm& gemm, const Window& window, const OutputBlock& block) {
  if (window.IsIdentity()) return MultiplyInBlocks(gemm, nullptr, block);
  const Window runs = InRuns(gemm, window);
  MultiplyInBlocks(gemm, &runs, block);
}

// Adds to `rows` rows of `c` their products with kColumns columns of B, each of which is contiguous.
template <int kColumns>
void AddDotProducts(const Gemm& gemm, const DepthBlock& block, const float* const* a, int64_t rows,
                    const float* b, float* c) {
  Floats sums[kTileRows][kColumns];
  ForEachSum(sums, kLanes, [](Floats& sum, int, int64_t, int64_t) HWY_ATTR { sum = hn::Zero(kFloats); });
  for (int64_t tap = 0; tap < block.taps; ++tap, a += kTileRows, b += block.channels) {
    ForEachVector(block.channels, [&](int64_t k, int64_t lanes) HWY_ATTR __attribute__((always_inline)) {
      Floats weights[kColumns];
      HWY_UNROLL(2)
      for (int j = 0; j < kColumns; ++j) weights[j] = LoadUpTo(b + j * gemm.depth + k, lanes);
      HWY_UNROLL(6)
      for (int r = 0; r < kTileRows; ++r) {
        const Floats values = LoadUpTo(a[r] + k, lanes);
        HWY_UNROLL(2)
        for (int j = 0; j < kColumns; ++j) sums[r][j] = Accumulate(values, weights[j], sums[r][j]);
      }
    });
  }
  ForEachSum(sums, kLanes, [&](Floats& sum, int r, int64_t offset, int64_t) HWY_ATTR {
    if (r < rows) c[r * gemm.c_stride + offset / kLanes] += hn::ReduceSum(kFloats, sum);
  });
}

void AddFewColumns(const Gemm& gemm, const Window& window, const OutputBlock& part, const DepthBlock& block,
                   int64_t k) {
  const float* pointers[kMaxSegments * kTileRows];
  std::fill_n(pointers, block.taps * kTileRows, kZeros);  // For the rows that a short tile lacks.
  WindowRows rows_of_a(gemm, window, block, part.row_begin);
  for (int64_t row = part.row_begin; row < part.row_end; row += kTileRows) {
    const int64_t rows = std::min<int64_t>(kTileRows, part.row_end - row);
    rows_of_a.Next(rows, pointers);
    for (int64_t j = part.column_begin; j < part.column_end; j += 2) {
      const auto add = j + 1 < part.column_end ? AddDotProducts<2> : AddDotProducts<1>;
      add(gemm, block, pointers, rows, gemm.b.data + j * gemm.depth + k, gemm.c + row * gemm.c_stride + j);
    }
  }
}

void ConvolveFew(const Gemm& gemm, const Window& window, const OutputBlock& block) {
  const Window runs = InRuns(gemm, window);
  const GemmEpilogue& epilogue = gemm.epilogue;
  const int64_t taps = runs.Taps(), channels = gemm.depth / taps,
                columns = block.column_end - block.column_begin;
  const DepthBlock most = {.taps = channels > kMaxDepth ? 1 : kMaxSegments, .channels = kMaxDepth};
  for (OutputBlock part = block; part.row_begin < block.row_end; part.row_begin = part.row_end) {
    part.row_end = std::min(part.row_begin + kRowsPerPass, block.row_end);
    for (int64_t row = part.row_begin; row < part.row_end; ++row) {
      for (int64_t j = part.column_begin; j < part.column_end; ++j) {
        gemm.c[row * gemm.c_stride + j] =
            (epilogue.bias ? epilogue.bias[j] : 0) +
            (epilogue.residual ? epilogue.residual[row * epilogue.residual_stride + j] : 0);
      }
    }
    ForEachDepthBlock(most, taps, channels, [&](const DepthBlock& depths, int64_t k) HWY_ATTR {
      AddFewColumns(gemm, runs, part, depths, k);
    });
    if (float* c = gemm.c + part.row_begin * gemm.c_stride + part.column_begin;
        epilogue.activation.kind == ActivationKind::kClamp && !epilogue.Rescales()) {
      ActivateRows(epilogue.activation, c, gemm.c_stride, c, gemm.c_stride, part.row_end - part.row_begin,
                   columns);
    }
    FinishBlock(epilogue, gemm.c, gemm.c_stride, part);
  }
}

}  // namespace

constexpr GemmKernels kGemmKernels = {.panel_width = kPanelWidth,
                                      .pack = Pack,
                                      .multiply = Multiply,
                                      .convolve = Convolve,
                                      .convolve_few = ConvolveFew};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const GemmKernels& GemmKernelsFor(Target target) { GRAPHWELD_RETURN_TABLE(target, kGemmKernels); }

}  // namespace graphweld::kernels
#endif
