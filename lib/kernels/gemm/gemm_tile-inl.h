// The register tile of the products in float arithmetic: a few rows of A times panels of B, whose elements
// are of the type `Weight` and become floats as they are loaded. Compiled once per target.

#if defined(GRAPHWELD_KERNELS_GEMM_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHWELD_KERNELS_GEMM_TILE_INL_H_
#undef GRAPHWELD_KERNELS_GEMM_TILE_INL_H_
#else
#define GRAPHWELD_KERNELS_GEMM_TILE_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

#include "kernels/gemm/gemm.h"
#include "kernels/simd/lanes-inl.h"
#include "kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {

constexpr int kTileRows = 6;
// Six rows of two vectors leave three of 16 registers for operands; of four vectors, five of 32.
constexpr int kPanelVectors = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE2 ? 2 : 4;
constexpr int64_t kPanelWidth = kPanelVectors * kLanes;

// Steps of depth between two prefetches of the next block.
constexpr int kDepthUnroll = 4;
constexpr intptr_t kBytesAheadInL1 = 2048;

// Into L1 at level 3, into L2 at level 2. The address may lie past B, so it is not a pointer.
template <int kLevel>
HWY_INLINE void Prefetch(intptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, kLevel);  // NOLINT(performance-no-int-to-ptr)
}

// Up to kTileRows rows of C, over one block of B. A row of A comes in segments of equal depth: one for a
// matrix, one per tap for a convolution.
struct TileRow {
  const float* const* a;  // [segments][kTileRows]
  int64_t segments;
  int64_t segment_depth;
  const void* b;
  int64_t panel_stride;
  float* c;
  int64_t c_stride;
  bool resume;        // Start from the sums in C rather than from the bias.
  const float* bias;  // Optional, as is `residual`.
  const float* residual;
  int64_t residual_stride;
  const Activation* clamp;  // Optional.
  // Each panel prefetches from `ahead` bytes after its own start, `prefetch_step` bytes at a time.
  intptr_t ahead;
  intptr_t prefetch_step;
};

// How much of a tile's last vector is used.
enum class Last { kWhole, kPartial, kAtMostHalf };

template <class Weight>
HWY_INLINE Floats LoadWeights(const Weight* from) {
  if constexpr (std::is_same_v<Weight, float>) {
    return hn::LoadU(kFloats, from);
  } else {
    const Floats weights = hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<Weight, FloatTag>(), from));
    if constexpr (HWY_TARGET != HWY_SSE2 || !std::is_same_v<Weight, hwy::float16_t>) return weights;
    // Without F16C, Highway reads the exponent of infinity and NaN as that of 2^16.
    const auto special = hn::Ge(hn::Abs(weights), hn::Set(kFloats, 0x1p16f));
    return hn::Or(weights, hn::IfThenElseZero(special, hn::Inf(kFloats)));
  }
}

template <Last kLast, class Weight, int kRows, int kVectors>
HWY_INLINE void AddOuterProduct(const float* const (&a)[kRows], int64_t k, const Weight* b,
                                int64_t panel_stride, Floats (&sums)[kRows][kVectors]) {
  Floats weights[kVectors];
  HWY_UNROLL(8)
  for (int v = 0; v < kVectors; ++v) {
    const Weight* const from = b + v / kPanelVectors * panel_stride + v % kPanelVectors * kLanes;
    weights[v] = LoadWeights(from);
    // With a cache line in every vector, Intel's own prefetcher does not keep L1 fed.
    if constexpr (kLanes * sizeof(Weight) == 64)
      Prefetch<3>(reinterpret_cast<intptr_t>(from) + kBytesAheadInL1);
  }
  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    const Floats value = Broadcast(a[r][k]);
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = kLast == Last::kAtMostHalf && v + 1 == kVectors
                       ? AccumulateLowerHalf(value, weights[v], sums[r][v])
                       : Accumulate(value, weights[v], sums[r][v]);
    }
  }
}

template <Last kLast, class Weight, int kRows, int kVectors>
HWY_INLINE void AddProducts(const TileRow& tile, const Weight* b, Floats (&sums)[kRows][kVectors]) {
  const int64_t depth = tile.segment_depth, panel_stride = tile.panel_stride;
  const intptr_t prefetch_step = tile.prefetch_step;
  intptr_t prefetch = reinterpret_cast<intptr_t>(b) + tile.ahead;
  for (int64_t segment = 0; segment < tile.segments; ++segment) {
    const float* a[kRows];
    HWY_UNROLL(8)
    for (int r = 0; r < kRows; ++r) a[r] = tile.a[segment * kTileRows + r];
    int64_t k = 0;
    for (; k + kDepthUnroll <= depth; k += kDepthUnroll, b += kDepthUnroll * kPanelWidth) {
      Prefetch<2>(prefetch);
      prefetch += prefetch_step;
      HWY_UNROLL(4)
      for (int u = 0; u < kDepthUnroll; ++u)
        AddOuterProduct<kLast>(a, k + u, b + u * kPanelWidth, panel_stride, sums);
    }
    for (; k < depth; ++k, b += kPanelWidth) AddOuterProduct<kLast>(a, k, b, panel_stride, sums);
  }
}

