#include "kernels/elementwise.h"

#include <cmath>

#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D d;
constexpr int64_t kLanes = hn::MaxLanes(d);

HWY_INLINE V Truth(hn::Mask<D> mask) { return hn::IfThenElseZero(mask, hn::Set(d, 1.0f)); }
HWY_INLINE hn::Mask<D> IsTrue(V x) { return hn::Not(hn::Eq(x, hn::Zero(d))); }

// Reads a block, or a repeated scalar, with the same instructions: one loop serves every kind of operand.
class Reader {
 public:
  explicit Reader(BlockOperand operand) : next_(operand.data), step_(kLanes) {
    if (!operand.scalar) return;
    hn::Store(hn::Set(d, *operand.data), d, repeated_);
    next_ = repeated_;
    step_ = 0;
  }
  Reader(const Reader&) = delete;

  HWY_INLINE V Next() {
    next_ += step_;
    return hn::LoadU(d, next_ - step_);
  }
  HWY_INLINE V Last(int64_t count) const { return hn::LoadN(d, next_, count); }

 private:
  HWY_ALIGN float repeated_[kLanes];
  const float* next_;
  int64_t step_;
};

template <class Function, class... Readers>
HWY_INLINE void MapReaders(float* out, int64_t count, Function function, Readers&&... readers) {
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    hn::StoreU(function(readers.Next()...), d, out + i);
    hn::StoreU(function(readers.Next()...), d, out + i + kLanes);
  }
  for (; i < count; i += kLanes) {
    const int64_t part = HWY_MIN(count - i, kLanes);
    hn::StoreN(function((part == kLanes ? readers.Next() : readers.Last(part))...), d, out + i, part);
  }
}

// sin(x + quarter_turns * pi / 2). Three terms of pi / 2 reduce moderate arguments; the C library does the
// rest.
HWY_INLINE V ShiftedSine(V x, int quarter_turns) {
  const hn::RebindToSigned<D> di;
  const auto moderate = hn::Lt(hn::Abs(x), hn::Set(d, 8192.0f));
  const V n = hn::Round(hn::Mul(hn::IfThenElseZero(moderate, x), hn::Set(d, 0.636619772f)));
  V r = x;
  for (float term : {1.5703125f, 4.837512969970703125e-4f, 7.54978995489188e-8f}) {
    r = hn::NegMulAdd(n, hn::Set(d, term), r);
  }
  const V u = hn::Mul(r, r);
  const V sine = hn::Mul(r, Polynomial(d, u, 1.0f, -1.0f / 6, 1.0f / 120, -1.0f / 5040, 1.0f / 362880));
  const V cosine = Polynomial(d, u, 1.0f, -0.5f, 1.0f / 24, -1.0f / 720, 1.0f / 40320);
  const auto quadrant = hn::Add(hn::ConvertTo(di, n), hn::Set(di, quarter_turns));
  const V magnitude = hn::IfThenElse(hn::RebindMask(d, hn::TestBit(quadrant, hn::Set(di, 1))), cosine, sine);
  const V result = hn::Xor(magnitude, hn::And(hn::BitCast(d, hn::ShiftLeft<30>(quadrant)), hn::SignBit(d)));
  if (hn::AllTrue(d, moderate)) return result;
  HWY_ALIGN float lanes[kLanes];
  hn::Store(x, d, lanes);
  for (float& lane : lanes) lane = quarter_turns == 0 ? std::sin(lane) : std::cos(lane);
  return hn::IfThenElse(moderate, result, hn::Load(d, lanes));
}

// max(x, 0) + log(1 + e) for e = exp(-|x|). The second term puts back what rounding 1 + e lost.
HWY_INLINE V Softplus(V x) {
  const V one = hn::Set(d, 1.0f), e = Exp(d, hn::Neg(hn::Abs(x))), sum = hn::Add(one, e);
  const V logarithm = hn::Add(Log(d, sum), hn::Div(hn::Sub(e, hn::Sub(sum, one)), sum));
  return hn::Add(AtLeast(x, hn::Zero(d)), logarithm);
}

