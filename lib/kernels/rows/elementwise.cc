#include "kernels/rows/elementwise.h"

#include <algorithm>
#include <cmath>

#include "kernels/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows/elementwise.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/lanes-inl.h"
#include "kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats Truth(hn::Mask<FloatTag> mask) { return hn::IfThenElseZero(mask, hn::Set(kFloats, 1.0f)); }
HWY_INLINE hn::Mask<FloatTag> IsTrue(Floats x) { return hn::Not(hn::Eq(x, hn::Zero(kFloats))); }

// Reads a block, or a repeated scalar, with the same instructions: one loop serves every kind of operand.
class Reader {
 public:
  explicit Reader(BlockOperand operand) : next_(operand.data), step_(kLanes) {
    if (!operand.scalar) return;
    hn::Store(hn::Set(kFloats, *operand.data), kFloats, repeated_);
    next_ = repeated_;
    step_ = 0;
  }
  Reader(const Reader&) = delete;

  HWY_INLINE Floats Next() {
    next_ += step_;
    return hn::LoadU(kFloats, next_ - step_);
  }
  HWY_INLINE Floats Last(int64_t count) const { return LoadUpTo(next_, count); }

 private:
  HWY_ALIGN float repeated_[kLanes];
  const float* next_;
  int64_t step_;
};

template <class Function, class... Readers>
HWY_INLINE void MapReaders(float* out, int64_t count, Function function, Readers&&... readers) {
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    hn::StoreU(function(readers.Next()...), kFloats, out + i);
    hn::StoreU(function(readers.Next()...), kFloats, out + i + kLanes);
  }
  for (; i < count; i += kLanes) {
    const int64_t part = HWY_MIN(count - i, kLanes);
    StoreUpTo(function((part == kLanes ? readers.Next() : readers.Last(part))...), out + i, part);
  }
}

// sin(x + quarter_turns * pi / 2). Three terms of pi / 2 reduce moderate arguments; the C library does the
// rest.
HWY_INLINE Floats ShiftedSine(Floats x, int quarter_turns) {
  const hn::RebindToSigned<FloatTag> di;
  const auto moderate = hn::Lt(hn::Abs(x), hn::Set(kFloats, 8192.0f));
  const Floats n = hn::Round(hn::Mul(hn::IfThenElseZero(moderate, x), hn::Set(kFloats, 0.636619772f)));
  Floats r = x;
  for (float term : {1.5703125f, 4.837512969970703125e-4f, 7.54978995489188e-8f}) {
    r = hn::NegMulAdd(n, hn::Set(kFloats, term), r);
  }
  const Floats u = hn::Mul(r, r);
  const Floats sine =
      hn::Mul(r, Polynomial(kFloats, u, 1.0f, -1.0f / 6, 1.0f / 120, -1.0f / 5040, 1.0f / 362880));
  const Floats cosine = Polynomial(kFloats, u, 1.0f, -0.5f, 1.0f / 24, -1.0f / 720, 1.0f / 40320);
  const auto quadrant = hn::Add(hn::ConvertTo(di, n), hn::Set(di, quarter_turns));
  const Floats magnitude =
      hn::IfThenElse(hn::RebindMask(kFloats, hn::TestBit(quadrant, hn::Set(di, 1))), cosine, sine);
  const Floats result =
      hn::Xor(magnitude, hn::And(hn::BitCast(kFloats, hn::ShiftLeft<30>(quadrant)), hn::SignBit(kFloats)));
  if (hn::AllTrue(kFloats, moderate)) return result;
  HWY_ALIGN float lanes[kLanes];
  hn::Store(x, kFloats, lanes);
  for (float& lane : lanes) lane = quarter_turns == 0 ? std::sin(lane) : std::cos(lane);
  return hn::IfThenElse(moderate, result, hn::Load(kFloats, lanes));
}

