// The packed operands of the integer product. Compiled once per target.
//
// With A' and B' for the operands as they are packed, and a and b for their zero points in the same terms,
//
//   sum (A' - a) (B' - b) = sum A' B' - a sum (B' - b) - b sum A'
//
// so the tile multiplies the codes as they are. The second term is a column's, and is packed with B. The
// third needs the sum of each row, which is taken only if some b is not 0.

#if defined(GRAPHWELD_KERNELS_INTEGER_PACK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHWELD_KERNELS_INTEGER_PACK_INL_H_
#undef GRAPHWELD_KERNELS_INTEGER_PACK_INL_H_
#else
#define GRAPHWELD_KERNELS_INTEGER_PACK_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>

#include "kernels/gemm/product_kernel.h"
#include "kernels/integer/dot-inl.h"
#include "support/integers.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE::integer {

// Six rows of sums leave a register for each vector of weights, one for the factors and one for a product.
constexpr int kTileHeight = 6;
constexpr int kTileVectors = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 2 : 4;
constexpr int64_t kTileWidth = kTileVectors * kLanes;
constexpr int64_t kDepthStep = 4;  // The depth is filled up with zero weights to a multiple of this.
constexpr int64_t kLineBytes = 64;

// Packed weights are this header, and then strips of columns. A strip is its StripTerms, and then panels as
// wide as the tile, each [depth / kTerms][column][kTerms] of int8. The last panel has only as many vectors of
// columns as it needs.
struct alignas(kLineBytes) WeightsHeader {
  bool has_zero_points = false;
};

struct alignas(kLineBytes) StripTerms {
  int32_t centred_sums[kStrip];  // sum (B' - b)
  int32_t zero_points[kStrip];

  const int8_t* panels() const { return reinterpret_cast<const int8_t*>(this + 1); }
};

HWY_INLINE int64_t StripOffset(int64_t depth, int64_t column) {
  return sizeof(WeightsHeader) + column / kStrip * (sizeof(StripTerms) + RoundUp(depth, kDepthStep) * kStrip);
}

inline int64_t PackedWeightsBytes(const ProductShape& shape) {
  return sizeof(WeightsHeader) + CeilDiv(shape.columns, kStrip) * sizeof(StripTerms) +
         RoundUp(shape.columns, kLanes) * RoundUp(shape.depth, kDepthStep);
}

// [column][kTerms] from kTerms rows of kLanes contiguous columns.
HWY_INLINE void InterleaveRows(const uint8_t* from, int64_t row_stride, uint8_t* to) {
  using Word = hwy::UnsignedFromSize<kTerms>;
  const hn::Rebind<Word, FloatTag> words;
  const hn::Rebind<uint8_t, FloatTag> row;
  auto word = hn::Zero(words);
  HWY_UNROLL(4)
  for (int term = kTerms - 1; term >= 0; --term)
    word = hn::Or(hn::ShiftLeft<8>(word), hn::PromoteTo(words, hn::LoadU(row, from + term * row_stride)));
  hn::StoreU(word, words, reinterpret_cast<Word*>(to));
}

// Copies the bytes of one vector of columns into their panel, whose steps are `step_bytes` apart.
inline void GatherColumns(const WeightMatrix& b, int64_t column, uint8_t padding, uint8_t* to,
                          int64_t step_bytes) {
  const int64_t columns = std::min(kLanes, b.columns - column), depth = b.depth;
  const int64_t down = b.depth_stride, across = b.column_stride;
  for (int64_t k = 0; k < RoundUp(depth, kDepthStep); k += kTerms, to += step_bytes) {
    const bool whole = columns == kLanes && k + kTerms <= depth;
    if (!whole) std::memset(to, padding, kLanes * kTerms);
    if (k >= depth) continue;
    const uint8_t* const from = b.Column<uint8_t>(column) + k * down;
    if (whole && across == 1) {
      InterleaveRows(from, down, to);
    } else if (down == 1 && k + kTerms <= depth) {
      for (int64_t j = 0; j < columns; ++j) std::memcpy(to + j * kTerms, from + j * across, kTerms);
    } else {
      for (int64_t term = 0; term < std::min<int64_t>(kTerms, depth - k); ++term) {
        for (int64_t j = 0; j < columns; ++j) to[j * kTerms + term] = from[term * down + j * across];
      }
    }
  }
}

