#include "kernels/rows/reduce.h"

#include <cmath>
#include <limits>

#include "kernels/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows/reduce.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/lanes-inl.h"
#include "kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

// The most terms that one accumulator takes before the range is halved.
constexpr int64_t kRun = 128;

// A reduction is Combine over Term(x), starting from kIdentity.
struct Sum {
  static constexpr float kIdentity = 0;
  static HWY_INLINE Floats Term(Floats x) { return x; }
  static HWY_INLINE Floats Combine(Floats a, Floats b) { return hn::Add(a, b); }
};
struct SumOfSquares : Sum {
  static HWY_INLINE Floats Term(Floats x) { return hn::Mul(x, x); }
};
struct SumOfMagnitudes : Sum {
  static HWY_INLINE Floats Term(Floats x) { return hn::Abs(x); }
};
struct Product : Sum {
  static constexpr float kIdentity = 1;
  static HWY_INLINE Floats Combine(Floats a, Floats b) { return hn::Mul(a, b); }
};
struct Maximum : Sum {
  static constexpr float kIdentity = -std::numeric_limits<float>::infinity();
  static HWY_INLINE Floats Combine(Floats a, Floats b) { return Larger(a, b); }
};
struct Minimum : Sum {
  static constexpr float kIdentity = std::numeric_limits<float>::infinity();
  static HWY_INLINE Floats Combine(Floats a, Floats b) { return Smaller(a, b); }
};

template <class Use>
HWY_INLINE void WithReduction(ReduceOp op, Use use) {
  switch (op) {
    case ReduceOp::kSum:
    case ReduceOp::kMean:
      return use(Sum());
    case ReduceOp::kMax:
      return use(Maximum());
    case ReduceOp::kMin:
      return use(Minimum());
    case ReduceOp::kProd:
      return use(Product());
    case ReduceOp::kSumSquare:
    case ReduceOp::kL2:
      return use(SumOfSquares());
    case ReduceOp::kL1:
      return use(SumOfMagnitudes());
  }
}

void Finish(ReduceOp op, int64_t length, float* out, int64_t count) {
  if (op == ReduceOp::kMean) {
    MapElements(kFloats, out, out, count,
                [&](Floats x) HWY_ATTR { return hn::Div(x, hn::Set(kFloats, length)); });
  } else if (op == ReduceOp::kL2) {
    MapElements(kFloats, out, out, count, [](Floats x) HWY_ATTR { return hn::Sqrt(x); });
  }
}

// Four accumulators hide the latency of Combine.
constexpr int kWidth = 4;

// Reduces `length` rows of `columns` <= kWidth * kLanes elements into the kWidth vectors at `totals`.
template <class R>
void ReduceStrip(const float* in, int64_t length, int64_t stride, int64_t columns, Floats* totals) {
  if (length > kRun) {
    Floats others[kWidth];
    ReduceStrip<R>(in, length / 2, stride, columns, totals);
    ReduceStrip<R>(in + length / 2 * stride, length - length / 2, stride, columns, others);
    for (int v = 0; v < kWidth; ++v) totals[v] = R::Combine(totals[v], others[v]);
    return;
  }
  const Floats identity = hn::Set(kFloats, R::kIdentity);
  if (columns == kWidth * kLanes) {
    Floats a = identity, b = identity, c = identity, e = identity;
    for (int64_t i = 0; i < length; ++i, in += stride) {
      a = R::Combine(a, R::Term(hn::LoadU(kFloats, in)));
      b = R::Combine(b, R::Term(hn::LoadU(kFloats, in + kLanes)));
      c = R::Combine(c, R::Term(hn::LoadU(kFloats, in + 2 * kLanes)));
      e = R::Combine(e, R::Term(hn::LoadU(kFloats, in + 3 * kLanes)));
    }
    totals[0] = a, totals[1] = b, totals[2] = c, totals[3] = e;
    return;
  }
  for (int v = 0; v < kWidth; ++v) {
    Floats total = identity;
    for (int64_t i = 0; v * kLanes < columns && i < length; ++i) {
      total = R::Combine(total, R::Term(LoadUpTo(in + i * stride + v * kLanes, columns - v * kLanes)));
    }
    totals[v] = total;
  }
}

template <class R>
HWY_INLINE float ReduceRow(const float* in, int64_t length) {
  constexpr int64_t kStrip = kWidth * kLanes;
  const Floats identity = hn::Set(kFloats, R::kIdentity);
  Floats total = identity;
  if (length >= kStrip) {
    Floats totals[kWidth];
    ReduceStrip<R>(in, length / kStrip, kStrip, kStrip, totals);
    total = R::Combine(R::Combine(totals[0], totals[1]), R::Combine(totals[2], totals[3]));
  }
  for (int64_t i = length - length % kStrip; i < length; i += kLanes) {
    total = R::Combine(total, R::Term(hn::LoadNOr(identity, kFloats, in + i, length - i)));
  }
  HWY_UNROLL(4)
  for (int64_t half = kLanes / 2; half > 0; half /= 2)
    total = R::Combine(total, hn::SlideDownLanes(kFloats, total, half));
  return hn::GetLane(total);
}

void ReduceInner(ReduceOp op, const float* in, int64_t rows, int64_t length, float* out) {
  WithReduction(op, [&]<class R>(R) HWY_ATTR {
    for (int64_t row = 0; row < rows; ++row) out[row] = ReduceRow<R>(in + row * length, length);
  });
  Finish(op, length, out, rows);
}

void ReduceOuter(ReduceOp op, const float* in, int64_t length, int64_t stride, int64_t columns, float* out) {
  for (int64_t first = 0; first < columns; first += kWidth * kLanes) {
    const int64_t width = HWY_MIN(columns - first, kWidth * kLanes);
    Floats totals[kWidth];
    WithReduction(op,
                  [&]<class R>(R) HWY_ATTR { ReduceStrip<R>(in + first, length, stride, width, totals); });
    for (int64_t i = 0; i < width; i += kLanes) StoreUpTo(totals[i / kLanes], out + first + i, width - i);
  }
  Finish(op, length, out, columns);
}

}  // namespace

constexpr ReduceKernels kReduceKernels = {ReduceInner, ReduceOuter};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const ReduceKernels& ReduceKernelsFor(Target target) { GRAPHWELD_RETURN_TABLE(target, kReduceKernels); }

}  // namespace graphweld::kernels
#endif
