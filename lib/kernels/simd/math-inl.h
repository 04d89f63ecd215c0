// Float functions on Highway vectors, compiled once per target. Unlike hwy/contrib/math they are defined on
// every argument: NaN gives NaN, and infinities and out-of-range arguments give the function's limits.
// Polynomials are minimax fits of the relative error on the stated interval.

#if defined(GRAPHWELD_KERNELS_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHWELD_KERNELS_MATH_INL_H_
#undef GRAPHWELD_KERNELS_MATH_INL_H_
#else
#define GRAPHWELD_KERNELS_MATH_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <limits>

#include "kernels/activation.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// max(x, low) and min(x, high) that keep a NaN in x. x86 returns the second operand when either is NaN.
template <class V>
HWY_INLINE V AtLeast(V x, V low) {
  if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2) return hn::Max(low, x);
  return hn::IfThenElse(hn::Lt(x, low), low, x);
}

template <class V>
HWY_INLINE V AtMost(V x, V high) {
  if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2) return hn::Min(high, x);
  return hn::IfThenElse(hn::Gt(x, high), high, x);
}

// The larger and the smaller of two; NaN if either is.
template <class V>
HWY_INLINE V Larger(V a, V b) {
  return hn::IfThenElse(hn::IsNaN(b), b, AtLeast(a, b));
}

template <class V>
HWY_INLINE V Smaller(V a, V b) {
  return hn::IfThenElse(hn::IsNaN(b), b, AtMost(a, b));
}

template <class D, class V>
HWY_INLINE V Within(D d, V x, float low, float high) {
  return AtMost(AtLeast(x, hn::Set(d, low)), hn::Set(d, high));
}

// first + x * (second + x * (...)).
template <class D, class V, class... Higher>
HWY_INLINE V Polynomial(D d, [[maybe_unused]] V x, float first, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return hn::Set(d, first);
  } else {
    return hn::MulAdd(Polynomial(d, x, higher...), x, hn::Set(d, first));
  }
}

// Adding this rounds to an integer n and leaves n + 127, the exponent field of 2^n, in the low bits.
constexpr float kExponentRounder = 0x1.8p23f + 127;

// exp(x) / 2^n for the n nearest to x / ln 2; `rounded` becomes n + kExponentRounder.
template <class D, class V>
HWY_INLINE V ExpMantissa(D d, V x, V& rounded) {
  rounded = hn::MulAdd(x, hn::Set(d, 1.442695041f), hn::Set(d, kExponentRounder));
  const V n = hn::Sub(rounded, hn::Set(d, kExponentRounder));
#if HWY_NATIVE_FMA
  const V r = hn::NegMulAdd(n, hn::Set(d, 0.693147181f), x);
#else
  // The first part of ln 2 is short enough for its product with n to be exact.
  const V r = hn::MulAdd(n, hn::Set(d, 2.12194440e-4f), hn::NegMulAdd(n, hn::Set(d, 0.693359375f), x));
#endif
  return Polynomial(d, r, 1.0f, 9.999997071e-1f, 4.999914927e-1f, 1.666763644e-1f, 4.189796547e-2f,
                    8.290312803e-3f);
}

template <class D, class V>
HWY_INLINE V PowerOfTwo(D d, V rounded) {
  return hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), rounded)));
}

// exp(x) for x <= 89; 0 where it would be subnormal, and infinity from 88.4.
template <class D, class V>
HWY_INLINE V ExpBounded(D d, V x) {
  V rounded;
  const V mantissa = ExpMantissa(d, AtLeast(x, hn::Set(d, -88.0f)), rounded);
  return hn::Mul(mantissa, PowerOfTwo(d, rounded));
}

template <class D, class V>
HWY_INLINE V Exp(D d, V x) {
  V rounded;
  const V mantissa = ExpMantissa(d, Within(d, x, -105.0f, 89.0f), rounded);
  // 2^n in two factors, so that the largest finite and the subnormal results come out.
  const V rounder = hn::Set(d, kExponentRounder);
  const V half = hn::MulAdd(hn::Sub(rounded, rounder), hn::Set(d, 0.5f), rounder);
  const V rest = hn::Sub(rounded, hn::Sub(half, rounder));
  return hn::Mul(hn::Mul(mantissa, PowerOfTwo(d, half)), PowerOfTwo(d, rest));
}