// Flips those bytes to int8, and returns the sum of each column.
inline Sums SignAndSum(uint8_t flip, int64_t depth, uint8_t* panel, int64_t step_bytes) {
  const hn::Rebind<uint8_t, decltype(kWeights)> step;
  Sums sums = hn::Zero(kSums);
  for (int64_t k = 0; k < RoundUp(depth, kDepthStep); k += kTerms, panel += step_bytes) {
    hn::StoreU(hn::Xor(hn::LoadU(step, panel), hn::Set(step, flip)), step, panel);
    sums = Dot(hn::Set(kFactors, 1), LoadWeights(reinterpret_cast<const int8_t*>(panel)), sums);
  }
  return sums;
}

inline bool PackWeights(const WeightMatrix& b, void* packed) {
  const int flip = b.type == ElementType::kUint8 ? 128 : 0;
  WeightsHeader& header = *new (packed) WeightsHeader();
  for (int64_t first = 0; first < b.columns; first += kStrip) {
    StripTerms& terms = *new (static_cast<std::byte*>(packed) + StripOffset(b.depth, first)) StripTerms();
    const int64_t columns = std::min(kStrip, b.columns - first);
    for (int64_t j = 0; j < columns; ++j) {
      terms.zero_points[j] = (b.zero_points ? b.zero_points[first + j] : 0) - flip;
      header.has_zero_points |= terms.zero_points[j] != 0;
    }
    for (int64_t j = 0; j < columns; j += kLanes) {
      const int64_t panel = j - j % kTileWidth;
      const int64_t step_bytes = std::min(kTileWidth, RoundUp(columns - panel, kLanes)) * kTerms;
      uint8_t* const to = reinterpret_cast<uint8_t*>(&terms + 1) + panel * RoundUp(b.depth, kDepthStep) +
                          (j - panel) * kTerms;
      GatherColumns(b, first + j, flip, to, step_bytes);
      const Sums zeros = hn::Mul(hn::Load(kSums, terms.zero_points + j), hn::Set(kSums, b.depth));
      hn::Store(hn::Sub(SignAndSum(flip, b.depth, to, step_bytes), zeros), kSums, terms.centred_sums + j);
    }
  }
  return true;
}

// A packed row is its Factors, and then a cache line that takes the end of the last vector to be stored. That
// line ends with the row's sum. It also keeps rows of a power of two out of each other's cache sets.
HWY_INLINE int64_t RowLength(int64_t depth) {
  constexpr int64_t kLine = kLineBytes / sizeof(Factor);
  return RoundUp(depth, kLine) + kLine;
}

inline int64_t PackedRowsBytes(int64_t rows, int64_t depth) {
  return rows * RowLength(depth) * sizeof(Factor);
}

HWY_INLINE bool NeedsRowSums(const Gemm& gemm) {
  return static_cast<const WeightsHeader*>(gemm.b.data)->has_zero_points || gemm.b_zero_point != 0;
}

HWY_INLINE int32_t RowSum(const Factor* row, int64_t length) {
  int32_t sum = 0;
  std::memcpy(&sum, row + length - kTerms, sizeof(sum));
  return sum;
}

inline void SumRows(int64_t rows, int64_t depth, Factor* row) {
  constexpr int64_t kVector = kLanes * kTerms;
  for (const int64_t length = RowLength(depth); rows-- > 0; row += length) {
    Sums sums = hn::Zero(kSums);
    for (int64_t k = 0; k < depth; k += kVector) {
      const Weights ones =
          hn::IfThenElseZero(hn::FirstN(kWeights, std::min(kVector, depth - k)), hn::Set(kWeights, 1));
      sums = Dot(hn::LoadU(kFactors, row + k), ones, sums);
    }
    const int32_t sum = hn::ReduceSum(kSums, sums);
    std::memcpy(row + length - kTerms, &sum, sizeof(sum));
  }
}

// A's zero point, as a Factor.
HWY_INLINE int32_t PackedZeroPoint(const Gemm& gemm) {
  return gemm.a_zero_point + (gemm.a_is_signed ? 128 : 0) - kFactorOffset;
}

// Writes runs of Factors in whole vectors, so each run overwrites the excess of the one before.
class RunWriter {
 public:
  // Nothing is read from `end` on.
  HWY_INLINE RunWriter(const Gemm& gemm, const uint8_t* end)
      : end_(end), zero_(hn::Set(kFactors, PackedZeroPoint(gemm))), flip_(gemm.a_is_signed ? 128 : 0) {}

  HWY_INLINE bool MayOverread(const uint8_t* from, int64_t count) const {
    return end_ - from >= count + kVector;
  }

