#include "kernels/normalization.h"

#include <cmath>
#include <limits>

#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/normalization.cc"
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
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The sum of term(in[i]). Runs of up to 64 terms a lane are summed in float, and the runs in double.
template <class Term>
HWY_INLINE double SumOf(const float* in, int64_t count, Term term) {
  constexpr int64_t kRun = 256 * kLanes;
  double total = 0;
  for (int64_t i = 0; i < count;) {
    const int64_t end = HWY_MIN(i + kRun, count);
    V a = hn::Zero(d), b = a, c = a, e = a;
    for (; i + 4 * kLanes <= end; i += 4 * kLanes) {
      a = hn::Add(a, term(hn::LoadU(d, in + i)));
      b = hn::Add(b, term(hn::LoadU(d, in + i + kLanes)));
      c = hn::Add(c, term(hn::LoadU(d, in + i + 2 * kLanes)));
      e = hn::Add(e, term(hn::LoadU(d, in + i + 3 * kLanes)));
    }
    for (; i < end; i += kLanes) {
      a = hn::Add(a, hn::IfThenElseZero(hn::FirstN(d, end - i), term(hn::LoadN(d, in + i, end - i))));
    }
    total += hn::ReduceSum(d, hn::Add(hn::Add(a, b), hn::Add(c, e)));
  }
  return total;
}

HWY_INLINE float Total(const float* in, int64_t count) {
  return SumOf(in, count, [](V x) HWY_ATTR { return x; });
}

HWY_INLINE float Mean(const float* in, int64_t count) { return Total(in, count) / count; }

HWY_INLINE float VarianceAbout(float mean, const float* in, int64_t count) {
  const V center = hn::Set(d, mean);
  const auto square = [&](V x) HWY_ATTR { return hn::Mul(hn::Sub(x, center), hn::Sub(x, center)); };
  return SumOf(in, count, square) / count;
}

// A NaN may be missed here: it reaches the whole row through the sum.
HWY_INLINE float Largest(const float* in, int64_t count) {
  const V lowest = hn::Set(d, -kInfinity);
  V a = lowest, b = lowest;
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    a = hn::Max(a, hn::LoadU(d, in + i));
    b = hn::Max(b, hn::LoadU(d, in + i + kLanes));
  }
  for (; i < count; i += kLanes) a = hn::Max(a, hn::LoadNOr(lowest, d, in + i, count - i));
  return hn::ReduceMax(d, hn::Max(a, b));
}

void SoftmaxRows(const float* in, float* out, int64_t rows, int64_t length, bool logarithm) {
  for (int64_t row = 0; row < rows; ++row, in += length, out += length) {
    const V largest = hn::Set(d, Largest(in, length));
    const auto weight = [&](V x) HWY_ATTR { return ExpBounded(d, hn::Sub(x, largest)); };
    if (logarithm) {
      const V log_sum = hn::Set(d, std::log(SumOf(in, length, weight)));
      MapElements(d, in, out, length, [&](V x) HWY_ATTR { return hn::Sub(hn::Sub(x, largest), log_sum); });
    } else {
      MapElements(d, in, out, length, weight);
      const V share = hn::Set(d, 1 / Total(out, length));
      MapElements(d, out, out, length, [&](V x) HWY_ATTR { return hn::Mul(x, share); });
    }
  }
}

void SoftmaxColumns(const float* in, float* out, int64_t length, int64_t stride, int64_t columns,
                    bool logarithm) {
  for (int64_t first = 0; first < columns; first += kLanes) {
    const int64_t width = HWY_MIN(columns - first, kLanes);
    const auto load = [&](const float* from, int64_t i)
                          HWY_ATTR { return hn::LoadN(d, from + i * stride + first, width); };
    V largest = hn::Set(d, -kInfinity);
    for (int64_t i = 0; i < length; ++i) largest = hn::Max(largest, load(in, i));
    V sum = hn::Zero(d);
    for (int64_t i = 0; i < length; ++i) {
      const V shifted = hn::Sub(load(in, i), largest), weight = ExpBounded(d, shifted);
      sum = hn::Add(sum, weight);
      hn::StoreN(logarithm ? shifted : weight, d, out + i * stride + first, width);
    }
    const V factor = logarithm ? hn::Set(d, 1.0f) : hn::Div(hn::Set(d, 1.0f), sum);
    const V offset = logarithm ? Log(d, sum) : hn::Zero(d);
    for (int64_t i = 0; i < length; ++i) {
      hn::StoreN(hn::MulSub(load(out, i), factor, offset), d, out + i * stride + first, width);
    }
  }
}

void NormalizeRows(const RowNorm& norm, int64_t row_begin, int64_t row_end) {
  // Each pass over a short row ends in a long chain of latencies. Those of a few rows overlap.
  constexpr int64_t kTogether = 4;
  const int64_t columns = norm.columns;
  const float *const scale = norm.scale, *const bias = norm.bias;
  for (int64_t first = row_begin; first < row_end; first += kTogether) {
    const int64_t rows = HWY_MIN(row_end - first, kTogether);
    const float* x = norm.in + first * columns;
    float* const out = norm.out + first * columns;
    if (norm.addend) {
      float* const sum = norm.sum ? norm.sum + first * columns : out;
      const float* const addend = norm.addend + first * columns;
      WriteElements(d, sum, rows * columns,
                    [&](auto load) HWY_ATTR { return hn::Add(load(x), load(addend)); });
      x = sum;
    }
    float means[kTogether] = {}, factors[kTogether];
    for (int64_t r = 0; norm.centered && r < rows; ++r) means[r] = Mean(x + r * columns, columns);
    for (int64_t r = 0; r < rows; ++r) {
      factors[r] = 1 / std::sqrt(VarianceAbout(means[r], x + r * columns, columns) + norm.epsilon);
    }
    for (int64_t r = 0; r < rows; ++r, x += columns) {
      const V mean = hn::Set(d, means[r]), factor = hn::Set(d, factors[r]);
      WriteElements(d, out + r * columns, columns, [&](auto load) HWY_ATTR {
        const V standard = hn::Mul(hn::Sub(load(x), mean), factor);
        return hn::MulAdd(standard, scale ? load(scale) : hn::Set(d, 1.0f), bias ? load(bias) : hn::Zero(d));
      });
    }
  }
}

Moments MomentsOf(const float* in, int64_t count) {
  const float mean = Mean(in, count);
  return {mean, VarianceAbout(mean, in, count)};
}

void Standardize(const float* in, float* out, int64_t count, float mean, float scale, float shift) {
  MapElements(d, in, out, count, [&](V x) HWY_ATTR {
    return hn::MulAdd(hn::Sub(x, hn::Set(d, mean)), hn::Set(d, scale), hn::Set(d, shift));
  });
}

}  // namespace

constexpr NormalizationKernels kNormalizationKernels = {SoftmaxRows, SoftmaxColumns, NormalizeRows, MomentsOf,
                                                        Standardize};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const NormalizationKernels& NormalizationKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kNormalizationKernels);
}

}  // namespace graphweld::kernels
#endif
