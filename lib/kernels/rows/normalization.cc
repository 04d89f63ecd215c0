#include "kernels/rows/normalization.h"

#include <cmath>
#include <limits>

#include "kernels/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows/normalization.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/lanes-inl.h"
#include "kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The sum of term(in[i]). Runs of up to 64 terms a lane are summed in float, and the runs in double.
template <class Term>
HWY_INLINE double SumOf(const float* in, int64_t count, Term term) {
  constexpr int64_t kRun = 256 * kLanes;
  double total = 0;
  for (int64_t i = 0; i < count;) {
    const int64_t end = HWY_MIN(i + kRun, count);
    Floats a = hn::Zero(kFloats), b = a, c = a, e = a;
    for (; i + 4 * kLanes <= end; i += 4 * kLanes) {
      a = hn::Add(a, term(hn::LoadU(kFloats, in + i)));
      b = hn::Add(b, term(hn::LoadU(kFloats, in + i + kLanes)));
      c = hn::Add(c, term(hn::LoadU(kFloats, in + i + 2 * kLanes)));
      e = hn::Add(e, term(hn::LoadU(kFloats, in + i + 3 * kLanes)));
    }
    for (; i < end; i += kLanes) {
      a = hn::Add(a, hn::IfThenElseZero(hn::FirstN(kFloats, end - i), term(LoadUpTo(in + i, end - i))));
    }
    total += hn::ReduceSum(kFloats, hn::Add(hn::Add(a, b), hn::Add(c, e)));
  }
  return total;
}

HWY_INLINE float Total(const float* in, int64_t count) {
  return SumOf(in, count, [](Floats x) HWY_ATTR { return x; });
}

HWY_INLINE float Mean(const float* in, int64_t count) { return Total(in, count) / count; }

HWY_INLINE float VarianceAbout(float mean, const float* in, int64_t count) {
  const Floats center = hn::Set(kFloats, mean);
  const auto square = [&](Floats x) HWY_ATTR { return hn::Mul(hn::Sub(x, center), hn::Sub(x, center)); };
  return SumOf(in, count, square) / count;
}

// A NaN may be missed here: it reaches the whole row through the sum.
HWY_INLINE float Largest(const float* in, int64_t count) {
  const Floats lowest = hn::Set(kFloats, -kInfinity);
  Floats a = lowest, b = lowest;
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    a = hn::Max(a, hn::LoadU(kFloats, in + i));
    b = hn::Max(b, hn::LoadU(kFloats, in + i + kLanes));
  }
  for (; i < count; i += kLanes) a = hn::Max(a, hn::LoadNOr(lowest, kFloats, in + i, count - i));
  return hn::ReduceMax(kFloats, hn::Max(a, b));
}

void SoftmaxRows(const float* in, float* out, int64_t rows, int64_t length, bool logarithm) {
  for (int64_t row = 0; row < rows; ++row, in += length, out += length) {
    const Floats largest = hn::Set(kFloats, Largest(in, length));
    const auto weight = [&](Floats x) HWY_ATTR { return ExpBounded(kFloats, hn::Sub(x, largest)); };
    if (logarithm) {
      const Floats log_sum = hn::Set(kFloats, std::log(SumOf(in, length, weight)));
      MapElements(kFloats, in, out, length,
                  [&](Floats x) HWY_ATTR { return hn::Sub(hn::Sub(x, largest), log_sum); });
    } else {
      MapElements(kFloats, in, out, length, weight);
      const Floats share = hn::Set(kFloats, 1 / Total(out, length));
      MapElements(kFloats, out, out, length, [&](Floats x) HWY_ATTR { return hn::Mul(x, share); });
    }
  }
}