template <class D, class V>
HWY_INLINE V Log(D d, V x) {
  using Limits = std::numeric_limits<float>;
  const hn::RebindToSigned<D> di;
  const auto subnormal = hn::Lt(x, hn::Set(d, Limits::min()));
  const auto bits = hn::BitCast(di, hn::IfThenElse(subnormal, hn::Mul(x, hn::Set(d, 0x1p23f)), x));
  // x = 2^e * m with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh((m - 1) / (m + 1)).
  const auto e = hn::ShiftRight<23>(hn::Sub(bits, hn::BitCast(di, hn::Set(d, 0.707106781f))));
  const V m = hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<23>(e)));
  const V s = hn::Div(hn::Sub(m, hn::Set(d, 1.0f)), hn::Add(m, hn::Set(d, 1.0f)));
  const V log_m = hn::Mul(s, Polynomial(d, hn::Mul(s, s), 2.0f, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9));
  const V exponent = hn::Sub(hn::ConvertTo(d, e), hn::IfThenElseZero(subnormal, hn::Set(d, 23.0f)));
  V result = hn::MulAdd(exponent, hn::Set(d, 0.693147181f), log_m);
  result = hn::IfThenElse(hn::Lt(x, hn::Set(d, Limits::infinity())), result, x);
  result = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Set(d, -Limits::infinity()), result);
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Set(d, Limits::quiet_NaN()), result);
}

// Beyond these, tanh and erf round to 1.
constexpr float kTanhLimit = 9.0f;
constexpr float kErfLimit = 3.9f;

// `y` for |x| < limit, but never beyond 1; otherwise 1 with the sign of x.
template <class D, class V>
HWY_INLINE V Saturate(D d, V x, float limit, V y) {
  const V one = hn::Set(d, 1.0f);
  return hn::CopySignToAbs(
      hn::IfThenElse(hn::Ge(hn::Abs(x), hn::Set(d, limit)), one, AtMost(hn::Abs(y), one)), x);
}

template <class D, class V>
HWY_INLINE V Tanh(D d, V x) {
  const V u = hn::Mul(x, x);
  const V p = Polynomial(d, u, 1.0f, 1.338398001e-1f, 3.498995764e-3f, 2.066125746e-5f, 1.341981489e-8f);
  const V q = Polynomial(d, u, 1.0f, 4.671730149e-1f, 2.589020518e-2f, 3.291037863e-4f, 7.804726489e-7f);
  return Saturate(d, x, kTanhLimit, hn::Div(hn::Mul(x, p), q));
}

// erf(x * kScale) * kFactor for |x * kScale| <= kErfLimit, with both constants folded into the coefficients.
template <float kScale, float kFactor, class D, class V>
HWY_INLINE V ScaledErf(D d, V x) {
  constexpr double s = double{kScale} * kScale, f = double{kScale} * kFactor;
  const V u = hn::Mul(x, x);
  const V p = Polynomial(d, u, 1.128379137 * f, 1.886611306e-1 * f * s, 5.136953901e-2 * f * s * s,
                         3.540249898e-3 * f * s * s * s, 2.300045894e-4 * f * s * s * s * s);
  const V q = Polynomial(d, u, 1.0, 5.005290566e-1 * s, 1.123725832e-1 * s * s, 1.434230039e-2 * s * s * s,
                         1.045216979e-3 * s * s * s * s, 2.324141310e-5 * s * s * s * s * s,
                         -1.134682132e-7 * s * s * s * s * s * s);
  return hn::Div(hn::Mul(x, p), q);
}

template <class D, class V>
HWY_INLINE V Erf(D d, V x) {
  return Saturate(d, x, kErfLimit, ScaledErf<1.0f, 1.0f>(d, x));
}

// 1 + exp(-x).
template <class D, class V>
HWY_INLINE V SigmoidDenominator(D d, V x) {
  V rounded;
  const V mantissa = ExpMantissa(d, Within(d, hn::Neg(x), -80.0f, 89.0f), rounded);
  return hn::MulAdd(mantissa, PowerOfTwo(d, rounded), hn::Set(d, 1.0f));
}

template <class D, class V>
HWY_INLINE V Sigmoid(D d, V x) {
  return hn::Div(hn::Set(d, 1.0f), SigmoidDenominator(d, x));
}

