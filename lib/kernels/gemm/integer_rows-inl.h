// The packed rows of the integer product: codes as the Factors of a Dot, from a matrix or from the windows of
// images. Compiled once per target.

#if defined(GRAPHWELD_KERNELS_INTEGER_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHWELD_KERNELS_INTEGER_ROWS_INL_H_
#undef GRAPHWELD_KERNELS_INTEGER_ROWS_INL_H_
#else
#define GRAPHWELD_KERNELS_INTEGER_ROWS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernels/gemm/integer_weights-inl.h"
#include "support/integers.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE::integer {

// A packed row is its Factors, and then a cache line that takes the end of the last vector to be stored. That
// line ends with the row's sum. It also keeps rows of a power of two out of each other's cache sets.
template <class Dot>
class PackedRows {
 public:
  using Factor = typename Dot::Factor;

  static int64_t Length(int64_t depth) {
    constexpr int64_t kLine = kLineBytes / sizeof(Factor);
    return RoundUp(depth, kLine) + kLine;
  }
  static int64_t BytesOf(int64_t rows, int64_t depth) { return rows * Length(depth) * sizeof(Factor); }

  static int32_t SumOf(const Factor* row, int64_t length) {
    int32_t sum = 0;
    std::memcpy(&sum, row + length - Dot::kTerms, sizeof(sum));
    return sum;
  }

  // A's zero point, as a Factor.
  static int32_t ZeroPoint(const Gemm& gemm) {
    return gemm.a_zero_point + (gemm.a_is_signed ? 128 : 0) - Dot::kFactorOffset;
  }

  static void PackMatrix(const Gemm& gemm, int64_t rows, void* packed) {
    const int64_t depth = gemm.b.depth, stride = gemm.a_stride, length = Length(depth);
    const auto* const from = static_cast<const uint8_t*>(gemm.a);
    auto* const to = static_cast<Factor*>(packed);
    const RunWriter writer(gemm, from + (rows - 1) * stride + depth);
    for (int64_t row = 0; row < rows; ++row) writer.Copy(from + row * stride, depth, to + row * length);
    if (NeedsRowSums(gemm)) SumRows(rows, depth, to);
  }

  static void PackWindows(const Gemm& gemm, int64_t first, int64_t rows, void* packed) {
    const Window& window = *gemm.window;
    const int64_t channels = gemm.b.depth / window.Taps(),
                  image_stride = window.InputPixels() * gemm.a_stride;
    const int64_t images = CeilDiv(first + rows, window.OutputPixels()), width = window.width.output;
    const auto* const input = static_cast<const uint8_t*>(gemm.a);
    const RunWriter writer(gemm, input + images * image_stride - gemm.a_stride + channels);
    auto* const to = static_cast<Factor*>(packed);
    for (int64_t pixel = first; pixel < first + rows;) {
      const int64_t begin = pixel % width, end = std::min(width, begin + first + rows - pixel);
      PackOutputRow(gemm, writer, input + pixel / window.OutputPixels() * image_stride,
                    pixel / width % window.height.output, begin, end,
                    to + (pixel - first) * Length(gemm.b.depth));
      pixel += end - begin;
    }
    if (NeedsRowSums(gemm)) SumRows(rows, gemm.b.depth, to);
  }

 private:
  using Tag = typename Dot::FactorTag;
  static constexpr int64_t kVector = kLanes * Dot::kTerms;

  // Writes runs of Factors in whole vectors, so each run overwrites the excess of the one before.
  class RunWriter {
   public:
    // Nothing is read from `end` on.
    RunWriter(const Gemm& gemm, const uint8_t* end)
        : end_(end), zero_(static_cast<Factor>(ZeroPoint(gemm))), flip_(gemm.a_is_signed ? 128 : 0) {}

    // Whether whole vectors may be read for `count` codes.
    HWY_INLINE bool MayOverread(const uint8_t* from, int64_t count) const {
      return end_ - from >= count + kVector;
    }

    template <class AnyTag>
    HWY_INLINE void CopyVector(AnyTag tag, const uint8_t* from, Factor* to) const {
      hn::StoreU(Dot::LoadFactors(tag, from, flip_), tag, to);
    }