// The nearest of the angles 0, pi / 4 and pi / 2 is taken off. That leaves a tangent within tan(pi / 8),
// where eight terms of the series reach the precision of a float.
HWY_INLINE Floats ArcTangent(Floats x) {
  const Floats a = hn::Abs(x), one = hn::Set(kFloats, 1.0f);
  const auto middle = hn::Gt(a, hn::Set(kFloats, 0.41421356f)),
             steep = hn::Gt(a, hn::Set(kFloats, 2.4142136f));
  const auto choose = [&](Floats if_flat, Floats if_middle, Floats if_steep) HWY_ATTR {
    return hn::IfThenElse(steep, if_steep, hn::IfThenElse(middle, if_middle, if_flat));
  };
  const Floats t = hn::Div(choose(a, hn::Sub(a, one), hn::Neg(one)), choose(one, hn::Add(a, one), a));
  const Floats angle =
      choose(hn::Zero(kFloats), hn::Set(kFloats, 0.78539816f), hn::Set(kFloats, 1.57079633f));
  const Floats series = Polynomial(kFloats, hn::Mul(t, t), 1.0f, -1.0f / 3, 1.0f / 5, -1.0f / 7, 1.0f / 9,
                                   -1.0f / 11, 1.0f / 13, -1.0f / 15);
  return hn::CopySign(hn::MulAdd(t, series, angle), x);
}

// max(x, 0) + log(1 + e) for e = exp(-|x|). The second term puts back what rounding 1 + e lost.
HWY_INLINE Floats Softplus(Floats x) {
  const Floats one = hn::Set(kFloats, 1.0f), e = Exp(kFloats, hn::Neg(hn::Abs(x))), sum = hn::Add(one, e);
  const Floats logarithm = hn::Add(Log(kFloats, sum), hn::Div(hn::Sub(e, hn::Sub(sum, one)), sum));
  return hn::Add(AtLeast(x, hn::Zero(kFloats)), logarithm);
}

// exp(x) - 1 = 2 t / (1 - t) for t = tanh(x / 2), which does not cancel for small negative x.
HWY_INLINE Floats Elu(Floats x, Floats alpha) {
  const Floats t = Tanh(kFloats, hn::Mul(x, hn::Set(kFloats, 0.5f)));
  const Floats negative = hn::Mul(alpha, hn::Div(hn::Add(t, t), hn::Sub(hn::Set(kFloats, 1.0f), t)));
  return hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), negative, x);
}

HWY_INLINE Floats Sign(Floats x) {
  const Floats sign = hn::Sub(Truth(hn::Gt(x, hn::Zero(kFloats))), Truth(hn::Lt(x, hn::Zero(kFloats))));
  return hn::IfThenElse(hn::IsNaN(x), x, sign);
}

void Activate(const Activation& activation, const float* in, float* out, int64_t count) {
  ActivateRows(activation, in, 0, out, 0, 1, count);
}

void Unary(UnaryOp op, const float* in, float* out, int64_t count) {
  const auto map = [&](auto function) HWY_ATTR { MapElements(kFloats, in, out, count, function); };
  const Floats one = hn::Set(kFloats, 1.0f);
  // clang-format off
  switch (op) {
    case UnaryOp::kAbs: return map([](Floats x) HWY_ATTR { return hn::Abs(x); });
    case UnaryOp::kNeg: return map([](Floats x) HWY_ATTR { return hn::Neg(x); });
    case UnaryOp::kSqrt: return map([](Floats x) HWY_ATTR { return hn::Sqrt(x); });
    case UnaryOp::kReciprocal: return map([&](Floats x) HWY_ATTR { return hn::Div(one, x); });
    case UnaryOp::kExp: return map([](Floats x) HWY_ATTR { return Exp(kFloats, x); });
    case UnaryOp::kLog: return map([](Floats x) HWY_ATTR { return Log(kFloats, x); });
    case UnaryOp::kErf: return map([](Floats x) HWY_ATTR { return Erf(kFloats, x); });
    case UnaryOp::kSin: return map([](Floats x) HWY_ATTR { return ShiftedSine(x, 0); });
    case UnaryOp::kCos: return map([](Floats x) HWY_ATTR { return ShiftedSine(x, 1); });
    case UnaryOp::kAtan: return map([](Floats x) HWY_ATTR { return ArcTangent(x); });
    case UnaryOp::kFloor: return map([](Floats x) HWY_ATTR { return hn::Floor(x); });
    case UnaryOp::kCeil: return map([](Floats x) HWY_ATTR { return hn::Ceil(x); });
    case UnaryOp::kRound: return map([](Floats x) HWY_ATTR { return hn::Round(x); });
    case UnaryOp::kSign: return map([](Floats x) HWY_ATTR { return Sign(x); });
    case UnaryOp::kSoftplus: return map([](Floats x) HWY_ATTR { return Softplus(x); });
    case UnaryOp::kSoftsign: return map([&](Floats x) HWY_ATTR { return hn::Div(x, hn::Add(one, hn::Abs(x))); });
    case UnaryOp::kMish: return map([](Floats x) HWY_ATTR { return hn::Mul(x, Tanh(kFloats, Softplus(x))); });
    case UnaryOp::kNot: return map([](Floats x) HWY_ATTR { return Truth(hn::Eq(x, hn::Zero(kFloats))); });
    case UnaryOp::kIsNaN: return map([](Floats x) HWY_ATTR { return Truth(hn::IsNaN(x)); });
  }
  // clang-format on
}

