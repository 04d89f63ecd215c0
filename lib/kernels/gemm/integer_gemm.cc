// Products of 8-bit integers with zero points, summed in int32. No partial sum saturates, so the sums are
// equal on every target. integer_weights-inl.h and integer_rows-inl.h have the layouts, and
// integer/integer_epilogue.h what follows the sums.
#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>

#include "kernels/gemm/product_kernel.h"
#include "support/integers.h"

#define GRAPHWELD_DOT_PRODUCT_TARGETS
#include "kernels/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/integer_gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/gemm/integer_rows-inl.h"
#include "kernels/gemm/integer_weights-inl.h"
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
  const void* a;
  int64_t a_stride;
  int64_t depth;  // A multiple of kDepthStep.
  const int8_t* panel;
  std::span<const ExtraStep> extras;
  const int32_t* initial;  // For each column.
  int32_t* sums;           // [row][kStrip]
  uintptr_t prefetched;    // An address, since it may lie past the weights.
  int64_t prefetch_step;   // For each kDepthStep.
};

HWY_INLINE void PrefetchIntoLevel2(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// Adds the products of kDepthStep factors of each row.
template <class Dot, int kRows, int kVectors>
HWY_INLINE void MultiplyStep(const typename Dot::Factor* a, int64_t a_stride, const int8_t* step,
                             Sums (&sums)[kRows][kVectors]) {
  HWY_UNROLL(2)
  for (int term = 0; term < kDepthStep; term += Dot::kTerms) {
    typename Dot::Weights weights[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v)
      weights[v] = Dot::LoadWeights(step + (term * kVectors + v * Dot::kTerms) * kLanes);
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) {
      const auto factors = Dot::BroadcastTerms(a + r * a_stride + term);
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) sums[r][v] = Dot::Add(factors, weights[v], sums[r][v]);
    }
  }
}

template <class Dot, int kRows, int kVectors>
void MultiplyTile(const Tile& tile) {
  constexpr int64_t kStepBytes = kDepthStep * kVectors * kLanes;
  Sums sums[kRows][kVectors];
  HWY_UNROLL(32)
  for (int i = 0; i < kRows * kVectors; ++i)
    sums[i / kVectors][i % kVectors] = hn::Load(kSums, tile.initial + i % kVectors * kLanes);
  const int8_t* panel = tile.panel;
  const auto* const a = static_cast<const typename Dot::Factor*>(tile.a);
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
    MultiplyStep<Dot>(a + k, a_stride, panel, sums);
    panel += kStepBytes;
    k += kDepthStep;
  } while (k < depth);
  if constexpr (Dot::kSaturates) {
    for (const ExtraStep& extra : tile.extras)
      MultiplyStep<Dot>(a + extra.depth, a_stride, extra.weights, sums);
  }
  int32_t* const to = tile.sums;
  HWY_UNROLL(32)
  for (int i = 0; i < kRows * kVectors; ++i)
    hn::Store(sums[i / kVectors][i % kVectors], kSums, to + i / kVectors * kStrip + i % kVectors * kLanes);
}

