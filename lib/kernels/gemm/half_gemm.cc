// Products with float16 or bfloat16 weights, which stay half in memory and become floats in registers. The
// results are the very bits that the plain kernel gives for the widened weights.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>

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

// Writes half_of(element) for each element of B. Returns whether `is_exact` holds for them all.
template <class Stored, class HalfOf, class IsExact>
HWY_INLINE bool PackPanels(const WeightMatrix& b, void* packed, HalfOf half_of, IsExact is_exact) {
  // A factor cannot go into half weights without rounding them.
  bool exact = b.scale == 1;
  auto* to = static_cast<uint16_t*>(packed);
  const int64_t stride = b.column_stride;
  for (int64_t first = 0; exact && first < b.columns; first += kPanelWidth) {
    const int64_t columns = std::min(kPanelWidth, b.columns - first);
    for (int64_t k = 0; k < b.depth; ++k, to += kPanelWidth) {
      const Stored* from = b.Column<Stored>(first) + k * b.depth_stride;
      for (int64_t j = 0; j < columns; ++j) {
        to[j] = half_of(from[j * stride]);
        exact &= is_exact(from[j * stride], to[j]);
      }
      std::fill(to + columns, to + kPanelWidth, 0);
    }
  }
  return exact;
}

bool PackHalves(const WeightMatrix& b, void* packed) {
  return PackPanels<uint16_t>(b, packed, std::identity(), [](uint16_t, uint16_t) { return true; });
}

bool PackAsBfloat16(const WeightMatrix& b, void* packed) {
  return PackPanels<float>(
      b, packed, [](float weight) -> uint16_t { return std::bit_cast<uint32_t>(weight) >> 16; },
      [](float weight, uint16_t half) { return std::bit_cast<uint32_t>(weight) == uint32_t{half} << 16; });
}

bool PackAsFloat16(const WeightMatrix& b, void* packed) {
  return PackPanels<float>(
      b, packed, [](float weight) { return hwy::BitCastScalar<uint16_t>(hwy::F16FromF32(weight)); },
      [](float weight, uint16_t half) {
        return std::abs(weight) < 0x1p16f &&
               hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(half)) == weight;
      });
}

// Many float32 files hold weights that were trained in half precision. A product of one tile of rows waits
// for its weights, and takes half the time if they are half again.
template <class Weight, ElementType kHalf>
constexpr ProductKernel KernelOnNarrowedFloats(std::string_view name, decltype(ProductKernel::pack) pack) {
  ProductKernel kernel = KernelOnTiles<Weight>(name, ElementType::kFloat32, pack);
  kernel.fit = [](const ProductShape& shape) {
    return shape.half_of_weights == kHalf && shape.rows <= kTileRows ? Fit::kPreferred : Fit::kUnfit;
  };
  return kernel;
}

}  // namespace

constexpr ProductKernel kHalfKernels[] = {
    KernelOnTiles<hwy::float16_t>("float16", ElementType::kFloat16, PackHalves),
    KernelOnTiles<hwy::bfloat16_t>("bfloat16", ElementType::kBfloat16, PackHalves),
    KernelOnNarrowedFloats<hwy::float16_t, ElementType::kFloat16>("as_float16", PackAsFloat16),
    KernelOnNarrowedFloats<hwy::bfloat16_t, ElementType::kBfloat16>("as_bfloat16", PackAsBfloat16)};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

std::span<const ProductKernel> HalfKernelsFor(Target target) { GRAPHWELD_RETURN_TABLE(target, kHalfKernels); }

}  // namespace graphweld::kernels
#endif
