#include "kernels/sampling/sampling.h"

#include <limits>
#include <utility>

#include "kernels/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sampling/sampling.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

// Like std::max and std::min, these give `a` if either is NaN.
HWY_INLINE Floats FirstOrLarger(Floats a, Floats b) { return hn::IfThenElse(hn::Lt(a, b), b, a); }
HWY_INLINE Floats FirstOrSmaller(Floats a, Floats b) { return hn::IfThenElse(hn::Lt(b, a), b, a); }

template <class Combine>
HWY_INLINE void FoldPixels(const Footprint& pixels, int64_t channels, float initial, float* out,
                           Combine combine) {
  ForEachVector(channels, [&](int64_t at, int64_t lanes) HWY_ATTR {
    Floats total = hn::Set(kFloats, initial);
    for (const AxisTap& row : pixels.rows) {
      for (const AxisTap& column : pixels.columns) {
        total = combine(total, hn::Set(kFloats, row.weight * column.weight),
                        LoadUpTo(pixels.image + row.offset + column.offset + at, lanes));
      }
    }
    StoreUpTo(total, out + at, lanes);
  });
}

void SumPixels(const Footprint& pixels, int64_t channels, float* out) {
  FoldPixels(pixels, channels, 0, out,
             [](Floats sum, Floats weight, Floats pixel) HWY_ATTR { return hn::MulAdd(weight, pixel, sum); });
}

void MaxPixels(const Footprint& pixels, int64_t channels, float* out) {
  const bool is_empty = pixels.rows.empty() || pixels.columns.empty();
  FoldPixels(pixels, channels, is_empty ? 0 : -std::numeric_limits<float>::infinity(), out,
             [](Floats largest, Floats weight, Floats pixel)
                 HWY_ATTR { return FirstOrLarger(largest, hn::Mul(weight, pixel)); });
}

// Each operation rounds as the reference's does, so an overlap that equals the threshold is decided alike.
bool OverlapsAny(const BoxCorners& box, const BoxRows& others, float threshold) {
  const Floats zero = hn::Zero(kFloats), area = hn::Set(kFloats, box.Area());
  for (int64_t at = 0; at < others.count; at += kLanes) {
    const int64_t lanes = others.count - at;
    const auto row = [&](int index)
                         HWY_ATTR { return LoadUpTo(others.data + index * others.stride + at, lanes); };
    const auto extent = [&](int axis) HWY_ATTR {
      return FirstOrLarger(zero, hn::Sub(FirstOrSmaller(hn::Set(kFloats, box.high[axis]), row(2 + axis)),
                                         FirstOrLarger(hn::Set(kFloats, box.low[axis]), row(axis))));
    };
    const Floats common = hn::Mul(extent(0), extent(1));
    const Floats ratio = hn::Div(common, hn::Sub(hn::Add(area, row(4)), common));
    const auto above = hn::And(hn::Gt(common, zero), hn::Gt(ratio, hn::Set(kFloats, threshold)));
    if (!hn::AllFalse(kFloats, hn::And(above, hn::FirstN(kFloats, HWY_MIN(lanes, kLanes))))) return true;
  }
  return false;
}

using Doubles = hn::Vec<hn::ScalableTag<double>>;
constexpr hn::ScalableTag<double> kDoubles;
constexpr int64_t kDoubleLanes = hn::MaxLanes(kDoubles);

// One of Stockham's passes, which need no reordering. `from` has, for each of `done` bins, that bin of the
// transforms of radix * rest interleaved subsequences. `to` gets those of `rest` subsequences, `radix` times
// as long.
void CombineTransforms(int64_t done, int64_t radix, int64_t rest, const double* roots, const double* from,
                       double* to) {
  constexpr int64_t kPair = 2 * kDoubleLanes;
  const int64_t length = done * radix * rest;
  for (int64_t bin = 0; bin < done * radix; ++bin) {
    const double* terms = from + bin % done * radix * rest * kPair;
    for (int64_t part = 0; part < rest; ++part, terms += kPair, to += kPair) {
      Doubles real = hn::Load(kDoubles, terms), imaginary = hn::Load(kDoubles, terms + kDoubleLanes);
      for (int64_t term = 1, root = 0; term < radix; ++term) {
        root += bin * rest;
        if (root >= length) root -= length;
        const Doubles a = hn::Load(kDoubles, terms + term * rest * kPair);
        const Doubles b = hn::Load(kDoubles, terms + term * rest * kPair + kDoubleLanes);
        const Doubles c = hn::Set(kDoubles, roots[2 * root]), d = hn::Set(kDoubles, roots[2 * root + 1]);
        real = hn::Add(real, hn::NegMulAdd(b, d, hn::Mul(a, c)));
        imaginary = hn::Add(imaginary, hn::MulAdd(a, d, hn::Mul(b, c)));
      }
      hn::Store(real, kDoubles, to);
      hn::Store(imaginary, kDoubles, to + kDoubleLanes);
    }
  }
}

double* Fourier(int64_t length, const double* roots, double* signals, double* spare) {
  for (int64_t done = 1, rest = length; rest > 1;) {
    // A pass of radix 4 has one term more than two of radix 2, and half their loads and stores of results.
    int64_t radix = rest % 4 == 0 ? 4 : 2;
    while (rest % radix != 0) radix = radix * radix > rest ? rest : radix + 1;
    rest /= radix;
    CombineTransforms(done, radix, rest, roots, signals, spare);
    std::swap(signals, spare);
    done *= radix;
  }
  return signals;
}

}  // namespace

constexpr SamplingKernels kSamplingKernels = {SumPixels, MaxPixels, OverlapsAny, Fourier, kDoubleLanes};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const SamplingKernels& SamplingKernelsFor(Target target) { GRAPHWELD_RETURN_TABLE(target, kSamplingKernels); }

}  // namespace graphweld::kernels
#endif