template <class Dot, int... kIndex>
constexpr auto TilesOfEachSize(std::integer_sequence<int, kIndex...>) {
  return std::array{&MultiplyTile<Dot, kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}
template <class Dot>
constexpr auto kTiles = TilesOfEachSize<Dot>(std::make_integer_sequence<int, kTileHeight * kTileVectors>());

// One strip of columns. Its weights stay in the cache while the packed rows pass by them.
template <class Dot>
class StripProduct {
 public:
  StripProduct(const Gemm& gemm, int64_t column, int64_t columns)
      : gemm_(gemm),
        terms_(*reinterpret_cast<const StripTerms*>(static_cast<const std::byte*>(gemm.b.data) +
                                                    StripOffset(gemm.b.depth, column))),
        extras_(reinterpret_cast<const ExtraStep*>(static_cast<const std::byte*>(gemm.b.data) +
                                                   ExtrasOffset(gemm.b.depth, gemm.b.columns))),
        depth_(RoundUp(gemm.b.depth, kDepthStep)),
        row_length_(Rows::Length(gemm.b.depth)),
        vectors_(CeilDiv(std::min(kStrip, gemm.b.columns - column), kLanes)),
        finisher_(gemm.epilogue, gemm.c, gemm.c_stride, column, columns) {
    const Sums later_zeros = hn::Mul(hn::Set(kSums, gemm.b_zero_point), hn::Set(kSums, gemm.b.depth));
    for (int v = 0; v < kStripVectors; ++v) {
      const Sums centred = hn::Sub(hn::Load(kSums, terms_.centred_sums + v * kLanes), later_zeros);
      hn::Store(hn::NegMulAdd(hn::Set(kSums, Rows::ZeroPoint(gemm)), centred, finisher_.Offsets(v)), kSums,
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
        if (Dot::kSaturates) tile.extras = ExtrasOf(v / kTileVectors);
        tile.initial = initial_ + v * kLanes;
        tile.sums = sums_ + (row - finished) * kStrip + v * kLanes;
        kTiles<Dot>[(rows - 1) * kTileVectors + std::min<int64_t>(kTileVectors, vectors_ - v) - 1](tile);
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
  using Rows = PackedRows<Dot>;
  using Factor = typename Dot::Factor;

  std::span<const ExtraStep> ExtrasOf(int64_t panel) const {
    return {extras_ + terms_.first_extra[panel], extras_ + terms_.first_extra[panel + 1]};
  }

  const Factor* RowAt(int64_t row) const { return static_cast<const Factor*>(gemm_.a) + row * row_length_; }

  void SubtractRowTerms(int64_t row, int64_t rows) {
    for (int64_t j = 0; j < vectors_ * kLanes; j += kLanes) {
      const Sums zeros = hn::Add(hn::Load(kSums, terms_.zero_points + j), hn::Set(kSums, gemm_.b_zero_point));
      for (int64_t r = 0; r < rows; ++r) {
        int32_t* const sums = sums_ + r * kStrip + j;
        const Sums row_sum = hn::Set(kSums, Rows::SumOf(RowAt(row + r), row_length_));
        hn::Store(hn::NegMulAdd(row_sum, zeros, hn::Load(kSums, sums)), kSums, sums);
      }
    }
  }

  const Gemm& gemm_;
  const StripTerms& terms_;
  const ExtraStep* extras_;
  int64_t depth_, row_length_, vectors_;
  StripFinisher finisher_;
  HWY_ALIGN int32_t initial_[kStrip];
  HWY_ALIGN int32_t sums_[kTilesFinishedTogether * kTileHeight * kStrip];
};

template <class Dot>
void Multiply(const Gemm& gemm, const OutputBlock& block) {
  if (block.row_end <= block.row_begin) return;
  for (int64_t column = block.column_begin; column < block.column_end; column += kStrip) {
    StripProduct<Dot>(gemm, column, std::min(kStrip, block.column_end - column))
        .Run(block.row_begin, block.row_end);
  }
}

// The zero points are one for each column, and the scales come with the epilogue. Only constant weights can
// be refused.
template <class Dot>
Fit FitOf(const ProductShape& shape) {
  if (shape.scaled || shape.block_size > 0) return Fit::kUnfit;
  if (!Dot::kSaturates) return Fit::kBaseline;
  return shape.constant_weights && shape.depth <= std::numeric_limits<int32_t>::max() ? Fit::kPreferred
                                                                                      : Fit::kUnfit;
}

template <class Dot>
constexpr ProductKernel KernelOn(std::string_view name) {
  return {.name = name,
          .left = {ElementType::kUint8, ElementType::kInt8},
          .weights = {ElementType::kUint8, ElementType::kInt8},
          .result = {ElementType::kInt32, ElementType::kFloat32, ElementType::kUint8, ElementType::kInt8},
          .tile_rows = kTileHeight,
          .panel_width = kStrip,
          .fuses = kWholeEpilogue,
          .fit = FitOf<Dot>,
          .packed_bytes = PackedWeightsBytes<Dot>,
          .pack = PackWeights<Dot>,
          .packed_rows_bytes = PackedRows<Dot>::BytesOf,
          .pack_rows = PackedRows<Dot>::PackMatrix,
          .pack_windows = PackedRows<Dot>::PackWindows,
          .multiply = Multiply<Dot>};
}

}  // namespace
}  // namespace integer

constexpr ProductKernel kIntegerKernels[] = {
    integer::KernelOn<integer::ExactDot>("integer"),
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    integer::KernelOn<integer::SaturatingDot>("integer.bytewise"),
#endif
};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

std::span<const ProductKernel> IntegerKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kIntegerKernels);
}

}  // namespace graphweld::kernels
#endif