    HWY_INLINE void Copy(const uint8_t* from, int64_t count, Factor* to) const {
      const int64_t in_vectors = MayOverread(from, count) ? count : count - count % kVector;
      for (int64_t i = 0; i < in_vectors; i += kVector) CopyVector(Tag(), from + i, to + i);
      for (int64_t i = in_vectors; i < count; ++i)
        to[i] = static_cast<Factor>((from[i] ^ flip_) - Dot::kFactorOffset);
    }

    HWY_INLINE void Pad(int64_t count, Factor* to) const {
      for (int64_t i = 0; i < count; i += kVector) hn::StoreU(hn::Set(Tag(), zero_), Tag(), to + i);
    }

   private:
    const uint8_t* end_;
    Factor zero_;
    uint8_t flip_;
  };

  static void SumRows(int64_t rows, int64_t depth, Factor* row) {
    const typename Dot::WeightTag weights;
    for (const int64_t length = Length(depth); rows-- > 0; row += length) {
      Sums sums = hn::Zero(kSums);
      for (int64_t k = 0; k < depth; k += kVector) {
        const auto ones =
            hn::IfThenElseZero(hn::FirstN(weights, std::min(kVector, depth - k)), hn::Set(weights, 1));
        sums = Dot::Add(hn::LoadU(Tag(), row + k), ones, sums);
      }
      const int32_t sum = hn::ReduceSum(kSums, sums);
      std::memcpy(row + length - Dot::kTerms, &sum, sizeof(sum));
    }
  }

  // Any one window. Where pixels are dense, the taps of a row that lie inside the image are one run.
  static HWY_NOINLINE void PackWindow(const Gemm& gemm, const RunWriter writer, const uint8_t* image,
                                      int64_t channels, int64_t top, int64_t left, Factor* to) {
    const WindowAxis down = gemm.window->height, across = gemm.window->width;
    const int64_t stride = gemm.a_stride, first = across.FirstTap(left),
                  end = std::max(first, across.EndTap(left));
    const int64_t run = stride == channels && across.dilation == 1 ? end - first : 1;
    for (int64_t i = 0, y = top; i < down.taps; ++i, y += down.dilation, to += across.taps * channels) {
      if (y < 0 || y >= down.input) {
        writer.Pad(across.taps * channels, to);
        continue;
      }
      writer.Pad(first * channels, to);
      for (int64_t j = first; j < end; j += run)
        writer.Copy(image + (y * across.input + left + j * across.dilation) * stride, run * channels,
                    to + j * channels);
      writer.Pad((across.taps - end) * channels, to + end * channels);
    }
  }

  // The windows of the pixels [begin, end) of an output row. Most lie inside the image, and take a short way.
  static void PackOutputRow(const Gemm& gemm, const RunWriter writer, const uint8_t* image, int64_t y,
                            int64_t begin, int64_t end, Factor* to) {
    const WindowAxis down = gemm.window->height, across = gemm.window->width;
    const int64_t channels = gemm.b.depth / gemm.window->Taps(), stride = gemm.a_stride, top = down.Start(y);
    const int64_t run = across.taps * channels, row_step = down.dilation * across.input * stride;
    const bool has_runs = across.taps == 1 || (stride == channels && across.dilation == 1);
    const int64_t last_left =
        has_runs && top >= 0 && top + down.Span() <= down.input ? across.input - across.Span() : -1;
    for (int64_t x = begin, length = Length(gemm.b.depth); x < end; ++x, to += length) {
      const int64_t left = across.Start(x), corner = (top * across.input + left) * stride;
      if (left < 0 || left > last_left ||
          !writer.MayOverread(image + corner, (down.taps - 1) * row_step + run)) {
        PackWindow(gemm, writer, image, channels, top, left, to);
      } else if (run <= kVector / 2) {
        // The colours of a first layer. Half a vector straddles two cache lines half as often.
        for (int64_t i = 0; i < down.taps; ++i)
          writer.CopyVector(hn::Half<Tag>(), image + corner + i * row_step, to + i * run);
      } else {
        for (int64_t i = 0; i < down.taps; ++i) {
          for (int64_t k = 0; k < run; k += kVector)
            writer.CopyVector(Tag(), image + corner + i * row_step + k, to + i * run + k);
        }
      }
    }
  }
};

}  // namespace graphweld::kernels::HWY_NAMESPACE::integer
HWY_AFTER_NAMESPACE();

#endif