void Power(BlockOperand base, BlockOperand exponent, float* out, int64_t count) {
  const auto map = [&](auto function) HWY_ATTR { MapReaders(out, count, function, Reader(base)); };
  const auto is = [&](float value) { return exponent.scalar && *exponent.data == value; };
  if (is(2)) return map([](Floats x) HWY_ATTR { return hn::Mul(x, x); });
  if (is(3)) return map([](Floats x) HWY_ATTR { return hn::Mul(hn::Mul(x, x), x); });
  if (is(0.5f)) {
    // pow(-infinity, 0.5) is +infinity.
    return map([](Floats x) HWY_ATTR { return hn::IfThenElse(hn::IsInf(x), hn::Abs(x), hn::Sqrt(x)); });
  }
  for (int64_t i = 0; i < count; ++i) {
    out[i] = std::pow(base.data[base.scalar ? 0 : i], exponent.data[exponent.scalar ? 0 : i]);
  }
}

void Binary(BinaryOp op, BlockOperand left, BlockOperand right, float* out, int64_t count) {
  const auto map = [&](auto function)
                       HWY_ATTR { MapReaders(out, count, function, Reader(left), Reader(right)); };
  // clang-format off
  switch (op) {
    case BinaryOp::kAdd: return map([](Floats a, Floats b) HWY_ATTR { return hn::Add(a, b); });
    case BinaryOp::kSub: return map([](Floats a, Floats b) HWY_ATTR { return hn::Sub(a, b); });
    case BinaryOp::kMul: return map([](Floats a, Floats b) HWY_ATTR { return hn::Mul(a, b); });
    case BinaryOp::kDiv: return map([](Floats a, Floats b) HWY_ATTR { return hn::Div(a, b); });
    case BinaryOp::kMin: return map([](Floats a, Floats b) HWY_ATTR { return Smaller(a, b); });
    case BinaryOp::kMax: return map([](Floats a, Floats b) HWY_ATTR { return Larger(a, b); });
    case BinaryOp::kPow: return Power(left, right, out, count);
    case BinaryOp::kPRelu:
      return map([](Floats a, Floats b) HWY_ATTR { return hn::IfThenElse(hn::Lt(a, hn::Zero(kFloats)), hn::Mul(a, b), a); });
    case BinaryOp::kElu: return map([](Floats a, Floats b) HWY_ATTR { return Elu(a, b); });
    case BinaryOp::kLess: return map([](Floats a, Floats b) HWY_ATTR { return Truth(hn::Lt(a, b)); });
    case BinaryOp::kLessOrEqual: return map([](Floats a, Floats b) HWY_ATTR { return Truth(hn::Le(a, b)); });
    case BinaryOp::kGreater: return Binary(BinaryOp::kLess, right, left, out, count);
    case BinaryOp::kGreaterOrEqual: return Binary(BinaryOp::kLessOrEqual, right, left, out, count);
    case BinaryOp::kEqual: return map([](Floats a, Floats b) HWY_ATTR { return Truth(hn::Eq(a, b)); });
    case BinaryOp::kAnd: return map([](Floats a, Floats b) HWY_ATTR { return Truth(hn::And(IsTrue(a), IsTrue(b))); });
    case BinaryOp::kOr: return map([](Floats a, Floats b) HWY_ATTR { return Truth(hn::Or(IsTrue(a), IsTrue(b))); });
    case BinaryOp::kXor: return map([](Floats a, Floats b) HWY_ATTR { return Truth(hn::Xor(IsTrue(a), IsTrue(b))); });
  }
  // clang-format on
}

