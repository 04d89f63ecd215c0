// Transposing floats in registers, compiled once per target.

#if defined(GRAPHWELD_KERNELS_TRANSPOSE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHWELD_KERNELS_TRANSPOSE_INL_H_
#undef GRAPHWELD_KERNELS_TRANSPOSE_INL_H_
#else
#define GRAPHWELD_KERNELS_TRANSPOSE_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using TransposeTag = hn::CappedTag<float, 8>;
constexpr int64_t kTransposeRows = hn::MaxLanes(TransposeTag());

// Four elements of a row and, in a vector of eight, those of the fourth row below. Loading halves does the
// one step of a transpose that would cross 128-bit blocks.
template <class Tag>
HWY_INLINE hn::Vec<Tag> LoadQuads(Tag tag, const float* in, [[maybe_unused]] int64_t stride) {
  if constexpr (kTransposeRows == 4) {
    return hn::LoadU(tag, in);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, hn::LoadU(half, in + 4 * stride), hn::LoadU(half, in));
  }
}

// kTransposeRows rows of four columns.
HWY_INLINE void TransposeTile(const float* in, int64_t in_stride, float* out, int64_t out_stride) {
  const TransposeTag d;
  const auto a = LoadQuads(d, in, in_stride), b = LoadQuads(d, in + in_stride, in_stride);
  const auto c = LoadQuads(d, in + 2 * in_stride, in_stride), e = LoadQuads(d, in + 3 * in_stride, in_stride);
  const auto ac_low = hn::InterleaveLower(d, a, c), ac_high = hn::InterleaveUpper(d, a, c);
  const auto be_low = hn::InterleaveLower(d, b, e), be_high = hn::InterleaveUpper(d, b, e);
  hn::StoreU(hn::InterleaveLower(d, ac_low, be_low), d, out);
  hn::StoreU(hn::InterleaveUpper(d, ac_low, be_low), d, out + out_stride);
  hn::StoreU(hn::InterleaveLower(d, ac_high, be_high), d, out + 2 * out_stride);
  hn::StoreU(hn::InterleaveUpper(d, ac_high, be_high), d, out + 3 * out_stride);
}

inline void TransposeByElements(const float* in, int64_t in_stride, int64_t rows, int64_t columns, float* out,
                                int64_t out_stride) {
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c)
      std::memcpy(out + c * out_stride + r, in + r * in_stride + c, sizeof(float));
  }
}

// As TransposeKernels::transpose.
HWY_NOINLINE inline void TransposeMatrix(const float* in, int64_t in_stride, int64_t rows, int64_t columns,
                                         float* out, int64_t out_stride) {
  if (rows < kTransposeRows || columns < 4)
    return TransposeByElements(in, in_stride, rows, columns, out, out_stride);
  // A block's 32 rows in and 32 rows out, two cache lines each, stay in L1. Tiles at the edges overlap.
  constexpr int64_t kBlock = 32;
  const auto tile = [&](int64_t row, int64_t column) HWY_ATTR {
    const int64_t r = HWY_MIN(row, rows - kTransposeRows), c = HWY_MIN(column, columns - 4);
    TransposeTile(in + r * in_stride + c, in_stride, out + c * out_stride + r, out_stride);
  };
  for (int64_t top = 0; top < rows; top += kBlock) {
    for (int64_t left = 0; left < columns; left += kBlock) {
      const int64_t bottom = HWY_MIN(top + kBlock, rows), right = HWY_MIN(left + kBlock, columns);
      // Rows far apart may share a set of the cache, so their lines are finished first.
      if (out_stride > in_stride) {
        for (int64_t column = left; column < right; column += 4) {
          for (int64_t row = top; row < bottom; row += kTransposeRows) tile(row, column);
        }
      } else {
        for (int64_t row = top; row < bottom; row += kTransposeRows) {
          for (int64_t column = left; column < right; column += 4) tile(row, column);
        }
      }
    }
  }
}

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
