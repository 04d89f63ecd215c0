// Products with float16 or bfloat16 weights, which stay half in memory and become floats in registers. The
// results are the very bits that the plain kernel gives for the widened weights.
#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernels/gemm/product_kernel.h"
#include "kernels/simd/dispatch.h"
#include "support/integers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/half_gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/gemm/gemm_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

// A factor cannot go into half weights without rounding them.
bool PackHalves(const WeightMatrix& b, void* packed) {
  if (b.scale != 1) return false;
  auto* to = static_cast<uint16_t*>(packed);
  for (int64_t first = 0; first < b.columns; first += kPanelWidth) {
    const int64_t columns = std::min(kPanelWidth, b.columns - first);
    for (int64_t k = 0; k < b.depth; ++k, to += kPanelWidth) {
      const uint16_t* from = b.Column<uint16_t>(first) + k * b.depth_stride;
      for (int64_t j = 0; j < columns; ++j) to[j] = from[j * b.column_stride];
      std::fill(to + columns, to + kPanelWidth, 0);
    }
  }
  return true;
}

}  // namespace

constexpr ProductKernel kHalfKernels[] = {
    KernelOnTiles<hwy::float16_t>("float16", ElementType::kFloat16, PackHalves),
    KernelOnTiles<hwy::bfloat16_t>("bfloat16", ElementType::kBfloat16, PackHalves)};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

std::span<const ProductKernel> HalfKernelsFor(Target target) { GRAPHWELD_RETURN_TABLE(target, kHalfKernels); }

}  // namespace graphweld::kernels
#endif
