#include "kernels/rows/recurrent.h"

#include "kernels/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows/recurrent.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/lanes-inl.h"
#include "kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

void Lstm(const float* gates, int64_t size, float* cell, float* hidden) {
  // In two loops, each of which has a chain short enough for its iterations to overlap.
  WriteElements(kFloats, cell, size, [&](auto load) HWY_ATTR {
    const Floats added =
        hn::Div(Tanh(kFloats, load(gates + 3 * size)), SigmoidDenominator(kFloats, load(gates)));
    return hn::MulAdd(Sigmoid(kFloats, load(gates + 2 * size)), load(cell), added);
  });
  WriteElements(kFloats, hidden, size, [&](auto load) HWY_ATTR {
    return hn::Div(Tanh(kFloats, load(cell)), SigmoidDenominator(kFloats, load(gates + size)));
  });
}

void GruReset(const float* reset, const float* in, const float* addend, int64_t size, float* out) {
  WriteElements(kFloats, out, size, [&](auto load) HWY_ATTR {
    return hn::MulAdd(Sigmoid(kFloats, load(reset)), load(in), addend ? load(addend) : hn::Zero(kFloats));
  });
}

void GruUpdate(const float* update, const float* candidate, int64_t size, float* hidden) {
  WriteElements(kFloats, hidden, size, [&](auto load) HWY_ATTR {
    const Floats z = Sigmoid(kFloats, load(update));
    return hn::MulAdd(z, load(hidden),
                      hn::Mul(hn::Sub(hn::Set(kFloats, 1.0f), z), Tanh(kFloats, load(candidate))));
  });
}

}  // namespace

constexpr RecurrentKernels kRecurrentKernels = {Lstm, GruReset, GruUpdate};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const RecurrentKernels& RecurrentKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kRecurrentKernels);
}

}  // namespace graphweld::kernels
#endif
