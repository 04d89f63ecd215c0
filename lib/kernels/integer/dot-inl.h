// Multiply-adds of small integers into 32-bit lanes. Compiled once per target.

#if defined(GRAPHWELD_KERNELS_DOT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHWELD_KERNELS_DOT_INL_H_
#undef GRAPHWELD_KERNELS_DOT_INL_H_
#else
#define GRAPHWELD_KERNELS_DOT_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE::integer {

constexpr hn::Repartition<int32_t, FloatTag> kSums;
constexpr hn::Repartition<uint8_t, FloatTag> kBytes;
using Sums = hn::Vec<decltype(kSums)>;
using Bytes = hn::Vec<decltype(kBytes)>;

// Kernels work on strips of as many columns as a vector has bytes.
constexpr int kStripVectors = sizeof(int32_t);
constexpr int64_t kStrip = kStripVectors * kLanes;

// The operands of a dot product that adds kTerms products to each lane. A Factor holds an activation.
template <class FactorType, class WeightType>
struct DotOperands {
  using Factor = FactorType;
  using Weight = WeightType;
  using FactorTag = hn::Repartition<Factor, FloatTag>;
  using WeightTag = hn::Repartition<Weight, FloatTag>;
  using Factors = hn::Vec<FactorTag>;
  using Weights = hn::Vec<WeightTag>;

  static constexpr int kTerms = sizeof(int32_t) / sizeof(Factor);
  // A Factor is the unsigned code less this.
  static constexpr int kFactorOffset = std::is_same_v<Factor, int8_t> ? 128 : 0;

  // The kTerms factors at `from`, in every lane.
  static HWY_INLINE Factors BroadcastTerms(const Factor* from) {
    int32_t word = 0;
    std::memcpy(&word, from, sizeof(word));
    return hn::BitCast(FactorTag(), hn::Set(kSums, word));
  }

  // A vector of weights from as many bytes.
  static HWY_INLINE Weights LoadWeights(const int8_t* from) {
    if constexpr (sizeof(Weight) == 1) {
      return hn::LoadU(WeightTag(), from);
    } else {
      return hn::PromoteTo(WeightTag(), hn::LoadU(hn::Rebind<int8_t, WeightTag>(), from));
    }
  }

  // A vector of factors from as many codes. `flip` is their SignFlip.
  template <class Tag>
  static HWY_INLINE hn::Vec<Tag> LoadFactors(Tag tag, const uint8_t* from, uint8_t flip) {
    const hn::Rebind<uint8_t, Tag> codes;
    const auto moved = hn::Xor(hn::LoadU(codes, from), hn::Set(codes, flip ^ kFactorOffset));
    if constexpr (sizeof(Factor) == 1) {
      return hn::BitCast(tag, moved);
    } else {
      return hn::PromoteTo(tag, moved);
    }
  }
};

#if HWY_TARGET == HWY_AVX3_DL
using ExactOperands = DotOperands<uint8_t, int8_t>;
#elif HWY_TARGET == HWY_NEON_BF16
using ExactOperands = DotOperands<int8_t, int8_t>;
#else
using ExactOperands = DotOperands<int16_t, int16_t>;
#endif

// Exact for any operands: four products of bytes where the CPU has that instruction, and otherwise two of
// 16-bit integers. The sum wraps. As with Accumulate, the assembly keeps GCC from reordering a tile and then
// spilling.
struct ExactDot : ExactOperands {
  static constexpr bool kSaturates = false;

  static HWY_INLINE Sums Add(Factors factors, Weights weights, Sums sum) {
#if HWY_TARGET == HWY_AVX3_DL
    auto raw = sum.raw;
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(factors.raw), "v"(weights.raw));
    return Sums{raw};
#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    auto raw = sum.raw;
    decltype(raw) products;
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(raw), "=&v"(products)
                 : "v"(factors.raw), "v"(weights.raw));
    return Sums{raw};
#elif HWY_TARGET == HWY_NEON_BF16
    return hn::SumOfMulQuadAccumulate(kSums, factors, weights, sum);
#else
    return hn::Add(sum, hn::WidenMulPairwiseAdd(kSums, factors, weights));
#endif
  }
};

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
// Four products of bytes in three instructions, where ExactDot needs four. Neighbouring products are added in
// 16 bits, so it is exact only if no two neighbouring weights add up to more than kLargestPair either way.
struct SaturatingDot : DotOperands<uint8_t, int8_t> {
  static constexpr bool kSaturates = true;
  static constexpr int kLargestPair = 32767 / 255;

  static HWY_INLINE Sums Add(Factors factors, Weights weights, Sums sum) {
    auto raw = sum.raw;
    decltype(raw) products;
#if HWY_TARGET == HWY_AVX2
    // A tile leaves AVX2 no register for the ones.
    HWY_ALIGN static constexpr int16_t kOnes[] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    asm volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(raw), "=&v"(products)
                 : "v"(factors.raw), "v"(weights.raw), "m"(kOnes));
#else
    const auto ones = hn::Set(hn::Repartition<int16_t, FloatTag>(), 1);
    asm volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(raw), "=&v"(products)
                 : "v"(factors.raw), "v"(weights.raw), "v"(ones.raw));
#endif
    return Sums{raw};
  }
};
using FastestDot = SaturatingDot;
#else
using FastestDot = ExactDot;
#endif

}  // namespace graphweld::kernels::HWY_NAMESPACE::integer
HWY_AFTER_NAMESPACE();

#endif
