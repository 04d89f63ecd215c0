// Products with constant weights in fewer multiplications, for cores whose adders would be idle.
//
// Winograd (1968): a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1, where the sums of a0 a1 along a row of
// A and of b0 b1 down a column of B are taken once. Of every three or four terms two are paired so, which
// shares the work between the multipliers and the adders.
//
// Adding a to b loses the smaller one unless they are of one size (Brent, 1970). So the rows and columns of B
// are scaled to a root mean square near 1, A's columns by the inverse and its rows to 1 as well, all by
// powers of two. Weights that this leaves uneven (sparse, banded, triangular) are refused. The error is then
// that of an ordinary float32 product of dense operands; see docs/performance.md. A row of A with NaN,
// infinity or an extreme size is multiplied in the ordinary way. Each row's result depends on that row alone.
//
// A panel of B stays in L2 while the tiles of A pass by it. Meanwhile the next panel is prefetched. A deep
// product is a sum of several, so that the rows of A stay in L2 too.
#include <algorithm>
#include <cstdint>

#include "kernels/gemm/product_kernel.h"
#include "kernels/simd/dispatch.h"
#include "support/integers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/paired_gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/gemm/epilogue-inl.h"
#include "kernels/gemm/paired_pack-inl.h"
#include "kernels/simd/lanes-inl.h"
#include "kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
namespace paired {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr float kZeros[kWidth] = {};
// Of one pass. With AVX3, 128 rows and two panels then take 60% of a 1 MB L2. The smaller tile would need all
// that L2 can deliver, so there a panel takes half of L1. Its short sums also round less than one long one.
constexpr int64_t kMostDepth = HWY_TARGET == HWY_AVX3 ? 816 : 256;

// In program order, like Accumulate.
HWY_INLINE Floats OrderedAdd(Floats a, Floats b) {
  asm volatile("vaddps %2, %1, %0" : "=v"(a.raw) : "v"(a.raw), "v"(b.raw));
  return a;
}

HWY_INLINE Floats OrderedLoad(const float* from) {
  decltype(Floats().raw) raw;
  asm volatile("vmovaps %1, %0" : "=v"(raw) : "m"(*reinterpret_cast<const float (*)[kLanes]>(from)));
  return Floats{raw};
}

HWY_INLINE Floats OrderedBroadcast(const float& value) {
  decltype(Floats().raw) raw;
  asm volatile("vpbroadcastd %1, %0" : "=v"(raw) : "m"(value));
  return Floats{raw};
}

// May lie past its array, so not a pointer.
HWY_INLINE void Prefetch(intptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

struct PairedGemm {
  const float* packed_a = nullptr;  // From PackRows with the same `b`.
  int64_t rows = 0;
  PairedMatrix b;
  float* c = nullptr;
  int64_t c_stride = 0;
  GemmEpilogue epilogue;
};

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

// Four terms of each sum, in two phases so that each fits 16 registers.
template <int kRows>
HWY_INLINE void AddQuadruple(const float* a, const float* b, Floats (&sums)[kRows][kVectors]) {
  Floats weights[2][kVectors];
  HWY_UNROLL(4)
  for (int i = 0; i < 2 * kVectors; ++i) weights[i / kVectors][i % kVectors] = OrderedLoad(b + i * kLanes);
  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    const Floats a0 = OrderedBroadcast(a[r * kLanes]), a1 = OrderedBroadcast(a[r * kLanes + 1]);
    HWY_UNROLL(2)
    for (int v = 0; v < kVectors; ++v) {
      const Floats left = OrderedAdd(a0, weights[1][v]), right = OrderedAdd(a1, weights[0][v]);
      sums[r][v] = Accumulate(left, right, sums[r][v]);
    }
  }
  HWY_UNROLL(2)
  for (int term = 2; term < 4; ++term) {
    HWY_UNROLL(2)
    for (int v = 0; v < kVectors; ++v) weights[0][v] = OrderedLoad(b + term * kWidth + v * kLanes);
    HWY_UNROLL(8)
    for (int r = 0; r < kRows; ++r) {
      const Floats value = OrderedBroadcast(a[r * kLanes + term]);
      HWY_UNROLL(2)
      for (int v = 0; v < kVectors; ++v) sums[r][v] = Accumulate(value, weights[0][v], sums[r][v]);
    }
  }
}

template <int kRows, int kPrefetches>
HWY_INLINE void AddProducts(const Tile& tile, Floats (&sums)[kRows][kVectors]) {
  const float *a = tile.a + kTileHeader + tile.first * kHeight, *b = tile.panel + (2 + tile.first) * kWidth;
  const intptr_t step = tile.prefetch_step;
  intptr_t next_panel = tile.prefetch;
  const auto prefetch = [&]() HWY_ATTR {
    HWY_UNROLL(6)
    for (int i = 0; i < kPrefetches; ++i) Prefetch(next_panel + i * step);
    next_panel += kPrefetches * step;
  };
  if constexpr (kTerms == 4) {
    HWY_UNROLL(1)
    for (const float* end = b + tile.depth * kWidth; b != end;
         a += kLanesOfTile, b += kDepthUnroll * kWidth) {
      prefetch();
      AddQuadruple(a, b, sums);
      AddQuadruple(a + 4, b + 4 * kWidth, sums);
    }
  } else {
    for (int64_t triples = tile.depth / 3; triples > 0; triples -= kLanes, a += 3 * kLanesOfTile) {
      HWY_UNROLL(1)
      for (const float *lane = a, *end = a + std::min(triples, kLanes); lane != end;
           lane += 2, b += kDepthUnroll * kWidth) {
        prefetch();
        AddTriple(lane, b, sums);
        AddTriple(lane + 1, b + 3 * kWidth, sums);
      }
    }
  }
}

// The products of the rows that are stored as they came, with the weights as they came.
HWY_NOINLINE void MultiplyOrdinarily(const Tile& tile, const PairedMatrix& b, float* products) {
  Floats sums[kHeight][kVectors];
  HWY_UNROLL(16)
  for (int i = 0; i < kHeight * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(kFloats);
  for (int64_t place = tile.first; place < tile.first + tile.depth; ++place) {
    const int64_t k = RowAtPlace(place, b.depth);
    const float* const a = tile.a + kTileHeader + OffsetInTile(place);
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
    Prefetch(address);
    if constexpr (kWidth * sizeof(float) > kCacheLine) Prefetch(address + kCacheLine);
  }
}

// The tiles share the prefetching of the next panel, kPrefetches lines for each kDepthUnroll rows of it.
template <int kPrefetches>
void MultiplyPanels(const PairedGemm& gemm, int64_t first, int64_t count, int64_t column_begin,
                    int64_t column_end) {
  static constexpr bool (*kByRowPairs[])(const PairedGemm&, const Tile&, float*) = {
      MultiplyTile<2, kPrefetches>, MultiplyTile<4, kPrefetches>,
      MultiplyTile<std::min<int>(6, kHeight), kPrefetches>, MultiplyTile<kHeight, kPrefetches>};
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

void MultiplyInPasses(const PairedGemm& gemm, int64_t column_begin, int64_t column_end) {
  if (gemm.rows <= 0) return;
  constexpr int kFewPrefetches = kLanes / 8;  // With these, six to eight tiles fetch a whole panel.
  const auto multiply = gemm.rows > (kTerms == 3 ? 5 : 7) * kHeight ? MultiplyPanels<kFewPrefetches>
                                                                    : MultiplyPanels<3 * kFewPrefetches>;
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

PairedMatrix WeightsOf(const Gemm& gemm) {
  return {static_cast<const float*>(gemm.b.data), gemm.b.depth, gemm.b.columns};
}

void Multiply(const Gemm& gemm, const OutputBlock& block) {
  MultiplyInPasses({static_cast<const float*>(gemm.a), block.row_end, WeightsOf(gemm),
                    static_cast<float*>(gemm.c), gemm.c_stride, gemm.epilogue},
                   block.column_begin, block.column_end);
}

int64_t PackedBytes(const ProductShape& shape) {
  return PackedSize(shape.depth, shape.columns) * int64_t{sizeof(float)};
}

// Refuses weights that are not finite and evenly dense.
bool PackWeights(const WeightMatrix& b, void* packed) {
  return Pack({b.Column<float>(0), b.depth, b.columns, b.depth_stride, b.column_stride, b.scale},
              static_cast<float*>(packed));
}

int64_t PackedRowsBytes(int64_t rows, int64_t depth) {
  return PackedRowsSize(rows, depth) * int64_t{sizeof(float)};
}

void PackLeft(const Gemm& gemm, int64_t rows, void* packed) {
  PackRows(static_cast<const float*>(gemm.a), gemm.a_stride, rows, WeightsOf(gemm),
           static_cast<float*>(packed));
}

// Pairing saves up to 30% of a convolution. Packing a row costs as much as 16 more columns, or 24 if it is
// unfolded first, and scaling a tile as much as 20 more steps of depth.
bool PaysInConvolution(const ProductShape& shape) {
  const double steps = 0.7 * static_cast<double>(PaddedDepth(shape.depth)) + 20;
  const int64_t packing = shape.window->IsIdentity() ? 16 : 24;
  return shape.rows * shape.batches >= 2 * kHeight &&
         steps * static_cast<double>(RoundUp(shape.columns, kWidth) + packing) <
             static_cast<double>((shape.depth + 4) * RoundUp(shape.columns, 8));
}

Fit FitOf(const ProductShape& shape) {
  if (!shape.constant_weights || shape.recurrent || shape.groups > 1 || shape.rows * shape.batches < kHeight)
    return Fit::kUnfit;
  if (shape.window && (shape.depth < 48 || shape.columns < 32)) return Fit::kUnfit;
  // Scaling the rows of A and the tiles of C costs about as much as 32 more columns and 32 more rows of B.
  const bool pays =
      shape.window ? PaysInConvolution(shape) : shape.rows >= 12 && shape.depth >= 96 && shape.columns >= 96;
  // AMD's cores add in two units while they multiply-add in two others. With AVX2 that gains Zen 3 up to 7%,
  // and loses 8% while another thread shares the core, so there only `tune` chooses it.
  return pays && HWY_TARGET == HWY_AVX3 && __builtin_cpu_is("amd") ? Fit::kPreferred : Fit::kAlternative;
}

constexpr ProductKernel kKernel = {.name = "paired",
                                   .left = {ElementType::kFloat32},
                                   .weights = {ElementType::kFloat32},
                                   .result = ElementType::kFloat32,
                                   .tile_rows = kHeight,
                                   .panel_width = kWidth,
                                   .fuses = kWholeEpilogue,
                                   .fit = FitOf,
                                   .packed_bytes = PackedBytes,
                                   .pack = PackWeights,
                                   .packed_rows_bytes = PackedRowsBytes,
                                   .pack_rows = PackLeft,
                                   .multiply = Multiply};

}  // namespace
}  // namespace paired

constexpr std::span<const ProductKernel> kPairedKernels(&paired::kKernel, 1);
#else
constexpr std::span<const ProductKernel> kPairedKernels;
#endif
}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

std::span<const ProductKernel> PairedKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kPairedKernels);
}

}  // namespace graphweld::kernels
#endif