// exp(x) - 1 = 2 t / (1 - t) for t = tanh(x / 2), which does not cancel for small negative x.
HWY_INLINE V Elu(V x, V alpha) {
  const V t = Tanh(d, hn::Mul(x, hn::Set(d, 0.5f)));
  const V negative = hn::Mul(alpha, hn::Div(hn::Add(t, t), hn::Sub(hn::Set(d, 1.0f), t)));
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), negative, x);
}

HWY_INLINE V Sign(V x) {
  const V sign = hn::Sub(Truth(hn::Gt(x, hn::Zero(d))), Truth(hn::Lt(x, hn::Zero(d))));
  return hn::IfThenElse(hn::IsNaN(x), x, sign);
}

void Activate(const Activation& activation, const float* in, float* out, int64_t count) {
  ActivateRows(activation, in, 0, out, 0, 1, count);
}

void Unary(UnaryOp op, const float* in, float* out, int64_t count) {
  const auto map = [&](auto function) HWY_ATTR { MapElements(d, in, out, count, function); };
  const V one = hn::Set(d, 1.0f);
  // clang-format off
  switch (op) {
    case UnaryOp::kAbs: return map([](V x) HWY_ATTR { return hn::Abs(x); });
    case UnaryOp::kNeg: return map([](V x) HWY_ATTR { return hn::Neg(x); });
    case UnaryOp::kSqrt: return map([](V x) HWY_ATTR { return hn::Sqrt(x); });
    case UnaryOp::kReciprocal: return map([&](V x) HWY_ATTR { return hn::Div(one, x); });
    case UnaryOp::kExp: return map([](V x) HWY_ATTR { return Exp(d, x); });
    case UnaryOp::kLog: return map([](V x) HWY_ATTR { return Log(d, x); });
    case UnaryOp::kErf: return map([](V x) HWY_ATTR { return Erf(d, x); });
    case UnaryOp::kSin: return map([](V x) HWY_ATTR { return ShiftedSine(x, 0); });
    case UnaryOp::kCos: return map([](V x) HWY_ATTR { return ShiftedSine(x, 1); });
    case UnaryOp::kFloor: return map([](V x) HWY_ATTR { return hn::Floor(x); });
    case UnaryOp::kCeil: return map([](V x) HWY_ATTR { return hn::Ceil(x); });
    case UnaryOp::kRound: return map([](V x) HWY_ATTR { return hn::Round(x); });
    case UnaryOp::kSign: return map([](V x) HWY_ATTR { return Sign(x); });
    case UnaryOp::kSoftplus: return map([](V x) HWY_ATTR { return Softplus(x); });
    case UnaryOp::kSoftsign: return map([&](V x) HWY_ATTR { return hn::Div(x, hn::Add(one, hn::Abs(x))); });
    case UnaryOp::kMish: return map([](V x) HWY_ATTR { return hn::Mul(x, Tanh(d, Softplus(x))); });
    case UnaryOp::kNot: return map([](V x) HWY_ATTR { return Truth(hn::Eq(x, hn::Zero(d))); });
    case UnaryOp::kIsNaN: return map([](V x) HWY_ATTR { return Truth(hn::IsNaN(x)); });
  }
  // clang-format on
}