void SoftmaxColumns(const float* in, float* out, int64_t length, int64_t stride, int64_t columns,
                    bool logarithm) {
  for (int64_t first = 0; first < columns; first += kLanes) {
    const int64_t width = HWY_MIN(columns - first, kLanes);
    const auto load = [&](const float* from, int64_t i)
                          HWY_ATTR { return LoadUpTo(from + i * stride + first, width); };
    Floats largest = hn::Set(kFloats, -kInfinity);
    for (int64_t i = 0; i < length; ++i) largest = hn::Max(largest, load(in, i));
    Floats sum = hn::Zero(kFloats);
    for (int64_t i = 0; i < length; ++i) {
      const Floats shifted = hn::Sub(load(in, i), largest), weight = ExpBounded(kFloats, shifted);
      sum = hn::Add(sum, weight);
      StoreUpTo(logarithm ? shifted : weight, out + i * stride + first, width);
    }
    const Floats factor = logarithm ? hn::Set(kFloats, 1.0f) : hn::Div(hn::Set(kFloats, 1.0f), sum);
    const Floats offset = logarithm ? Log(kFloats, sum) : hn::Zero(kFloats);
    for (int64_t i = 0; i < length; ++i) {
      StoreUpTo(hn::MulSub(load(out, i), factor, offset), out + i * stride + first, width);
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
      WriteElements(kFloats, sum, rows * columns,
                    [&](auto load) HWY_ATTR { return hn::Add(load(x), load(addend)); });
      x = sum;
    }
    float means[kTogether] = {}, factors[kTogether];
    for (int64_t r = 0; norm.centered && r < rows; ++r) means[r] = Mean(x + r * columns, columns);
    for (int64_t r = 0; r < rows; ++r) {
      factors[r] = 1 / std::sqrt(VarianceAbout(means[r], x + r * columns, columns) + norm.epsilon);
    }
    for (int64_t r = 0; r < rows; ++r, x += columns) {
      const Floats mean = hn::Set(kFloats, means[r]), factor = hn::Set(kFloats, factors[r]);
      WriteElements(kFloats, out + r * columns, columns, [&](auto load) HWY_ATTR {
        const Floats standard = hn::Mul(hn::Sub(load(x), mean), factor);
        return hn::MulAdd(standard, scale ? load(scale) : hn::Set(kFloats, 1.0f),
                          bias ? load(bias) : hn::Zero(kFloats));
      });
    }
  }
}

Moments MomentsOf(const float* in, int64_t count) {
  const float mean = Mean(in, count);
  return {mean, VarianceAbout(mean, in, count)};
}

void Standardize(const float* in, float* out, int64_t count, float mean, float scale, float shift) {
  MapElements(kFloats, in, out, count, [&](Floats x) HWY_ATTR {
    return hn::MulAdd(hn::Sub(x, hn::Set(kFloats, mean)), hn::Set(kFloats, scale), hn::Set(kFloats, shift));
  });
}

// The mean of term(in[row * stride]), in four sums to hide the latency of adding.
template <class Term>
HWY_INLINE Floats ColumnMean(const float* in, int64_t rows, int64_t stride, int64_t lanes, Term term) {
  Floats a = hn::Zero(kFloats), b = a, c = a, e = a;
  const auto at = [&](int64_t row) HWY_ATTR { return term(LoadUpTo(in + row * stride, lanes)); };
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4) {
    a = hn::Add(a, at(row)), b = hn::Add(b, at(row + 1));
    c = hn::Add(c, at(row + 2)), e = hn::Add(e, at(row + 3));
  }
  for (; row < rows; ++row) a = hn::Add(a, at(row));
  return hn::Div(hn::Add(hn::Add(a, b), hn::Add(c, e)), hn::Set(kFloats, rows));
}

void ColumnMoments(const float* in, int64_t rows, int64_t columns, float* means, float* variances) {
  ForEachVector(columns, [&](int64_t j, int64_t lanes) HWY_ATTR {
    const Floats mean = ColumnMean(in + j, rows, columns, lanes, [](Floats x) HWY_ATTR { return x; });
    const auto square = [&](Floats x) HWY_ATTR { return hn::Mul(hn::Sub(x, mean), hn::Sub(x, mean)); };
    StoreUpTo(mean, means + j, lanes);
    StoreUpTo(ColumnMean(in + j, rows, columns, lanes, square), variances + j, lanes);
  });
}

void StandardizeColumns(const float* in, float* out, int64_t rows, int64_t columns, const float* means,
                        const float* scales, const float* shifts) {
  for (int64_t row = 0; row < rows; ++row, in += columns, out += columns) {
    WriteElements(kFloats, out, columns, [&](auto load) HWY_ATTR {
      return hn::MulAdd(hn::Sub(load(in), load(means)), load(scales), load(shifts));
    });
  }
}

}  // namespace

constexpr NormalizationKernels kNormalizationKernels = {
    SoftmaxRows, SoftmaxColumns, NormalizeRows, MomentsOf, Standardize, ColumnMoments, StandardizeColumns};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const NormalizationKernels& NormalizationKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kNormalizationKernels);
}

}  // namespace graphweld::kernels
#endif