  HWY_INLINE void CopyWholeVectors(const uint8_t* from, int64_t count, Factor* to) const {
    for (int64_t i = 0; i < count; i += kVector) hn::StoreU(LoadFactors(from + i, flip_), kFactors, to + i);
  }

  HWY_INLINE void Copy(const uint8_t* from, int64_t count, Factor* to) const {
    const int64_t in_vectors = MayOverread(from, count) ? count : count - count % kVector;
    CopyWholeVectors(from, in_vectors, to);
    for (int64_t i = in_vectors; i < count; ++i)
      to[i] = static_cast<Factor>((from[i] ^ flip_) - kFactorOffset);
  }

  HWY_INLINE void Pad(int64_t count, Factor* to) const {
    for (int64_t i = 0; i < count; i += kVector) hn::StoreU(zero_, kFactors, to + i);
  }

 private:
  static constexpr int64_t kVector = kLanes * kTerms;

  const uint8_t* end_;
  Factors zero_;
  uint8_t flip_;
};

inline void PackRows(const Gemm& gemm, int64_t rows, void* packed) {
  const int64_t depth = gemm.b.depth, stride = gemm.a_stride, length = RowLength(depth);
  const auto* const from = static_cast<const uint8_t*>(gemm.a);
  auto* const to = static_cast<Factor*>(packed);
  const RunWriter writer(gemm, from + (rows - 1) * stride + depth);
  for (int64_t row = 0; row < rows; ++row) writer.Copy(from + row * stride, depth, to + row * length);
  if (NeedsRowSums(gemm)) SumRows(rows, depth, to);
}

// Any one window, tap by tap.
HWY_NOINLINE inline void PackWindow(const RunWriter writer, const Window& window, const uint8_t* image,
                                    int64_t stride, int64_t channels, int64_t top, int64_t left, Factor* to) {
  const WindowAxis down = window.height, across = window.width;
  for (int64_t i = 0, y = top; i < down.taps; ++i, y += down.dilation) {
    const bool inside = y >= 0 && y < down.input;
    for (int64_t j = 0, x = left; j < across.taps; ++j, x += across.dilation, to += channels) {
      if (inside && x >= 0 && x < across.input) {
        writer.Copy(image + (y * across.input + x) * stride, channels, to);
      } else {
        writer.Pad(channels, to);
      }
    }
  }
}

// Where pixels are dense, a window that lies inside the image is one run for each of its rows.
inline void PackWindows(const Gemm& gemm, int64_t first, int64_t rows, void* packed) {
  const Window window = *gemm.window;
  const WindowAxis &down = window.height, &across = window.width;
  const int64_t channels = gemm.b.depth / window.Taps(), stride = gemm.a_stride,
                length = RowLength(gemm.b.depth);
  const int64_t run = across.taps * channels, row_step = down.dilation * across.input * stride;
  const bool has_runs = across.taps == 1 || (stride == channels && across.dilation == 1);
  const int64_t images = CeilDiv(first + rows, window.OutputPixels());
  const auto* const input = static_cast<const uint8_t*>(gemm.a);
  const RunWriter writer(gemm, input + (images * window.InputPixels() - 1) * stride + channels);
  auto* to = static_cast<Factor*>(packed);
  for (int64_t pixel = first; pixel < first + rows;) {
    const uint8_t* const image = input + pixel / window.OutputPixels() * window.InputPixels() * stride;
    const int64_t top = down.Start(pixel / across.output % down.output), begin = pixel % across.output;
    const int64_t end = std::min(across.output, begin + first + rows - pixel);
    const int64_t last_left =
        has_runs && top >= 0 && top + down.Span() <= down.input ? across.input - across.Span() : -1;
    for (int64_t x = begin; x < end; ++x, to += length) {
      const int64_t left = across.Start(x), corner = (top * across.input + left) * stride;
      if (left >= 0 && left <= last_left &&
          writer.MayOverread(image + corner, (down.taps - 1) * row_step + run)) {
        for (int64_t i = 0; i < down.taps; ++i)
          writer.CopyWholeVectors(image + corner + i * row_step, run, to + i * run);
      } else {
        PackWindow(writer, *gemm.window, image, stride, channels, top, left, to);
      }
    }
    pixel += end - begin;
  }
  if (NeedsRowSums(gemm)) SumRows(rows, gemm.b.depth, static_cast<Factor*>(packed));
}

}  // namespace graphweld::kernels::HWY_NAMESPACE::integer
HWY_AFTER_NAMESPACE();

#endif
