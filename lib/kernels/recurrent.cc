#include "kernels/recurrent.h"

#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/recurrent.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D d;

void Lstm(const float* gates, int64_t size, float* cell, float* hidden) {
  // In two loops, each of which has a chain short enough for its iterations to overlap.
  WriteElements(d, cell, size, [&](auto load) HWY_ATTR {
    const V added = hn::Div(Tanh(d, load(gates + 3 * size)), SigmoidDenominator(d, load(gates)));
    return hn::MulAdd(Sigmoid(d, load(gates + 2 * size)), load(cell), added);
  });
  WriteElements(d, hidden, size, [&](auto load) HWY_ATTR {
    return hn::Div(Tanh(d, load(cell)), SigmoidDenominator(d, load(gates + size)));
  });
}

void GruReset(const float* reset, const float* in, const float* addend, int64_t size, float* out) {
  WriteElements(d, out, size, [&](auto load) HWY_ATTR {
    return hn::MulAdd(Sigmoid(d, load(reset)), load(in), addend ? load(addend) : hn::Zero(d));
  });
}

void GruUpdate(const float* update, const float* candidate, int64_t size, float* hidden) {
  WriteElements(d, hidden, size, [&](auto load) HWY_ATTR {
    const V z = Sigmoid(d, load(update));
    return hn::MulAdd(z, load(hidden), hn::Mul(hn::Sub(hn::Set(d, 1.0f), z), Tanh(d, load(candidate))));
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