void Select(BlockOperand condition, BlockOperand a, BlockOperand b, float* out, int64_t count) {
  MapReaders(
      out, count,
      [](Floats c, Floats x, Floats y)
          HWY_ATTR { return hn::IfThenElse(hn::Eq(c, hn::Zero(kFloats)), y, x); },
      Reader(condition), Reader(a), Reader(b));
}

void Fill(float value, float* out, int64_t count) {
  MapReaders(out, count, [&]() HWY_ATTR { return hn::Set(kFloats, value); });
}

void FromBool(const uint8_t* in, float* out, int64_t count) {
  const hn::Rebind<uint8_t, FloatTag> bytes;
  const hn::RebindToSigned<FloatTag> di;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto truth = hn::Min(hn::LoadU(bytes, in + i), hn::Set(bytes, 1));
    hn::StoreU(hn::ConvertTo(kFloats, hn::PromoteTo(di, truth)), kFloats, out + i);
  }
  for (; i < count; ++i) out[i] = in[i] != 0;
}

void ToBool(const float* in, uint8_t* out, int64_t count) {
  const hn::Rebind<uint8_t, FloatTag> bytes;
  const hn::RebindToSigned<FloatTag> di;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(di, Truth(IsTrue(hn::LoadU(kFloats, in + i))))), bytes,
               out + i);
  }
  for (; i < count; ++i) out[i] = in[i] != 0;
}

// Without F16C, Highway's conversions of float16 know neither infinity nor NaN.
constexpr bool kConvertsFloat16 = HWY_TARGET != HWY_SSE2;

void FromHalf(ElementType type, const uint16_t* in, float* out, int64_t count) {
  const hn::Rebind<uint16_t, FloatTag> bits;
  const auto widen = [&](auto halves) HWY_ATTR {
    ForEachVector(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
      const auto stored = lanes == kLanes ? hn::LoadU(bits, in + i) : hn::LoadN(bits, in + i, lanes);
      StoreUpTo(hn::PromoteTo(kFloats, hn::BitCast(halves, stored)), out + i, lanes);
    });
  };
  if (type == ElementType::kBfloat16) return widen(hn::Rebind<hwy::bfloat16_t, FloatTag>());
  if (kConvertsFloat16) return widen(hn::Rebind<hwy::float16_t, FloatTag>());
  std::transform(in, in + count, out, Float16ToFloat);
}

void ToHalf(ElementType type, const float* in, uint16_t* out, int64_t count) {
  const hn::Rebind<uint16_t, FloatTag> bits;
  const auto narrow = [&](auto halves) HWY_ATTR {
    ForEachVector(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
      const auto rounded = hn::BitCast(bits, hn::DemoteTo(halves, LoadUpTo(in + i, lanes)));
      lanes == kLanes ? hn::StoreU(rounded, bits, out + i) : hn::StoreN(rounded, bits, out + i, lanes);
    });
  };
  if (type == ElementType::kBfloat16) return narrow(hn::Rebind<hwy::bfloat16_t, FloatTag>());
  if (kConvertsFloat16) return narrow(hn::Rebind<hwy::float16_t, FloatTag>());
  std::transform(in, in + count, out, ToFloat16);
}

}  // namespace

constexpr ElementwiseKernels kElementwiseKernels = {Activate, Unary,  Binary,   Select, Fill,
                                                    FromBool, ToBool, FromHalf, ToHalf};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const ElementwiseKernels& ElementwiseKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kElementwiseKernels);
}

}  // namespace graphweld::kernels
#endif
