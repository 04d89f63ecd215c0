// A panel of B stays in L2 while the tiles of A pass by it. Meanwhile the next panel is prefetched. A deep
// product is a sum of several, so that the rows of A stay in L2 too.
#include "kernels/paired_gemm.h"

#include <algorithm>
#include <cstdint>

#include "kernels/dispatch.h"
#include "support/integers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/paired_gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/epilogue-inl.h"
#include "kernels/lanes-inl.h"
#include "kernels/math-inl.h"
#include "kernels/paired_pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
#if HWY_TARGET == HWY_AVX3
namespace paired {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr float kZeros[kWidth] = {};
constexpr int64_t kMostDepth = 816;  // Of one pass: 128 rows and two panels then take 60% of a 1 MB L2.
constexpr int64_t kDepthUnroll = 6;  // Two triples, which are twelve cache lines of B.
constexpr int64_t kLanesOfTile = kHeight * kLanes;  // From one vector of a row of A to its next.

// In program order, like Accumulate.
HWY_INLINE Floats OrderedAdd(Floats a, Floats b) {
  asm volatile("vaddps %2, %1, %0" : "=v"(a.raw) : "v"(a.raw), "v"(b.raw));
  return a;
}

// May lie past its array, so not a pointer.
HWY_INLINE void Prefetch(intptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

struct Tile {
  const float* a;
  const float* panel;
  int64_t first, depth;  // The rows of B in this pass, with their padding. `first` begins a group.
  int64_t row, rows;
  int64_t column, columns;
  intptr_t prefetch;       // The tile's share of the next panel,
  intptr_t prefetch_step;  // and the bytes from one prefetch to the next.
};

// Three terms of each sum. Each element of A is loaded once: as operands from memory they would need more
// than the two loads a cycle that the core has.
template <int kRows>
HWY_INLINE void AddTriple(const float* a, const float* b, Floats (&sums)[kRows][kVectors]) {
  Floats weights[3][kVectors];
  HWY_UNROLL(6)
  for (int i = 0; i < 3 * kVectors; ++i)
    weights[i / kVectors][i % kVectors] = hn::Load(kFloats, b + i * kLanes);
  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    const float* const row = a + r * kLanes;
    const Floats a0 = Broadcast(row[0]), a1 = Broadcast(row[kLanesOfTile]),
                 a2 = Broadcast(row[2 * kLanesOfTile]);
    HWY_UNROLL(2)
    for (int v = 0; v < kVectors; ++v) {
      const Floats left = OrderedAdd(a0, weights[1][v]), right = OrderedAdd(a1, weights[0][v]);
      sums[r][v] = Accumulate(left, right, Accumulate(a2, weights[2][v], sums[r][v]));
    }
  }
}

template <int kRows, int kPrefetches>
HWY_INLINE void AddProducts(const Tile& tile, Floats (&sums)[kRows][kVectors]) {
  const float *a = tile.a + kTileHeader + tile.first * kHeight, *b = tile.panel + (2 + tile.first) * kWidth;
  const intptr_t step = tile.prefetch_step;
  intptr_t next_panel = tile.prefetch;
  for (int64_t triples = tile.depth / 3; triples > 0; triples -= kLanes, a += 3 * kLanesOfTile) {
    HWY_UNROLL(1)
    for (const float *lane = a, *end = a + std::min(triples, kLanes); lane != end;
         lane += 2, b += kDepthUnroll * kWidth) {
      HWY_UNROLL(6)
      for (int i = 0; i < kPrefetches; ++i) Prefetch(next_panel + i * step);
      next_panel += kPrefetches * step;
      AddTriple(lane, b, sums);
      AddTriple(lane + 1, b + 3 * kWidth, sums);
    }
  }
}

// The products of the rows that are stored as they came, with the weights as they came.
HWY_NOINLINE void MultiplyOrdinarily(const Tile& tile, const PairedMatrix& b, float* products) {
  Floats sums[kHeight][kVectors];
  HWY_UNROLL(16)
  for (int i = 0; i < kHeight * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(kFloats);
  for (int64_t place = tile.first; place < tile.first + tile.depth; ++place) {
    const int64_t k = RowAtPlace(place, b.depth), within = place % kGroup;
    const float* const a =
        tile.a + kTileHeader + (place - within) * kHeight + within % 3 * kLanesOfTile + within / 3;
    const float* const scaled = tile.panel + (2 + place) * kWidth;
    HWY_UNROLL(2)
    for (int v = 0; v < kVectors; ++v) {
      const Floats balanced =
          hn::Mul(hn::Load(kFloats, scaled + v * kLanes), hn::Load(kFloats, tile.panel + v * kLanes));
      const Floats weights = hn::Mul(balanced, hn::Set(kFloats, b.data[k]));
      HWY_UNROLL(8)
      for (int r = 0; r < kHeight; ++r)
        sums[r][v] = Accumulate(Broadcast(a[r * kLanes]), weights, sums[r][v]);
    }
  }
  HWY_UNROLL(16)
  for (int i = 0; i < kHeight * kVectors; ++i) {
    if (tile.a[i / kVectors] == kOrdinaryRow)
      hn::Store(sums[i / kVectors][i % kVectors], kFloats, products + i * kLanes);
  }
}

template <int kRows, class Visit>
HWY_INLINE void ForEachSum(Floats (&sums)[kRows][kVectors], Visit visit) {
  HWY_UNROLL(16)
  for (int i = 0; i < kRows * kVectors; ++i)
    visit(sums[i / kVectors][i % kVectors], i / kVectors, i % kVectors * kLanes);
}

// Writes a whole tile: the products with their scales, bias, residual and clamp. Returns false, and leaves
// the products without any of that in `spare`, for a tile at an edge or with an ordinary row.
template <int kRows, int kPrefetches>
HWY_NOINLINE bool MultiplyTile(const PairedGemm& gemm, const Tile& tile, float* spare) {
  Floats sums[kRows][kVectors];
  const auto for_each_sum = [&](auto visit) HWY_ATTR { ForEachSum(sums, visit); };
  const float *const header = tile.a, *const panel = tile.panel;
  if (tile.first == 0) {
    for_each_sum([&](Floats& sum, int r, int64_t j) HWY_ATTR {
      sum = hn::Add(Broadcast(header[kHeight + r]), hn::Load(kFloats, panel + kWidth + j));
    });
  } else {
    for_each_sum([&](Floats& sum, int, int64_t) HWY_ATTR { sum = hn::Zero(kFloats); });
  }
  AddProducts<kRows, kPrefetches>(tile, sums);
  const hn::FixedTag<float, kHeight> rows;
  if (tile.rows < kRows || tile.columns < kWidth ||
      !hn::AllFalse(rows, hn::Eq(hn::Load(rows, header), hn::Set(rows, kOrdinaryRow)))) {
    for_each_sum([&](Floats& sum, int r, int64_t j)
                     HWY_ATTR { hn::Store(sum, kFloats, spare + r * kWidth + j); });
    return false;
  }
  const GemmEpilogue& epilogue = gemm.epilogue;
  const float* const bias = epilogue.bias ? epilogue.bias + tile.column : kZeros;
  for_each_sum([&](Floats& sum, int r, int64_t j) HWY_ATTR {
    sum = hn::MulAdd(sum, hn::Mul(Broadcast(header[r]), hn::Load(kFloats, panel + j)),
                     hn::LoadU(kFloats, bias + j));
  });
  if (epilogue.residual) {
    const int64_t stride = epilogue.residual_stride;
    const float* const residual = epilogue.residual + tile.row * stride + tile.column;
    for_each_sum([&](Floats& sum, int r, int64_t j)
                     HWY_ATTR { sum = hn::Add(sum, hn::LoadU(kFloats, residual + r * stride + j)); });
  }
  if (epilogue.activation.kind == ActivationKind::kClamp) {
    const Floats low = hn::Set(kFloats, epilogue.activation.alpha),
                 high = hn::Set(kFloats, epilogue.activation.beta);
    for_each_sum([&](Floats& sum, int, int64_t) HWY_ATTR { sum = AtMost(AtLeast(sum, low), high); });
  }
  const int64_t stride = gemm.c_stride;
  float* const c = gemm.c + tile.row * stride + tile.column;
  for_each_sum([&](Floats& sum, int r, int64_t j) HWY_ATTR { hn::StoreU(sum, kFloats, c + r * stride + j); });
  return true;
}

// What MultiplyTile left undone, a vector at a time.
HWY_NOINLINE void WriteIrregularTile(const PairedGemm& gemm, const Tile& tile, float* products) {
  if (std::count(tile.a, tile.a + tile.rows, kOrdinaryRow) > 0) MultiplyOrdinarily(tile, gemm.b, products);
  const GemmEpilogue& epilogue = gemm.epilogue;
  const Activation clamp = ClampOf(epilogue);
  for (int64_t r = 0; r < tile.rows; ++r) {
    ForEachVector(tile.columns, [&](int64_t j, int64_t lanes) HWY_ATTR {
      const int64_t row = tile.row + r, column = tile.column + j;
      const Floats bias = epilogue.bias ? LoadUpTo(epilogue.bias + column, lanes) : hn::Zero(kFloats);
      const Floats scale = tile.a[r] == kOrdinaryRow
                               ? hn::Set(kFloats, 1.0f)
                               : hn::Mul(Broadcast(tile.a[r]), hn::Load(kFloats, tile.panel + j));
      Floats x = hn::MulAdd(hn::Load(kFloats, products + r * kWidth + j), scale, bias);
      if (epilogue.residual)
        x = hn::Add(x, LoadUpTo(epilogue.residual + row * epilogue.residual_stride + column, lanes));
      StoreUpTo(Within(kFloats, x, clamp.alpha, clamp.beta), gemm.c + row * gemm.c_stride + column, lanes);
    });
  }
}

// The rows of C lie far apart, where the hardware does not foresee them.
HWY_INLINE void PrefetchTile(const float* matrix, int64_t stride, const Tile& tile) {
  if (!matrix) return;
  for (int64_t row = tile.row; row < tile.row + tile.rows; ++row) {
    const auto address = reinterpret_cast<intptr_t>(matrix + row * stride + tile.column);
    Prefetch(address), Prefetch(address + kCacheLine);
  }
}

// The tiles share the prefetching of the next panel, kPrefetches lines for each kDepthUnroll rows of it.
template <int kPrefetches>
void MultiplyPanels(const PairedGemm& gemm, int64_t first, int64_t count, int64_t column_begin,
                    int64_t column_end) {
  static constexpr bool (*kByRowPairs[])(const PairedGemm&, const Tile&, float*) = {
      MultiplyTile<2, kPrefetches>, MultiplyTile<4, kPrefetches>, MultiplyTile<6, kPrefetches>,
      MultiplyTile<8, kPrefetches>};
  const GemmEpilogue& epilogue = gemm.epilogue;
  const int64_t depth = gemm.b.depth, tiles = CeilDiv(gemm.rows, kHeight);
  HWY_ALIGN float products[kHeight * kWidth];
  Tile tile = {.first = first,
               .depth = count,
               .prefetch_step =
                   std::min(kCacheLine, CeilDiv(kDepthUnroll * kWidth * sizeof(float), kPrefetches * tiles))};
  for (tile.column = column_begin; tile.column < column_end; tile.column += kWidth) {
    tile.columns = std::min(kWidth, column_end - tile.column);
    tile.panel = gemm.b.data + PanelOffset(depth, tile.column);
    const bool deeper = tile.column + kWidth >= column_end && first + count < depth;
    const int64_t next = deeper ? PanelOffset(depth, column_begin) + (first + count) * kWidth
                                : PanelOffset(depth, tile.column + kWidth) + first * kWidth;
    tile.prefetch = reinterpret_cast<intptr_t>(gemm.b.data) + next * intptr_t{sizeof(float)};
    tile.a = gemm.packed_a;
    for (tile.row = 0; tile.row < gemm.rows; tile.row += kHeight, tile.a += TileSize(depth)) {
      tile.rows = std::min(kHeight, gemm.rows - tile.row);
      PrefetchTile(gemm.c, gemm.c_stride, tile);
      PrefetchTile(epilogue.residual, epilogue.residual_stride, tile);
      if (!kByRowPairs[(tile.rows - 1) / 2](gemm, tile, products)) WriteIrregularTile(gemm, tile, products);
      if (NeedsFinish(epilogue)) {
        FinishBlock(epilogue, gemm.c, gemm.c_stride,
                    {tile.row, tile.row + tile.rows, tile.column, tile.column + tile.columns});
      }
      tile.prefetch += kPrefetches * tile.prefetch_step * (count / kDepthUnroll);
    }
  }
}

void Multiply(const PairedGemm& gemm, int64_t column_begin, int64_t column_end) {
  if (gemm.rows <= 0) return;
  const auto multiply = gemm.rows > 5 * kHeight ? MultiplyPanels<2> : MultiplyPanels<6>;
  const int64_t depth = PaddedDepth(gemm.b.depth),
                step = RoundUp(CeilDiv(depth, CeilDiv(depth, kMostDepth)), kGroup);
  PairedGemm pass = gemm;
  int64_t first = 0;
  for (; first + step < depth; first += step) {
    pass.epilogue =
        first == 0 ? GemmEpilogue{gemm.epilogue.bias, gemm.epilogue.residual, gemm.epilogue.residual_stride}
                   : GemmEpilogue{nullptr, gemm.c, gemm.c_stride};
    multiply(pass, first, step, column_begin, column_end);
  }
  pass.epilogue = gemm.epilogue;
  if (first > 0) {
    pass.epilogue.bias = nullptr;
    pass.epilogue.residual = gemm.c;
    pass.epilogue.residual_stride = gemm.c_stride;
  }
  multiply(pass, first, depth - first, column_begin, column_end);
}

constexpr PairedGemmKernels kTable = {PackedSize, Pack, PackedRowsSize, PackRows, Multiply};

}  // namespace
}  // namespace paired

constexpr const PairedGemmKernels* kPairedGemmKernels = &paired::kTable;
#else
constexpr const PairedGemmKernels* kPairedGemmKernels = nullptr;
#endif
}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const PairedGemmKernels* PairedGemmKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kPairedGemmKernels);
}

bool HasSeparateAdders() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

}  // namespace graphweld::kernels
#endif
