// Blocked weights times floats. The results are the very bits that the plain kernel gives for the dequantized
// weights.
#include <algorithm>
#include <cstdint>

#include "kernels/gemm/product_kernel.h"
#include "kernels/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/blocked/float_rows.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/gemm/blocked/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

// 2^23 + code, whose bits are the exponent's and the code's side by side.
HWY_INLINE Floats OffsetFloats(Words fields, Words mask) {
  return hn::BitCast(kFloats, hn::OrAnd(hn::BitCast(kWords, hn::Set(kFloats, 0x1p23f)), fields, mask));
}

// Calls visit(k, v, weights) for `depth` rows of a panel, in order.
template <int kBits, bool kStreams, class Visit>
HWY_INLINE void ForEachWeight(const BlockedLayout& layout, PanelReader<kBits> reader, int64_t depth,
                              Visit visit) {
  constexpr int kPerWord = 32 / kBits;
  const Words mask = hn::Set(kWords, (1u << kBits) - 1);
  for (int64_t k = 0; k < depth; reader.Next()) {
    if constexpr (kStreams) reader.PrefetchAhead();
    Floats scales[kPanelVectors], zeros[kPanelVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kPanelVectors; ++v) {
      scales[v] = reader.Scales(v);
      zeros[v] = OffsetFloats(reader.ZeroPoints(v), mask);
    }
    const auto visit_row = [&](int word, int index) HWY_ATTR __attribute__((always_inline)) {
      HWY_UNROLL(4)
      for (int v = 0; v < kPanelVectors; ++v) {
        const Words codes = hn::ShiftRightSame(reader.Word(word, v), ShiftOfCode(kBits, index));
        visit(k + index, v, hn::Mul(hn::Sub(OffsetFloats(codes, mask), zeros[v]), scales[v]));
      }
    };
    const int64_t end = std::min(k + layout.group_size, depth);
    int word = 0;
    for (; k + kPerWord <= end; k += kPerWord, ++word) {
      HWY_UNROLL(16)
      for (int index = 0; index < kPerWord; ++index) visit_row(word, index);
    }
    for (int index = 0; k + index < end; ++index) visit_row(word, index);
    k = end;
  }
}

struct FloatSlab {
  // With fewer rows, taking up the sums in C again would cost more than the slab's leaving L1.
  static constexpr int64_t kDepth =
      std::max<int64_t>(kLargestGroup, kSlabBytes / (kPanelWidth * sizeof(float)));

  HWY_ALIGN float weights[kDepth * kPanelWidth];
};

template <int kRows>
void MultiplyFloatTile(const BlockedTile& tile, const FloatSlab& slab) {
  Floats sums[kRows][kPanelVectors];
  StartSums(tile, sums);
  const float* a[kRows];
  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) a[r] = reinterpret_cast<const float*>(tile.a + r * tile.a_stride);
  const auto* const weights = slab.weights;
  const int64_t depth = tile.depth;
  HWY_UNROLL(4)
  for (int64_t k = 0; k < depth; ++k) AddOuterProduct<Last::kWhole>(a, k, weights + k * kPanelWidth, 0, sums);
  StoreSums(tile, sums);
}

template <int kBits>
struct FloatArithmetic {
  using Slab = FloatSlab;
  static constexpr int kHeight = kTileRows;
  static constexpr decltype(&MultiplyFloatTile<1>) kTiles[kHeight] = {
      MultiplyFloatTile<1>, MultiplyFloatTile<2>, MultiplyFloatTile<3>,
      MultiplyFloatTile<4>, MultiplyFloatTile<5>, MultiplyFloatTile<6>};

  static Fit FitOf(const ProductShape& shape) {
    return IsBlockedProduct(shape) ? Fit::kBaseline : Fit::kUnfit;
  }
  static int64_t SlabDepth(const BlockedLayout& layout) {
    return Slab::kDepth - Slab::kDepth % layout.group_size;
  }
  static int64_t RowBytes(const Gemm& gemm) { return gemm.a_stride * int64_t{sizeof(float)}; }
  static int64_t OffsetOf(const BlockedLayout&, int64_t k) { return k * int64_t{sizeof(float)}; }

  static void Unpack(const BlockedLayout& layout, const std::byte* panel, int64_t first, int64_t depth,
                     Slab& slab) {
    ForEachWeight<kBits, false>(layout, {layout, panel, first}, depth,
                                [&](int64_t k, int v, Floats weights) HWY_ATTR {
                                  hn::Store(weights, kFloats, slab.weights + k * kPanelWidth + v * kLanes);
                                });
  }

  static void MultiplyRow(const BlockedTile& tile, const std::byte* panel) {
    Floats sums[1][kPanelVectors];
    StartSums(tile, sums);
    const auto* const a = reinterpret_cast<const float*>(tile.a);
    ForEachWeight<kBits, true>(*tile.layout, {*tile.layout, panel, 0}, tile.depth,
                               [&](int64_t k, int v, Floats weights) HWY_ATTR {
                                 sums[0][v] = Accumulate(Broadcast(a[k]), weights, sums[0][v]);
                               });
    StoreSums(tile, sums);
  }
};

}  // namespace

constexpr ProductKernel kBlockedFloatKernels[] = {
    KernelOnBlocks<FloatArithmetic<2>>("w2a32", {ElementType::kInt2, ElementType::kUint2}),
    KernelOnBlocks<FloatArithmetic<4>>("w4a32", {ElementType::kInt4, ElementType::kUint4}),
    KernelOnBlocks<FloatArithmetic<8>>("w8a32", {ElementType::kInt8, ElementType::kUint8})};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

std::span<const ProductKernel> BlockedFloatKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kBlockedFloatKernels);
}

}  // namespace graphweld::kernels
#endif
