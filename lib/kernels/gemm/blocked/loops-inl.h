// The loops of the products with blocked weights. Compiled once per target.
//
// One row unpacks the weights in registers as they stream by. More rows share that work: a slab, some hundred
// rows of one panel, is unpacked into L1 and all rows of A pass by it. Both ways do the same arithmetic in
// the same order, so the split among threads changes no bit.

#if defined(GRAPHWELD_KERNELS_BLOCKED_LOOPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHWELD_KERNELS_BLOCKED_LOOPS_INL_H_
#undef GRAPHWELD_KERNELS_BLOCKED_LOOPS_INL_H_
#else
#define GRAPHWELD_KERNELS_BLOCKED_LOOPS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "kernels/gemm/blocked/layout.h"
#include "kernels/gemm/epilogue-inl.h"
#include "kernels/gemm/gemm_tile-inl.h"
#include "support/integers.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {

constexpr hn::Repartition<uint8_t, FloatTag> kBytes;
constexpr hn::Repartition<uint32_t, FloatTag> kWords;
using Bytes = hn::Vec<decltype(kBytes)>;
using Words = hn::Vec<decltype(kWords)>;

constexpr int64_t kSlabBytes = 16 << 10;  // Half of the smallest L1.
constexpr int64_t kLineBytes = 64;

// Goes through a panel a group at a time, from a row that begins one.
template <int kBits>
class PanelReader {
 public:
  HWY_INLINE PanelReader(const BlockedLayout& layout, const std::byte* panel, int64_t k)
      : layout_(layout),
        block_(panel + k / layout.block_size * layout.block_bytes),
        words_(block_ + layout.words_offset + k % layout.block_size * kPanelWidth * kBits / 8) {}

  HWY_INLINE void Next() {
    words_ += layout_.group_bytes;
    if (words_ - block_ < layout_.block_bytes) return;
    block_ = words_;
    words_ += layout_.words_offset;
  }

  // Each of these is about the columns of vector `v`.
  HWY_INLINE Words Word(int index, int v) const {
    const auto* const from = reinterpret_cast<const uint8_t*>(words_);
    return hn::BitCast(kWords, hn::LoadU(kBytes, from + (index * kPanelWidth + v * kLanes) * 4));
  }
  HWY_INLINE Floats Scales(int v) const {
    if (layout_.scale_type == ElementType::kFloat32) return ScalesAs<float>(v);
    return layout_.scale_type == ElementType::kFloat16 ? ScalesAs<hwy::float16_t>(v)
                                                       : ScalesAs<hwy::bfloat16_t>(v);
  }
  HWY_INLINE Words ZeroPoints(int v) const {
    if (!layout_.has_zero_points) return hn::Set(kWords, layout_.zero_point);
    const auto* const from = reinterpret_cast<const uint8_t*>(block_ + layout_.zero_points_offset);
    return hn::PromoteTo(kWords, hn::LoadU(hn::Rebind<uint8_t, FloatTag>(), from + v * kLanes));
  }

  // The hardware's prefetcher stops at each page, and keeps too few lines in flight for one core to reach the
  // bandwidth of memory.
  HWY_INLINE void PrefetchAhead() const {
    constexpr intptr_t kAhead = 2048, kGroupBytes = kPanelWidth * (32 * kBits / 8 + sizeof(float));
    HWY_UNROLL(40)
    for (intptr_t line = 0; line < kGroupBytes; line += kLineBytes)
      Prefetch<3>(reinterpret_cast<intptr_t>(words_) + kAhead + line);
  }

 private:
  template <class Scale>
  HWY_INLINE Floats ScalesAs(int v) const {
    return LoadWeights(reinterpret_cast<const Scale*>(block_) + v * kLanes);
  }

  const BlockedLayout& layout_;
  const std::byte* block_;
  const std::byte* words_;
};

// Some rows of C in one panel, over a range of the depth.
struct BlockedTile {
  HWY_INLINE BlockedTile FromColumn(int64_t column) const {
    return {layout,       a,          a_stride, depth,           start ? start + column : nullptr,
            start_stride, c + column, c_stride, columns - column};
  }

  const BlockedLayout* layout;
  const std::byte* a;  // At the tile's first row and depth.
  int64_t a_stride;    // In bytes.
  int64_t depth;
  const float* start;  // What the sums begin with: the bias, C itself, or null for zeros.
  int64_t start_stride;
  float* c;
  int64_t c_stride;
  int64_t columns;
};

