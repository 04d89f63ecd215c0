// The packed weights of the integer product. Compiled once per target.
//
// With A' and B' for the operands as they are packed, and a and b for their zero points in the same terms,
//
//   sum (A' - a) (B' - b) = sum A' B' - a sum (B' - b) - b sum A'
//
// so the tile multiplies the codes as they are. The second term is a column's, and is packed with B. The
// third needs the sum of each row, which is taken only if some b is not 0.

#if defined(GRAPHWELD_KERNELS_INTEGER_WEIGHTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHWELD_KERNELS_INTEGER_WEIGHTS_INL_H_
#undef GRAPHWELD_KERNELS_INTEGER_WEIGHTS_INL_H_
#else
#define GRAPHWELD_KERNELS_INTEGER_WEIGHTS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>
#include <span>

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

// Packed weights are this header, strips of columns, and any ExtraSteps. A strip is its StripTerms, and then
// panels as wide as the tile, each [depth / kTerms][column][kTerms] of int8. The last panel has only as many
// vectors of columns as it needs.
struct alignas(kLineBytes) WeightsHeader {
  bool has_zero_points = false;
};

struct alignas(kLineBytes) StripTerms {
  int32_t centred_sums[kStrip];  // sum (B' - b)
  int32_t zero_points[kStrip];
  int64_t first_extra[kStrip / kTileWidth + 1];  // Of each panel, and then the end of the last one's.

  const int8_t* panels() const { return reinterpret_cast<const int8_t*>(this + 1); }
};

// Where a step of a panel could saturate a SaturatingDot, every other weight moves out into one of these.
struct ExtraStep {
  int8_t weights[kDepthStep * kTileWidth];
  int32_t depth;  // At which the step begins.
};

HWY_INLINE int64_t StripOffset(int64_t depth, int64_t column) {
  return sizeof(WeightsHeader) + column / kStrip * (sizeof(StripTerms) + RoundUp(depth, kDepthStep) * kStrip);
}

HWY_INLINE int64_t ExtrasOffset(int64_t depth, int64_t columns) {
  return sizeof(WeightsHeader) + CeilDiv(columns, kStrip) * sizeof(StripTerms) +
         RoundUp(columns, kLanes) * RoundUp(depth, kDepthStep);
}

// One step in six. Weights of seven bits need none, and trained filters of eight about one in ten. Past one
// in three, ExactDot would be faster.
template <class Dot>
int64_t MostExtraSteps(int64_t depth, int64_t columns) {
  return Dot::kSaturates ? CeilDiv(columns, kTileWidth) * CeilDiv(depth, kDepthStep) / 6 : 0;
}

template <class Dot>
int64_t PackedWeightsBytes(const ProductShape& shape) {
  return ExtrasOffset(shape.depth, shape.columns) +
         MostExtraSteps<Dot>(shape.depth, shape.columns) * sizeof(ExtraStep);
}

