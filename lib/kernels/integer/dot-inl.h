// A target's widest exact multiply-add of small integers. Compiled once per target.
//
// Each 32-bit lane adds up kTerms products. With dot product instructions these are four of bytes. Otherwise
// they are two of 16-bit integers: the byte instruction of AVX2, vpmaddubsw, saturates, and since it needs a
// second multiplication to widen its sums, it would be no faster on cores with two multipliers.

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

// A Factor holds an activation, and a Weight a weight.
#if HWY_TARGET == HWY_AVX3_DL
using Factor = uint8_t;
using Weight = int8_t;
#elif HWY_TARGET == HWY_NEON_BF16
using Factor = int8_t;
using Weight = int8_t;
#else
using Factor = int16_t;
using Weight = int16_t;
#endif

constexpr int kTerms = sizeof(int32_t) / sizeof(Factor);
// A Factor is the unsigned code less this.
constexpr int kFactorOffset = std::is_same_v<Factor, int8_t> ? 128 : 0;

constexpr hn::Repartition<int32_t, FloatTag> kSums;
constexpr hn::Repartition<uint8_t, FloatTag> kBytes;
constexpr hn::Repartition<Factor, FloatTag> kFactors;
constexpr hn::Repartition<Weight, FloatTag> kWeights;
using Sums = hn::Vec<decltype(kSums)>;
using Bytes = hn::Vec<decltype(kBytes)>;
using Factors = hn::Vec<decltype(kFactors)>;
using Weights = hn::Vec<decltype(kWeights)>;

// Kernels work on strips of as many columns as a vector has bytes.
constexpr int kStripVectors = sizeof(int32_t);
constexpr int64_t kStrip = kStripVectors * kLanes;

// The sum wraps. As with Accumulate, the assembly keeps GCC from reordering a tile and then spilling.
HWY_INLINE Sums Dot(Factors factors, Weights weights, Sums sum) {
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

// The kTerms factors at `from`, in every lane.
HWY_INLINE Factors BroadcastTerms(const Factor* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return hn::BitCast(kFactors, hn::Set(kSums, word));
}

// A vector of weights from as many bytes.
HWY_INLINE Weights LoadWeights(const int8_t* from) {
#if HWY_TARGET == HWY_AVX3_DL || HWY_TARGET == HWY_NEON_BF16
  return hn::LoadU(kWeights, from);
#else
  return hn::PromoteTo(kWeights, hn::LoadU(hn::Rebind<int8_t, decltype(kWeights)>(), from));
#endif
}

// A vector of factors from as many codes. `flip` is their SignFlip.
HWY_INLINE Factors LoadFactors(const uint8_t* from, uint8_t flip) {
  const hn::Rebind<uint8_t, decltype(kFactors)> codes;
  const auto moved = hn::Xor(hn::LoadU(codes, from), hn::Set(codes, flip ^ kFactorOffset));
#if HWY_TARGET == HWY_AVX3_DL || HWY_TARGET == HWY_NEON_BF16
  return hn::BitCast(kFactors, moved);
#else
  return hn::PromoteTo(kFactors, moved);
#endif
}

}  // namespace graphweld::kernels::HWY_NAMESPACE::integer
HWY_AFTER_NAMESPACE();

#endif
