// Products of 8-bit integers with zero points, summed in int32. No partial sum saturates, so the sums are
// equal on every target. integer_pack-inl.h has the layouts, and integer/integer_epilogue.h what follows the
// sums.
#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "kernels/gemm/product_kernel.h"
#include "support/integers.h"

#define GRAPHWELD_DOT_PRODUCT_TARGETS
#include "kernels/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/integer_gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/gemm/integer_pack-inl.h"
#include "kernels/integer/finisher-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace integer {
namespace {

// The sums of this many tiles are finished together, which pays for the call and leaves them in L1.
constexpr int64_t kTilesFinishedTogether = 4;
// Tiles this low occur only where they are the product's one tile, which then waits for its weights.
constexpr int kMostStreamingRows = kTileHeight / 2;
constexpr int64_t kStreamingDistance = 4096;  // In bytes: what memory delivers within its latency, and more.

struct Tile {
  const Factor* a;
  int64_t a_stride;
  int64_t depth;  // A multiple of kDepthStep.
  const int8_t* panel;
  const int32_t* initial;  // For each column.
  int32_t* sums;           // [row][kStrip]
  uintptr_t prefetched;    // An address, since it may lie past the weights.
  int64_t prefetch_step;   // For each kDepthStep.
};

HWY_INLINE void PrefetchIntoLevel2(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

template <int kRows, int kVectors>
void MultiplyTile(const Tile& tile) {
  constexpr int64_t kStepBytes = kDepthStep * kVectors * kLanes;
  Sums sums[kRows][kVectors];
  HWY_UNROLL(32)
  for (int i = 0; i < kRows * kVectors; ++i)
    sums[i / kVectors][i % kVectors] = hn::Load(kSums, tile.initial + i % kVectors * kLanes);
  const int8_t* panel = tile.panel;
  const Factor* const a = tile.a;
  const int64_t a_stride = tile.a_stride, depth = tile.depth, prefetch_step = tile.prefetch_step;
  uintptr_t prefetched = tile.prefetched;
  int64_t k = 0;
  do {
    if constexpr (kRows <= kMostStreamingRows) {
      HWY_UNROLL(4)
      for (int64_t line = 0; line < kStepBytes; line += kLineBytes)
        PrefetchIntoLevel2(reinterpret_cast<uintptr_t>(panel) + kStreamingDistance + line);
    } else {
      PrefetchIntoLevel2(prefetched);
      prefetched += prefetch_step;
    }
    HWY_UNROLL(2)
    for (int term = 0; term < kDepthStep; term += kTerms) {
      Weights weights[kVectors];
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v)
        weights[v] = LoadWeights(panel + (term * kVectors + v * kTerms) * kLanes);
      HWY_UNROLL(6)
      for (int r = 0; r < kRows; ++r) {
        const Factors factors = BroadcastTerms(a + r * a_stride + k + term);
        HWY_UNROLL(4)
        for (int v = 0; v < kVectors; ++v) sums[r][v] = Dot(factors, weights[v], sums[r][v]);
      }
    }
    panel += kStepBytes;
    k += kDepthStep;
  } while (k < depth);
  int32_t* const to = tile.sums;
  HWY_UNROLL(32)
  for (int i = 0; i < kRows * kVectors; ++i)
    hn::Store(sums[i / kVectors][i % kVectors], kSums, to + i / kVectors * kStrip + i % kVectors * kLanes);
}

template <int... kIndex>
constexpr auto TilesOfEachSize(std::integer_sequence<int, kIndex...>) {
  return std::array{&MultiplyTile<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}
constexpr auto kTiles = TilesOfEachSize(std::make_integer_sequence<int, kTileHeight * kTileVectors>());

// One strip of columns. Its weights stay in the cache while the packed rows pass by them.
class StripProduct {
 public:
  StripProduct(const Gemm& gemm, int64_t column, int64_t columns)
      : gemm_(gemm),
        terms_(*reinterpret_cast<const StripTerms*>(static_cast<const std::byte*>(gemm.b.data) +
                                                    StripOffset(gemm.b.depth, column))),
        depth_(RoundUp(gemm.b.depth, kDepthStep)),
        row_length_(RowLength(gemm.b.depth)),
        vectors_(CeilDiv(std::min(kStrip, gemm.b.columns - column), kLanes)),
        finisher_(gemm.epilogue, gemm.c, gemm.c_stride, column, columns) {
    const Sums later_zeros = hn::Mul(hn::Set(kSums, gemm.b_zero_point), hn::Set(kSums, gemm.b.depth));
    for (int v = 0; v < kStripVectors; ++v) {
      const Sums centred = hn::Sub(hn::Load(kSums, terms_.centred_sums + v * kLanes), later_zeros);
      hn::Store(hn::NegMulAdd(hn::Set(kSums, PackedZeroPoint(gemm)), centred, finisher_.Offsets(v)), kSums,
                initial_ + v * kLanes);
    }
  }

  // Tiles of nearly equal height, since one or two rows left over would run at a fraction of the speed. They
  // share the prefetching of the next strip.
  void Run(int64_t row_begin, int64_t row_end) {
    const int64_t all_rows = row_end - row_begin, tiles = CeilDiv(all_rows, kTileHeight);
    const int64_t low_height = all_rows / tiles, high_tiles = all_rows % tiles;
    Tile tile = {.a_stride = row_length_,
                 .depth = depth_,
                 .prefetched = reinterpret_cast<uintptr_t>(terms_.panels() + depth_ * vectors_ * kLanes),
                 .prefetch_step = std::min(kLineBytes, CeilDiv(kDepthStep * kTileWidth, tiles))};
    for (int64_t index = 0, row = row_begin, finished = row; index < tiles; ++index) {
      const int64_t rows = low_height + (index < high_tiles ? 1 : 0);
      tile.a = RowAt(row);
      for (int64_t v = 0; v < vectors_; v += kTileVectors) {
        tile.panel = terms_.panels() + v * kLanes * depth_;
        tile.initial = initial_ + v * kLanes;
        tile.sums = sums_ + (row - finished) * kStrip + v * kLanes;
        kTiles[(rows - 1) * kTileVectors + std::min<int64_t>(kTileVectors, vectors_ - v) - 1](tile);
        tile.prefetched += tile.prefetch_step * (depth_ / kDepthStep);
      }
      row += rows;
      if ((index + 1) % kTilesFinishedTogether != 0 && index + 1 < tiles) continue;
      if (NeedsRowSums(gemm_)) SubtractRowTerms(finished, row - finished);
      finisher_.Finish(sums_, finished, row - finished);
      finished = row;
    }
  }

 private:
  const Factor* RowAt(int64_t row) const { return static_cast<const Factor*>(gemm_.a) + row * row_length_; }

  void SubtractRowTerms(int64_t row, int64_t rows) {
    for (int64_t j = 0; j < vectors_ * kLanes; j += kLanes) {
      const Sums zeros = hn::Add(hn::Load(kSums, terms_.zero_points + j), hn::Set(kSums, gemm_.b_zero_point));
      for (int64_t r = 0; r < rows; ++r) {
        int32_t* const sums = sums_ + r * kStrip + j;
        const Sums row_sum = hn::Set(kSums, RowSum(RowAt(row + r), row_length_));
        hn::Store(hn::NegMulAdd(row_sum, zeros, hn::Load(kSums, sums)), kSums, sums);
      }
    }
  }

  const Gemm& gemm_;
  const StripTerms& terms_;
  int64_t depth_, row_length_, vectors_;
  StripFinisher finisher_;
  HWY_ALIGN int32_t initial_[kStrip];
  HWY_ALIGN int32_t sums_[kTilesFinishedTogether * kTileHeight * kStrip];
};

void Multiply(const Gemm& gemm, const OutputBlock& block) {
  if (block.row_end <= block.row_begin) return;
  for (int64_t column = block.column_begin; column < block.column_end; column += kStrip)
    StripProduct(gemm, column, std::min(kStrip, block.column_end - column))
        .Run(block.row_begin, block.row_end);
}

// The zero points are one for each column, and the scales come with the epilogue.
Fit FitOf(const ProductShape& shape) {
  return shape.scaled || shape.block_size > 0 ? Fit::kUnfit : Fit::kBaseline;
}

}  // namespace
}  // namespace integer

constexpr ProductKernel kIntegerKernels[] = {
    {.name = "integer",
     .left = {ElementType::kUint8, ElementType::kInt8},
     .weights = {ElementType::kUint8, ElementType::kInt8},
     .result = {ElementType::kInt32, ElementType::kFloat32, ElementType::kUint8, ElementType::kInt8},
     .tile_rows = integer::kTileHeight,
     .panel_width = integer::kStrip,
     .fuses = kWholeEpilogue,
     .fit = integer::FitOf,
     .packed_bytes = integer::PackedWeightsBytes,
     .pack = integer::PackWeights,
     .packed_rows_bytes = integer::PackedRowsBytes,
     .pack_rows = integer::PackRows,
     .pack_windows = integer::PackWindows,
     .multiply = integer::Multiply}};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

std::span<const ProductKernel> IntegerKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kIntegerKernels);
}

}  // namespace graphweld::kernels
#endif