// [column][kTerms] from kTerms rows of kLanes contiguous columns.
template <int kTerms>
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
template <int kTerms>
void GatherColumns(const WeightMatrix& b, int64_t column, uint8_t padding, uint8_t* to, int64_t step_bytes) {
  const int64_t columns = std::min(kLanes, b.columns - column), depth = b.depth;
  const int64_t down = b.depth_stride, across = b.column_stride;
  for (int64_t k = 0; k < RoundUp(depth, kDepthStep); k += kTerms, to += step_bytes) {
    const bool whole = columns == kLanes && k + kTerms <= depth;
    if (!whole) std::memset(to, padding, kLanes * kTerms);
    if (k >= depth) continue;
    const uint8_t* const from = b.Column<uint8_t>(column) + k * down;
    if (whole && across == 1) {
      InterleaveRows<kTerms>(from, down, to);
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
template <class Dot>
Sums SignAndSum(uint8_t flip, int64_t depth, uint8_t* panel, int64_t step_bytes) {
  const hn::Rebind<uint8_t, typename Dot::WeightTag> step;
  const auto ones = hn::Set(typename Dot::FactorTag(), 1);
  Sums sums = hn::Zero(kSums);
  for (int64_t k = 0; k < RoundUp(depth, kDepthStep); k += Dot::kTerms, panel += step_bytes) {
    hn::StoreU(hn::Xor(hn::LoadU(step, panel), hn::Set(step, flip)), step, panel);
    sums = Dot::Add(ones, Dot::LoadWeights(reinterpret_cast<const int8_t*>(panel)), sums);
  }
  return sums;
}

// Appends to `extras` what a panel of this many vectors needs. Returns false if they have no room for it.
template <class Dot>
bool SplitSaturatingSteps(int8_t* panel, int64_t depth, int64_t vectors, std::span<ExtraStep> extras,
                          int64_t& count) {
  const typename Dot::WeightTag weights;
  const hn::Repartition<int16_t, FloatTag> pairs;
  const auto first_of_pair = hn::BitCast(weights, hn::Set(pairs, 0xff));
  for (int64_t k = 0; k < depth; k += kDepthStep, panel += vectors * kStrip) {
    auto largest = hn::Zero(pairs);
    for (int64_t i = 0; i < vectors * kStrip; i += kStrip) {
      const auto sums = hn::SatWidenMulPairwiseAdd(pairs, hn::Set(kBytes, 1), hn::LoadU(weights, panel + i));
      largest = hn::Max(largest, hn::Abs(sums));
    }
    if (hn::AllFalse(pairs, hn::Gt(largest, hn::Set(pairs, Dot::kLargestPair)))) continue;
    if (count == std::ssize(extras)) return false;
    ExtraStep& extra = extras[count++];
    extra.depth = static_cast<int32_t>(k);
    for (int64_t i = 0; i < vectors * kStrip; i += kStrip) {
      const auto both = hn::LoadU(weights, panel + i);
      hn::StoreU(hn::And(first_of_pair, both), weights, panel + i);
      hn::StoreU(hn::AndNot(first_of_pair, both), weights, extra.weights + i);
    }
  }
  return true;
}

// The panel of `vectors` vectors that begins with column `j` of the strip that begins with column `first`.
template <class Dot>
int8_t* PackPanel(const WeightMatrix& b, int64_t first, int64_t j, int64_t vectors, uint8_t flip,
                  StripTerms& terms) {
  uint8_t* const panel = reinterpret_cast<uint8_t*>(&terms + 1) + j * RoundUp(b.depth, kDepthStep);
  const int64_t vector_bytes = kLanes * Dot::kTerms, step_bytes = vectors * vector_bytes;
  for (uint8_t* to = panel; to < panel + step_bytes; to += vector_bytes, j += kLanes) {
    GatherColumns<Dot::kTerms>(b, first + j, flip, to, step_bytes);
    const Sums zeros = hn::Mul(hn::Load(kSums, terms.zero_points + j), hn::Set(kSums, b.depth));
    hn::Store(hn::Sub(SignAndSum<Dot>(flip, b.depth, to, step_bytes), zeros), kSums, terms.centred_sums + j);
  }
  return reinterpret_cast<int8_t*>(panel);
}

template <class Dot>
bool PackWeights(const WeightMatrix& b, void* packed) {
  const int flip = b.type == ElementType::kUint8 ? 128 : 0;
  auto* const bytes = static_cast<std::byte*>(packed);
  WeightsHeader& header = *new (bytes) WeightsHeader();
  int64_t extra_count = 0;
  for (int64_t first = 0; first < b.columns; first += kStrip) {
    StripTerms& terms = *new (bytes + StripOffset(b.depth, first)) StripTerms{.first_extra = {extra_count}};
    const int64_t columns = std::min(kStrip, b.columns - first);
    for (int64_t j = 0; j < columns; ++j) {
      terms.zero_points[j] = (b.zero_points ? b.zero_points[first + j] : 0) - flip;
      header.has_zero_points |= terms.zero_points[j] != 0;
    }
    for (int64_t j = 0; j < columns; j += kTileWidth) {
      const int64_t vectors = CeilDiv(std::min(kTileWidth, columns - j), kLanes);
      [[maybe_unused]] int8_t* const panel = PackPanel<Dot>(b, first, j, vectors, flip, terms);
      if constexpr (Dot::kSaturates) {
        const std::span extras(reinterpret_cast<ExtraStep*>(bytes + ExtrasOffset(b.depth, b.columns)),
                               MostExtraSteps<Dot>(b.depth, b.columns));
        if (!SplitSaturatingSteps<Dot>(panel, b.depth, vectors, extras, extra_count)) return false;
        terms.first_extra[j / kTileWidth + 1] = extra_count;
      }
    }
  }
  return true;
}

HWY_INLINE bool NeedsRowSums(const Gemm& gemm) {
  return static_cast<const WeightsHeader*>(gemm.b.data)->has_zero_points || gemm.b_zero_point != 0;
}

}  // namespace graphweld::kernels::HWY_NAMESPACE::integer
HWY_AFTER_NAMESPACE();

#endif