// Calls visit(sum, row, offset of its column, lanes) for each sum that has a column in the tile.
template <int kRows, int kVectors, class Visit>
HWY_INLINE void ForEachUsedSum(const BlockedTile& tile, Floats (&sums)[kRows][kVectors], Visit visit) {
  if (HWY_LIKELY(tile.columns >= kVectors * kLanes)) return ForEachSum(sums, kLanes, visit);
  ForEachSum(sums, kLanes, [&](Floats& sum, int r, int64_t j, int64_t) HWY_ATTR {
    if (j < tile.columns) visit(sum, r, j, tile.columns - j);
  });
}

template <int kRows, int kVectors>
HWY_INLINE void StartSums(const BlockedTile& tile, Floats (&sums)[kRows][kVectors]) {
  ForEachSum(sums, kLanes, [](Floats& sum, int, int64_t, int64_t) HWY_ATTR { sum = hn::Zero(kFloats); });
  if (tile.start == nullptr) return;
  ForEachUsedSum(tile, sums, [&](Floats& sum, int r, int64_t j, int64_t lanes) HWY_ATTR {
    sum = LoadUpTo(tile.start + r * tile.start_stride + j, lanes);
  });
}

template <int kRows, int kVectors>
HWY_INLINE void StoreSums(const BlockedTile& tile, Floats (&sums)[kRows][kVectors]) {
  float* const c = tile.c;
  const int64_t stride = tile.c_stride;
  ForEachUsedSum(tile, sums, [&](Floats& sum, int r, int64_t j, int64_t lanes) HWY_ATTR {
    StoreUpTo(sum, c + r * stride + j, lanes);
  });
}

// All of the epilogue but the bias.
HWY_NOINLINE inline void FinishSums(const Gemm& gemm, const OutputBlock& part) {
  const GemmEpilogue& epilogue = gemm.epilogue;
  const int64_t rows = part.row_end - part.row_begin, columns = part.column_end - part.column_begin;
  float* const c = static_cast<float*>(gemm.c) + part.row_begin * gemm.c_stride + part.column_begin;
  for (int64_t r = 0; r < rows && epilogue.residual != nullptr; ++r) {
    const float* const from = epilogue.From(part.row_begin + r, part.column_begin).residual;
    float* const to = c + r * gemm.c_stride;
    WriteElements(kFloats, to, columns, [&](auto load) HWY_ATTR { return hn::Add(load(to), load(from)); });
  }
  if (epilogue.activation.kind == ActivationKind::kClamp && !epilogue.Rescales())
    ActivateRows(epilogue.activation, c, gemm.c_stride, c, gemm.c_stride, rows, columns);
  FinishBlock(epilogue, static_cast<float*>(gemm.c), gemm.c_stride, part);
}

// An `Arithmetic` has:
//   Slab, SlabDepth(layout)          unpacked weights, and the most rows of them
//   Unpack(layout, panel, k, depth, slab)
//   RowBytes(gemm), OffsetOf(layout, k)   where the rows of A lie, and a depth in them
//   kHeight, kTiles[rows - 1](tile, slab)
//   MultiplyRow(tile, panel)
//   FitOf(shape)
template <class Arithmetic>
class BlockedLoops {
 public:
  static void Multiply(const Gemm& gemm, const OutputBlock& block) {
    // Columns whose results are still in the cache for the epilogue, and rows whose part of A stays in L2.
    constexpr int64_t kColumns = 128, kMostRows = 192;
    const int64_t rows = block.row_end - block.row_begin;
    if (rows <= 0) return;
    const int64_t part_rows = CeilDiv(rows, CeilDiv(rows, kMostRows));
    for (int64_t row = block.row_begin; row < block.row_end; row += part_rows) {
      for (int64_t column = block.column_begin; column < block.column_end; column += kColumns) {
        const OutputBlock part = {row, std::min(row + part_rows, block.row_end), column,
                                  std::min(column + kColumns, block.column_end)};
        rows == 1 ? MultiplyOneRow(gemm, part) : MultiplyInSlabs(gemm, part);
        FinishSums(gemm, part);
      }
    }
  }

