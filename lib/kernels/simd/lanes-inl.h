// The float vector of a target, and access to the last, partial vector of a row. Compiled once per target.

#if defined(GRAPHWELD_KERNELS_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHWELD_KERNELS_LANES_INL_H_
#undef GRAPHWELD_KERNELS_LANES_INL_H_
#else
#define GRAPHWELD_KERNELS_LANES_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
constexpr FloatTag kFloats;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);

// a * b + sum, in the register of `sum` and in program order. Left to itself, GCC reorders the multiply-adds
// of a tile and picks forms that overwrite a factor, and then spills.
HWY_INLINE Floats Accumulate(Floats a, Floats b, Floats sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  auto raw = sum.raw;
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  return Floats{raw};
#else
  return hn::MulAdd(a, b, sum);
#endif
}

// Accumulate for the lower half of the lanes; the others are left undefined. Cores that run a 512-bit
// instruction as two halves take half the time.
HWY_INLINE Floats AccumulateLowerHalf(Floats a, Floats b, Floats sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  auto raw = sum.raw;
  asm volatile("vfmadd231ps %t2, %t1, %t0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  return Floats{raw};
#else
  return Accumulate(a, b, sum);
#endif
}

// The integer broadcast is a pure load, whereas on AMD cores the float one also takes a slot of the
// multipliers.
HWY_INLINE Floats Broadcast(const float& value) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  decltype(Floats().raw) raw;
  asm("vpbroadcastd %1, %0" : "=v"(raw) : "m"(value));
  return Floats{raw};
#else
  return hn::Set(kFloats, value);
#endif
}

// Hides a value's origin, so that the compiler steps one register through an unrolled loop instead of keeping
// every multiple of a stride on the stack.
template <class Integer>
HWY_INLINE Integer Opaque(Integer value) {
  asm volatile("" : "+r"(value));
  return value;
}

// The first `count` lanes, or all when count >= kLanes. Masked access is slow on AMD cores, hence the branch.
HWY_INLINE Floats LoadUpTo(const float* from, int64_t count) {
  return HWY_LIKELY(count >= kLanes) ? hn::LoadU(kFloats, from) : hn::LoadN(kFloats, from, count);
}

HWY_INLINE void StoreUpTo(Floats values, float* to, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) {
    hn::StoreU(values, kFloats, to);
  } else {
    hn::StoreN(values, kFloats, to, count);
  }
}

// Calls visit(offset, lanes) for each vector of a row. For whole vectors `lanes` is a constant, so their loop
// has no branch.
template <class Visit>
HWY_INLINE void ForEachVector(int64_t count, Visit visit) {
  int64_t offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) visit(offset, kLanes);
  if (offset < count) visit(offset, count - offset);
}

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
