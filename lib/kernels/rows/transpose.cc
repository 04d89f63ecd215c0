#include "kernels/rows/transpose.h"

#include "kernels/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows/transpose.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/lanes-inl.h"
#include "kernels/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {

namespace {

template <int kRows>
HWY_INLINE void PermuteRows(const float* in, int64_t in_stride, std::span<const LaneSource> sources,
                            float* out, int64_t out_stride) {
  const hn::RebindToSigned<FloatTag> integers;
  Floats results[kRows];
  HWY_UNROLL(4)
  for (Floats& result : results) result = hn::Zero(kFloats);
  for (const LaneSource& source : sources) {
    const auto lanes = hn::LoadU(integers, source.lanes);
    const auto kept = hn::RebindMask(kFloats, hn::IsNegative(lanes));
    const auto indices = hn::IndicesFromVec(kFloats, hn::And(lanes, hn::Set(integers, kLanes - 1)));
    const int64_t from = source.from, to = source.to;
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) {
      results[r] = hn::IfThenElse(
          kept, results[r], hn::TableLookupLanes(hn::LoadU(kFloats, in + r * in_stride + from), indices));
      if (to >= 0) hn::StoreU(results[r], kFloats, out + r * out_stride + to);
    }
  }
}

void Permute(const float* in, int64_t in_stride, int64_t rows, std::span<const LaneSource> sources,
             float* out, int64_t out_stride) {
  int64_t r = 0;
  for (; r + 4 <= rows; r += 4)
    PermuteRows<4>(in + r * in_stride, in_stride, sources, out + r * out_stride, out_stride);
  for (; r < rows; ++r)
    PermuteRows<1>(in + r * in_stride, in_stride, sources, out + r * out_stride, out_stride);
}

}  // namespace

constexpr TransposeKernels kTransposeKernels = {kLanes, TransposeMatrix, Permute};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const TransposeKernels& TransposeKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kTransposeKernels);
}

}  // namespace graphweld::kernels
#endif