 private:
  static HWY_INLINE BlockedTile TileAt(const Gemm& gemm, const OutputBlock& part, int64_t column, int64_t k,
                                       int64_t depth) {
    const BlockedLayout& layout = BlockedLayout::Of(gemm.b);
    const int64_t a_stride = Arithmetic::RowBytes(gemm);
    float* const c = static_cast<float*>(gemm.c) + part.row_begin * gemm.c_stride + column;
    return {.layout = &layout,
            .a = static_cast<const std::byte*>(gemm.a) + part.row_begin * a_stride +
                 Arithmetic::OffsetOf(layout, k),
            .a_stride = a_stride,
            .depth = depth,
            .start = k > 0 ? c : gemm.epilogue.From(0, column).bias,
            .start_stride = k > 0 ? gemm.c_stride : 0,
            .c = c,
            .c_stride = gemm.c_stride,
            .columns = std::min(kPanelWidth, part.column_end - column)};
  }

  static void MultiplyOneRow(const Gemm& gemm, const OutputBlock& part) {
    for (int64_t column = part.column_begin; column < part.column_end; column += kPanelWidth) {
      const BlockedTile tile = TileAt(gemm, part, column, 0, gemm.b.depth);
      Arithmetic::MultiplyRow(tile, tile.layout->Panel(column / kPanelWidth));
    }
  }

  static void MultiplyInSlabs(const Gemm& gemm, const OutputBlock& part) {
    const BlockedLayout& layout = BlockedLayout::Of(gemm.b);
    const int64_t slabs = CeilDiv(gemm.b.depth, Arithmetic::SlabDepth(layout));
    const int64_t slab_depth = RoundUp(CeilDiv(gemm.b.depth, slabs), layout.group_size);
    const auto address_of = [&](int64_t column, int64_t k) {
      return reinterpret_cast<intptr_t>(layout.Panel(0)) + column / kPanelWidth * layout.panel_bytes +
             k * layout.block_bytes / layout.block_size;
    };
    typename Arithmetic::Slab slab;
    for (int64_t k = 0; k < gemm.b.depth; k += slab_depth) {
      const int64_t depth = std::min(slab_depth, gemm.b.depth - k);
      for (int64_t column = part.column_begin; column < part.column_end; column += kPanelWidth) {
        Arithmetic::Unpack(layout, layout.Panel(column / kPanelWidth), k, depth, slab);
        const intptr_t next = column + kPanelWidth < part.column_end ? address_of(column + kPanelWidth, k)
                              : k + depth < gemm.b.depth ? address_of(part.column_begin, k + depth)
                                                         : address_of(column + kPanelWidth, 0);
        MultiplySlab(TileAt(gemm, part, column, k, depth), part.row_end - part.row_begin, slab, next,
                     slab_depth * layout.block_bytes / layout.block_size);
      }
    }
  }

  // The tiles are of nearly equal height, and share the prefetching of the `next` slab's packed weights.
  static HWY_INLINE void MultiplySlab(BlockedTile tile, int64_t rows, const typename Arithmetic::Slab& slab,
                                      intptr_t next, int64_t next_bytes) {
    const int64_t tiles = CeilDiv(rows, Arithmetic::kHeight), lines = CeilDiv(next_bytes, tiles * kLineBytes);
    const int64_t low_height = rows / tiles, high_tiles = rows % tiles;
    for (int64_t index = 0;;) {
      for (int64_t line = 0; line < lines; ++line, next += kLineBytes) Prefetch<2>(next);
      const int64_t height = low_height + (index < high_tiles ? 1 : 0);
      Arithmetic::kTiles[height - 1](tile, slab);
      if (++index == tiles) return;
      tile.a += height * tile.a_stride;
      tile.c += height * tile.c_stride;
      if (tile.start != nullptr) tile.start += height * tile.start_stride;
    }
  }
};

// The descriptor of such a product, less any packing of A.
template <class Arithmetic>
constexpr ProductKernel KernelOnBlocks(std::string_view name, ElementTypes weights) {
  return {.name = name,
          .left = {ElementType::kFloat32},
          .weights = weights,
          .result = ElementType::kFloat32,
          .tile_rows = Arithmetic::kHeight,
          .panel_width = kPanelWidth,
          .fuses = kWholeEpilogue,
          .fit = Arithmetic::FitOf,
          .packed_bytes = [](const ProductShape& shape) { return BlockedBytes(shape, kPanelWidth); },
          .pack =
              [](const WeightMatrix& b, void* packed) {
                PackBlocked(b, kPanelWidth, packed);
                return true;
              },
          .multiply = BlockedLoops<Arithmetic>::Multiply};
}

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
