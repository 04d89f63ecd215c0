// Strips of one-byte codes: loading and storing them, rounding floats to them, and looking them up in a
// table. Compiled once per target.

#if defined(GRAPHWELD_KERNELS_CODES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHWELD_KERNELS_CODES_INL_H_
#undef GRAPHWELD_KERNELS_CODES_INL_H_
#else
#define GRAPHWELD_KERNELS_CODES_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "kernels/integer/dot-inl.h"
#include "kernels/integer/quantization.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE::integer {

// Only AVX-512 can mask single bytes; other targets take a partial strip through the stack.
constexpr bool kMasksBytes = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;

// The first `count` codes, or all when count >= kStrip. The other lanes are zero.
HWY_INLINE Bytes LoadCodes(const uint8_t* from, int64_t count) {
  if (HWY_LIKELY(count >= kStrip)) return hn::LoadU(kBytes, from);
  if constexpr (kMasksBytes) return hn::MaskedLoad(hn::FirstN(kBytes, count), kBytes, from);
  HWY_ALIGN uint8_t whole[kStrip] = {};
  std::memcpy(whole, from, static_cast<size_t>(count) % kStrip);
  return hn::Load(kBytes, whole);
}

HWY_INLINE void StoreCodes(Bytes codes, uint8_t* to, int64_t count) {
  if (HWY_LIKELY(count >= kStrip)) return hn::StoreU(codes, kBytes, to);
  if constexpr (kMasksBytes) return hn::BlendedStore(codes, hn::FirstN(kBytes, count), kBytes, to);
  HWY_ALIGN uint8_t whole[kStrip];
  hn::Store(codes, kBytes, whole);
  std::memcpy(to, whole, static_cast<size_t>(count) % kStrip);
}

// A strip of codes as unsigned integers, a vector at a time.
class WidenedCodes {
 public:
  HWY_INLINE WidenedCodes(const uint8_t* from, int64_t count, uint8_t flip) {
    hn::Store(hn::Xor(LoadCodes(from, count), hn::Set(kBytes, flip)), kBytes, codes_);
  }

  HWY_INLINE Sums operator[](int vector) const {
    const hn::Rebind<uint8_t, decltype(kSums)> quarter;
    return hn::PromoteTo(kSums, hn::Load(quarter, codes_ + vector * kLanes));
  }

 private:
  HWY_ALIGN uint8_t codes_[kStrip];
};

// Rounds quotients (real numbers over the scale) to even, adds the zero point and saturates.
class CodeRounder {
 public:
  // The quotients are clamped to [low, high] first.
  HWY_INLINE explicit CodeRounder(const Quantization& quantization, float low = -256, float high = 256)
      : lowest_(hn::Set(kFloats, std::clamp(low, -256.0f, 256.0f))),
        origin_(hn::Set(kSums, std::bit_cast<int32_t>(kRounder) - quantization.UnsignedZeroPoint())),
        highest_(hn::Set(kBytes, HighestCode(quantization, high))),
        flip_(hn::Set(kBytes, quantization.SignFlip())) {}

  // quotients(v) gives vector v of the strip. Only the first `count` codes are wanted.
  template <class Quotients>
  HWY_INLINE Bytes operator()(Quotients quotients, int64_t count = kStrip) const {
    const hn::Repartition<int16_t, FloatTag> halves;
    const auto first = hn::ReorderDemote2To(halves, Rounded(quotients(0)), Rounded(quotients(1)));
    const auto second = count > kStrip / 2
                            ? hn::ReorderDemote2To(halves, Rounded(quotients(2)), Rounded(quotients(3)))
                            : first;
    const Bytes codes = hn::Xor(hn::Min(hn::ReorderDemote2To(kBytes, first, second), highest_), flip_);
    if constexpr (kBlocks == 1) return codes;
    return hn::BitCast(
        kBytes, hn::TableLookupLanes(hn::BitCast(kSums, codes), hn::SetTableIndices(kSums, kOrder.data())));
  }

 private:
  // Adding this leaves the nearest integer in the low bits. The bits of larger sums are larger integers too.
  static constexpr float kRounder = 0x1.8p23f;

  // Narrowing keeps to blocks of 16 bytes, each of which gets four codes of each vector. This puts them in
  // order.
  static constexpr int kBlocks = kStrip / 16;
  static constexpr auto kOrder = [] {
    std::array<int32_t, kLanes> order = {};
    for (int i = 0; i < kLanes; ++i) order[i] = i % kBlocks * kStripVectors + i / kBlocks;
    return order;
  }();

  static HWY_INLINE uint8_t HighestCode(const Quantization& quantization, float high) {
    const auto rounded = static_cast<int>(std::clamp(high, -256.0f, 256.0f) + kRounder - kRounder);
    return std::clamp(rounded + quantization.UnsignedZeroPoint(), 0, 255);
  }

  HWY_INLINE Sums Rounded(Floats quotients) const {
    return hn::Sub(hn::BitCast(kSums, hn::Add(hn::Max(quotients, lowest_), hn::Set(kFloats, kRounder))),
                   origin_);
  }

  Floats lowest_;
  Sums origin_;
  Bytes highest_, flip_;
};

// The quotient as QuantizeLinear has it. That of a NaN is the one that gives the code 0.
HWY_INLINE Floats ExactQuotient(Floats reals, Floats scale, Floats negated_zero_point) {
  const Floats quotient = hn::Div(reals, scale);
  return hn::IfThenElse(hn::IsNaN(quotient), negated_zero_point, quotient);
}

// table[code], for a table of 256.
HWY_INLINE Bytes LookUp(const uint8_t* table, Bytes codes) {
#if HWY_TARGET == HWY_AVX3_DL
  // The instruction ignores the highest bit of an index.
  const hn::Indices512<uint8_t> indices{codes.raw};
  const auto half = [&](const uint8_t* from) HWY_ATTR {
    return hn::TwoTablesLookupLanes(hn::LoadU(kBytes, from), hn::LoadU(kBytes, from + kStrip), indices);
  };
  return hn::IfThenElse(hn::Ge(codes, hn::Set(kBytes, 128)), half(table + 128), half(table));
#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // Sixteen entries at a time. Adding 112 sets the highest bit, which gives zero, of any index past them.
  Bytes found = hn::Zero(kBytes);
  HWY_UNROLL(4)
  for (int first = 0; first < 256; first += 16) {
    const Bytes indices = hn::SaturatedAdd(codes, hn::Set(kBytes, 112));
    found = hn::Or(found, hn::TableLookupBytesOr0(hn::LoadDup128(kBytes, table + first), indices));
    codes = hn::Sub(codes, hn::Set(kBytes, 16));
  }
  return found;
#else
  HWY_ALIGN uint8_t each[kStrip];
  hn::Store(codes, kBytes, each);
  for (uint8_t& code : each) code = table[code];
  return hn::Load(kBytes, each);
#endif
}

}  // namespace graphweld::kernels::HWY_NAMESPACE::integer
HWY_AFTER_NAMESPACE();

#endif