template <class D, class V>
HWY_INLINE V GeluErf(D d, V x) {
  constexpr float kRootHalf = 0.707106781f;
  const V limit = hn::Set(d, kErfLimit / kRootHalf);
  const V share = hn::Add(ScaledErf<kRootHalf, 0.5f>(d, hn::Min(x, limit)), hn::Set(d, 0.5f));
  return hn::Mul(x, hn::IfThenZeroElse(hn::Lt(x, hn::Neg(limit)), share));
}

// (1 + tanh(u)) / 2 = sigmoid(2 u).
template <class D, class V>
HWY_INLINE V GeluTanh(D d, V x) {
  constexpr float kLinear = 1.595769122f;  // 2 sqrt(2 / pi)
  const V argument = hn::Mul(x, Polynomial(d, hn::Mul(x, x), kLinear, kLinear * 0.044715f));
  return hn::Div(x, SigmoidDenominator(d, argument));
}

// Calls `use` with the activation as a function from vector to vector. `use` is compiled once per kind, so
// it should be a small loop.
template <class D, class Use>
HWY_INLINE void WithActivation(D d, const Activation& activation, Use use) {
  using V = hn::Vec<D>;
  const V alpha = hn::Set(d, activation.alpha), beta = hn::Set(d, activation.beta);
  switch (activation.kind) {
    case ActivationKind::kNone:
      return use([](V x) HWY_ATTR { return x; });
    case ActivationKind::kClamp:
      return use([&](V x) HWY_ATTR { return AtMost(AtLeast(x, alpha), beta); });
    case ActivationKind::kLeakyRelu:
      return use([&](V x) HWY_ATTR { return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Mul(x, alpha), x); });
    case ActivationKind::kSigmoid:
      return use([&](V x) HWY_ATTR { return Sigmoid(d, x); });
    case ActivationKind::kTanh:
      return use([&](V x) HWY_ATTR { return Tanh(d, x); });
    case ActivationKind::kSilu:
      return use([&](V x) HWY_ATTR { return hn::Div(x, SigmoidDenominator(d, hn::Mul(x, alpha))); });
    case ActivationKind::kHardSigmoid:
      return use([&](V x) HWY_ATTR { return Within(d, hn::MulAdd(x, alpha, beta), 0, 1); });
    case ActivationKind::kHardSwish:
      return use([&](V x) HWY_ATTR { return hn::Mul(x, Within(d, hn::MulAdd(x, alpha, beta), 0, 1)); });
    case ActivationKind::kGeluErf:
      return use([&](V x) HWY_ATTR { return GeluErf(d, x); });
    case ActivationKind::kGeluTanh:
      return use([&](V x) HWY_ATTR { return GeluTanh(d, x); });
  }
}

// out[i] = function(in[i]) for i < count. `out` may be `in`.
template <class D, class Function>
HWY_INLINE void MapElements(D d, const float* in, float* out, int64_t count, Function function) {
  const int64_t lanes = hn::Lanes(d);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) hn::StoreU(function(hn::LoadU(d, in + i)), d, out + i);
  if (i < count) hn::StoreN(function(hn::LoadN(d, in + i, count - i)), d, out + i, count - i);
}

// out[i] = element(load) for i < count, where load(p) reads the vector at p + i.
template <class D, class Element>
HWY_INLINE void WriteElements(D d, float* out, int64_t count, Element element) {
  const int64_t lanes = hn::Lanes(d);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    hn::StoreU(element([&](const float* p) HWY_ATTR { return hn::LoadU(d, p + i); }), d, out + i);
  }
  if (i == count) return;
  hn::StoreN(element([&](const float* p) HWY_ATTR { return hn::LoadN(d, p + i, count - i); }), d, out + i,
             count - i);
}

// The activation of a block of rows. `out` may be `in`.
HWY_NOINLINE inline void ActivateRows(const Activation& activation, const float* in, int64_t in_stride,
                                      float* out, int64_t out_stride, int64_t rows, int64_t columns) {
  const hn::ScalableTag<float> d;
  WithActivation(d, activation, [&](auto function) HWY_ATTR {
    for (int64_t row = 0; row < rows; ++row) {
      MapElements(d, in + row * in_stride, out + row * out_stride, columns, function);
    }
  });
}

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