void Power(BlockOperand base, BlockOperand exponent, float* out, int64_t count) {
  const auto map = [&](auto function) HWY_ATTR { MapReaders(out, count, function, Reader(base)); };
  const auto is = [&](float value) { return exponent.scalar && *exponent.data == value; };
  if (is(2)) return map([](V x) HWY_ATTR { return hn::Mul(x, x); });
  if (is(3)) return map([](V x) HWY_ATTR { return hn::Mul(hn::Mul(x, x), x); });
  if (is(0.5f)) {
    // pow(-infinity, 0.5) is +infinity.
    return map([](V x) HWY_ATTR { return hn::IfThenElse(hn::IsInf(x), hn::Abs(x), hn::Sqrt(x)); });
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
    case BinaryOp::kAdd: return map([](V a, V b) HWY_ATTR { return hn::Add(a, b); });
    case BinaryOp::kSub: return map([](V a, V b) HWY_ATTR { return hn::Sub(a, b); });
    case BinaryOp::kMul: return map([](V a, V b) HWY_ATTR { return hn::Mul(a, b); });
    case BinaryOp::kDiv: return map([](V a, V b) HWY_ATTR { return hn::Div(a, b); });
    case BinaryOp::kMin: return map([](V a, V b) HWY_ATTR { return Smaller(a, b); });
    case BinaryOp::kMax: return map([](V a, V b) HWY_ATTR { return Larger(a, b); });
    case BinaryOp::kPow: return Power(left, right, out, count);
    case BinaryOp::kPRelu:
      return map([](V a, V b) HWY_ATTR { return hn::IfThenElse(hn::Lt(a, hn::Zero(d)), hn::Mul(a, b), a); });
    case BinaryOp::kElu: return map([](V a, V b) HWY_ATTR { return Elu(a, b); });
    case BinaryOp::kLess: return map([](V a, V b) HWY_ATTR { return Truth(hn::Lt(a, b)); });
    case BinaryOp::kLessOrEqual: return map([](V a, V b) HWY_ATTR { return Truth(hn::Le(a, b)); });
    case BinaryOp::kGreater: return Binary(BinaryOp::kLess, right, left, out, count);
    case BinaryOp::kGreaterOrEqual: return Binary(BinaryOp::kLessOrEqual, right, left, out, count);
    case BinaryOp::kEqual: return map([](V a, V b) HWY_ATTR { return Truth(hn::Eq(a, b)); });
    case BinaryOp::kAnd: return map([](V a, V b) HWY_ATTR { return Truth(hn::And(IsTrue(a), IsTrue(b))); });
    case BinaryOp::kOr: return map([](V a, V b) HWY_ATTR { return Truth(hn::Or(IsTrue(a), IsTrue(b))); });
    case BinaryOp::kXor: return map([](V a, V b) HWY_ATTR { return Truth(hn::Xor(IsTrue(a), IsTrue(b))); });
  }
  // clang-format on
}

void Select(BlockOperand condition, BlockOperand a, BlockOperand b, float* out, int64_t count) {
  MapReaders(
      out, count, [](V c, V x, V y) HWY_ATTR { return hn::IfThenElse(hn::Eq(c, hn::Zero(d)), y, x); },
      Reader(condition), Reader(a), Reader(b));
}

void Fill(float value, float* out, int64_t count) {
  MapReaders(out, count, [&]() HWY_ATTR { return hn::Set(d, value); });
}

void FromBool(const uint8_t* in, float* out, int64_t count) {
  const hn::Rebind<uint8_t, D> bytes;
  const hn::RebindToSigned<D> di;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto truth = hn::Min(hn::LoadU(bytes, in + i), hn::Set(bytes, 1));
    hn::StoreU(hn::ConvertTo(d, hn::PromoteTo(di, truth)), d, out + i);
  }
  for (; i < count; ++i) out[i] = in[i] != 0;
}

void ToBool(const float* in, uint8_t* out, int64_t count) {
  const hn::Rebind<uint8_t, D> bytes;
  const hn::RebindToSigned<D> di;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(di, Truth(IsTrue(hn::LoadU(d, in + i))))), bytes, out + i);
  }
  for (; i < count; ++i) out[i] = in[i] != 0;
}

}  // namespace

constexpr ElementwiseKernels kElementwiseKernels = {Activate, Unary, Binary, Select, Fill, FromBool, ToBool};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const ElementwiseKernels& ElementwiseKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kElementwiseKernels);
}

}  // namespace graphweld::kernels
#endif