// Calls visit(sum, row, offset of its column, lanes) for each sum. Only the last vector can be partial.
template <int kRows, int kVectors, class Visit>
HWY_INLINE void ForEachSum(Floats (&sums)[kRows][kVectors], int64_t last_lanes, Visit visit) {
  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v)
      visit(sums[r][v], r, v * kLanes, v + 1 < kVectors ? kLanes : last_lanes);
  }
}

// Columns [begin, end) in tiles of kVectors vectors. A partial tile comes alone.
template <class Weight, int kRows, int kVectors, Last kLast>
HWY_NOINLINE void MultiplyTiles(const TileRow& tile, int64_t begin, int64_t end) {
  const int64_t last_lanes = kLast == Last::kWhole ? kLanes : end - begin - (kVectors - 1) * kLanes;
  for (int64_t column = begin; column < end; column += kVectors * kLanes) {
    Floats sums[kRows][kVectors];
    const auto for_each_sum = [&](auto visit) HWY_ATTR { ForEachSum(sums, last_lanes, visit); };
    if (tile.resume) {
      for_each_sum([&](Floats& sum, int r, int64_t j, int64_t lanes)
                       HWY_ATTR { sum = LoadUpTo(tile.c + r * tile.c_stride + column + j, lanes); });
    } else if (tile.bias != nullptr) {
      for_each_sum([&](Floats& sum, int, int64_t j, int64_t lanes)
                       HWY_ATTR { sum = LoadUpTo(tile.bias + column + j, lanes); });
    } else {
      for_each_sum([&](Floats& sum, int, int64_t, int64_t) HWY_ATTR { sum = hn::Zero(kFloats); });
    }
    AddProducts<kLast>(tile, static_cast<const Weight*>(tile.b) + column / kPanelWidth * tile.panel_stride,
                       sums);
    if (tile.residual != nullptr) {
      for_each_sum([&](Floats& sum, int r, int64_t j, int64_t lanes) HWY_ATTR {
        sum = hn::Add(sum, LoadUpTo(tile.residual + r * tile.residual_stride + column + j, lanes));
      });
    }
    if (tile.clamp != nullptr) {
      const Floats low = hn::Set(kFloats, tile.clamp->alpha), high = hn::Set(kFloats, tile.clamp->beta);
      for_each_sum([&](Floats& sum, int, int64_t, int64_t)
                       HWY_ATTR { sum = AtMost(AtLeast(sum, low), high); });
    }
    float* const c = tile.c + column;
    const int64_t c_stride = tile.c_stride;
    for_each_sum([&](Floats& sum, int r, int64_t j, int64_t lanes)
                     HWY_ATTR { StoreUpTo(sum, c + r * c_stride + j, lanes); });
  }
}

// Less than a panel, on the narrowest tile that covers it.
template <class Weight, int kRows, int kVectors = kPanelVectors>
HWY_INLINE void MultiplyNarrowTile(const TileRow& tile, int64_t begin, int64_t end) {
  if constexpr (kVectors > 1) {
    if (end - begin <= (kVectors - 1) * kLanes)
      return MultiplyNarrowTile<Weight, kRows, kVectors - 1>(tile, begin, end);
  }
  if constexpr (kLanes == 16 && kRows == kTileRows && (kVectors == 2 || kVectors == 3)) {
    if (end - begin <= kVectors * kLanes - kLanes / 2) {
      return MultiplyTiles<Weight, kRows, kVectors, Last::kAtMostHalf>(tile, begin, end);
    }
  }
  MultiplyTiles<Weight, kRows, kVectors, Last::kPartial>(tile, begin, end);
}

template <class Weight, int kRows>
void MultiplyRows(const TileRow& tile, int64_t columns) {
  // Eight sums in flight hide the latency of a multiply-add, so one or two rows take several panels at once.
  constexpr int kWideVectors = kRows <= 2 ? 8 / kRows : kPanelVectors;
  int64_t done = 0;
  if constexpr (kWideVectors > kPanelVectors) {
    done = columns - columns % (kWideVectors * kLanes);
    MultiplyTiles<Weight, kRows, kWideVectors, Last::kWhole>(tile, 0, done);
  }
  const int64_t whole_panels = columns - columns % kPanelWidth;
  if (done < whole_panels)
    MultiplyTiles<Weight, kRows, kPanelVectors, Last::kWhole>(tile, done, whole_panels);
  if (whole_panels < columns) MultiplyNarrowTile<Weight, kRows>(tile, whole_panels, columns);
}

// All that the loops around the tile need to know about the type of the weights.
struct Tiles {
  int64_t weight_bytes;
  void (*by_rows[kTileRows])(const TileRow& tile, int64_t columns);
};

template <class Weight>
constexpr Tiles kTilesFor = {sizeof(Weight),
                             {MultiplyRows<Weight, 1>, MultiplyRows<Weight, 2>, MultiplyRows<Weight, 3>,
                              MultiplyRows<Weight, 4>, MultiplyRows<Weight, 5>, MultiplyRows<Weight, 6>}};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
