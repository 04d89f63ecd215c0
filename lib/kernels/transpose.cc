#include "kernels/transpose.h"

#include <cstring>

#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/transpose.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

using D = hn::CappedTag<float, 8>;
using V = hn::Vec<D>;
constexpr D d;
constexpr int64_t kLanes = hn::MaxLanes(d);

// Four elements of a row and, in a vector of eight, those of the fourth row below. Loading halves does the
// one step of a transpose that would cross 128-bit blocks.
template <class Tag>
HWY_INLINE V LoadQuads(Tag tag, const float* in, [[maybe_unused]] int64_t stride) {
  if constexpr (kLanes == 4) {
    return hn::LoadU(tag, in);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, hn::LoadU(half, in + 4 * stride), hn::LoadU(half, in));
  }
}

// kLanes rows of four columns.
HWY_INLINE void TransposeTile(const float* in, int64_t in_stride, float* out, int64_t out_stride) {
  const V a = LoadQuads(d, in, in_stride), b = LoadQuads(d, in + in_stride, in_stride);
  const V c = LoadQuads(d, in + 2 * in_stride, in_stride), e = LoadQuads(d, in + 3 * in_stride, in_stride);
  const V ac_low = hn::InterleaveLower(d, a, c), ac_high = hn::InterleaveUpper(d, a, c);
  const V be_low = hn::InterleaveLower(d, b, e), be_high = hn::InterleaveUpper(d, b, e);
  hn::StoreU(hn::InterleaveLower(d, ac_low, be_low), d, out);
  hn::StoreU(hn::InterleaveUpper(d, ac_low, be_low), d, out + out_stride);
  hn::StoreU(hn::InterleaveLower(d, ac_high, be_high), d, out + 2 * out_stride);
  hn::StoreU(hn::InterleaveUpper(d, ac_high, be_high), d, out + 3 * out_stride);
}

void TransposeByElements(const float* in, int64_t in_stride, int64_t rows, int64_t columns, float* out,
                         int64_t out_stride) {
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c)
      std::memcpy(out + c * out_stride + r, in + r * in_stride + c, sizeof(float));
  }
}

void Transpose(const float* in, int64_t in_stride, int64_t rows, int64_t columns, float* out,
               int64_t out_stride) {
  if (rows < kLanes || columns < 4) return TransposeByElements(in, in_stride, rows, columns, out, out_stride);
  // A block's 32 rows in and 32 rows out, two cache lines each, stay in L1. Tiles at the edges overlap.
  constexpr int64_t kBlock = 32;
  for (int64_t top = 0; top < rows; top += kBlock) {
    for (int64_t left = 0; left < columns; left += kBlock) {
      for (int64_t row = top; row < HWY_MIN(top + kBlock, rows); row += kLanes) {
        const int64_t r = HWY_MIN(row, rows - kLanes);
        for (int64_t column = left; column < HWY_MIN(left + kBlock, columns); column += 4) {
          const int64_t c = HWY_MIN(column, columns - 4);
          TransposeTile(in + r * in_stride + c, in_stride, out + c * out_stride + r, out_stride);
        }
      }
    }
  }
}

}  // namespace

constexpr TransposeKernels kTransposeKernels = {Transpose};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const TransposeKernels& TransposeKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kTransposeKernels);
}

}  // namespace graphweld::kernels
#endif
