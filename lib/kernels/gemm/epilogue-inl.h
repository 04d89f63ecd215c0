// The part of an epilogue that does not fit in registers. Compiled once per target.

#if defined(GRAPHWELD_KERNELS_EPILOGUE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHWELD_KERNELS_EPILOGUE_INL_H_
#undef GRAPHWELD_KERNELS_EPILOGUE_INL_H_
#else
#define GRAPHWELD_KERNELS_EPILOGUE_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <limits>

#include "kernels/gemm/gemm.h"
#include "kernels/simd/lanes-inl.h"
#include "kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {

// What a kernel applies in registers: the epilogue's activation if it is a clamp, else one without effect.
HWY_INLINE Activation ClampOf(const GemmEpilogue& epilogue) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  return epilogue.activation.kind == ActivationKind::kClamp ? epilogue.activation
                                                            : Activation::Clamp(-kInfinity, kInfinity);
}

HWY_INLINE bool ActivatesInCache(const GemmEpilogue& epilogue) {
  const ActivationKind kind = epilogue.activation.kind;
  return (kind != ActivationKind::kNone && kind != ActivationKind::kClamp) || epilogue.Rescales();
}

// Everything after bias, residual and clamp, on `block` of `c` while it is in L1.
HWY_NOINLINE inline void FinishBlock(const GemmEpilogue& epilogue, float* c, int64_t c_stride,
                                     const OutputBlock& block) {
  const int64_t rows = block.row_end - block.row_begin, columns = block.column_end - block.column_begin;
  c += block.row_begin * c_stride + block.column_begin;
  if (ActivatesInCache(epilogue)) {
    const int64_t runs = c_stride == columns ? 1 : rows,
                  length = c_stride == columns ? rows * columns : columns;
    if (epilogue.Rescales()) {
      const Floats scale = hn::Set(kFloats, epilogue.scale), shift = hn::Set(kFloats, epilogue.shift);
      WithActivation(kFloats, epilogue.activation, [&](auto activate) HWY_ATTR {
        for (int64_t run = 0; run < runs; ++run) {
          MapElements(kFloats, c + run * c_stride, c + run * c_stride, length,
                      [&](Floats x) HWY_ATTR { return hn::MulAdd(activate(x), scale, shift); });
        }
      });
    } else {
      ActivateRows(epilogue.activation, c, c_stride, c, c_stride, runs, length);
    }
  }
  const auto combine = [&](const float* operand, int64_t stride, auto function) HWY_ATTR {
    for (int64_t row = 0; row < rows && operand != nullptr; ++row) {
      const float* from = operand + (block.row_begin + row) * stride + block.column_begin;
      float* to = c + row * c_stride;
      WriteElements(kFloats, to, columns, [&](auto load) HWY_ATTR { return function(load(to), load(from)); });
    }
  };
  combine(epilogue.gate, epilogue.gate_stride, [](Floats x, Floats y) HWY_ATTR { return hn::Mul(x, y); });
  combine(epilogue.addend, epilogue.addend_stride, [](Floats x, Floats y) HWY_ATTR { return hn::Add(x, y); });
}

HWY_INLINE bool NeedsFinish(const GemmEpilogue& epilogue) {
  return ActivatesInCache(epilogue) || epilogue.gate != nullptr || epilogue.addend != nullptr;
}

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
