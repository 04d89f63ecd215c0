#include "kernels/integer/bytes.h"

#include <algorithm>
#include <cstdint>

#define GRAPHWELD_DOT_PRODUCT_TARGETS
#include "kernels/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/bytes.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/integer/codes-inl.h"
#include "kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace integer {
namespace {

// Vector v of a strip of which `count` floats exist.
HWY_INLINE Floats LoadOfStrip(const float* strip, int v, int64_t count) {
  return count > v * kLanes ? LoadUpTo(strip + v * kLanes, count - v * kLanes) : hn::Zero(kFloats);
}

// Calls visit(offset, count) for each strip of a row. For whole strips `count` is a constant.
template <class Visit>
HWY_INLINE void ForEachStrip(int64_t count, Visit visit) {
  int64_t offset = 0;
  for (; offset + kStrip <= count; offset += kStrip) visit(offset, kStrip);
  if (offset < count) visit(offset, count - offset);
}

HWY_FLATTEN void Quantize(const float* in, const Quantization& quantization, uint8_t* out, int64_t count) {
  const CodeRounder round(quantization);
  const Floats scale = hn::Set(kFloats, quantization.scale);
  const Floats of_nan = hn::Set(kFloats, static_cast<float>(-quantization.zero_point));
  ForEachStrip(count, [&](int64_t i, int64_t length) HWY_ATTR {
    const auto quotients = [&](int v) HWY_ATTR {
      return ExactQuotient(LoadOfStrip(in + i, v, length), scale, of_nan);
    };
    StoreCodes(round(quotients), out + i, length);
  });
}

void QuantizeToFloats(const float* in, const Quantization& quantization, float* out, int64_t count) {
  const auto zero_point = static_cast<float>(quantization.zero_point);
  const auto lowest = static_cast<float>(-quantization.SignFlip());
  const Floats scale = hn::Set(kFloats, quantization.scale);
  MapElements(kFloats, in, out, count, [&](Floats x) HWY_ATTR {
    const Floats rounded = hn::Round(ExactQuotient(x, scale, hn::Set(kFloats, -zero_point)));
    // Adding zero last makes the code of a small negative number 0, and not -0.
    const Floats code = hn::Add(hn::Add(rounded, hn::Set(kFloats, zero_point)), hn::Zero(kFloats));
    return Within(kFloats, code, lowest, lowest + 255);
  });
}

HWY_FLATTEN void Dequantize(const uint8_t* in, const Quantization& quantization, float* out, int64_t count) {
  const Sums zero_point = hn::Set(kSums, quantization.UnsignedZeroPoint());
  const Floats scale = hn::Set(kFloats, quantization.scale);
  const uint8_t flip = quantization.SignFlip();
  ForEachStrip(count, [&](int64_t i, int64_t length) HWY_ATTR {
    const WidenedCodes codes(in + i, length, flip);
    HWY_UNROLL(4)
    for (int v = 0; v < kStripVectors; ++v) {
      if (v * kLanes >= length) break;
      const Floats reals = hn::Mul(hn::ConvertTo(kFloats, hn::Sub(codes[v], zero_point)), scale);
      StoreUpTo(reals, out + i + v * kLanes, length - v * kLanes);
    }
  });
}

HWY_FLATTEN FloatRange Range(const float* in, int64_t count) {
  Floats low[kStripVectors], high[kStripVectors];
  HWY_UNROLL(4)
  for (int v = 0; v < kStripVectors; ++v) low[v] = high[v] = hn::Zero(kFloats);
  ForEachStrip(count, [&](int64_t i, int64_t length) HWY_ATTR {
    HWY_UNROLL(4)
    for (int v = 0; v < kStripVectors; ++v) {
      const Floats x = LoadOfStrip(in + i, v, length);
      low[v] = AtMost(low[v], x);
      high[v] = AtLeast(high[v], x);
    }
  });
  return {hn::ReduceMin(kFloats, hn::Min(hn::Min(low[0], low[1]), hn::Min(low[2], low[3]))),
          hn::ReduceMax(kFloats, hn::Max(hn::Max(high[0], high[1]), hn::Max(high[2], high[3])))};
}

void LookUpAll(const uint8_t* in, const uint8_t* table, uint8_t* out, int64_t count) {
  for (int64_t i = 0; i < count; i += kStrip)
    StoreCodes(LookUp(table, LoadCodes(in + i, count - i)), out + i, count - i);
}

constexpr int kSquare = 16;

// Interleaving row i with row i + 8 rotates the bits of an element's index by one. Four such rounds exchange
// those of the row with those of the column.
HWY_INLINE void TransposeSquare(const uint8_t* in, int64_t in_stride, uint8_t* out, int64_t out_stride) {
  const hn::Full128<uint8_t> row;
  hn::Vec<decltype(row)> rounds[5][kSquare];
  HWY_UNROLL(16)
  for (int i = 0; i < kSquare; ++i) rounds[0][i] = hn::LoadU(row, in + i * in_stride);
  HWY_UNROLL(32)
  for (int n = 0; n < 4 * kSquare / 2; ++n) {
    const int round = n / (kSquare / 2), i = n % (kSquare / 2);
    rounds[round + 1][2 * i] = hn::InterleaveLower(row, rounds[round][i], rounds[round][i + kSquare / 2]);
    rounds[round + 1][2 * i + 1] = hn::InterleaveUpper(row, rounds[round][i], rounds[round][i + kSquare / 2]);
  }
  HWY_UNROLL(16)
  for (int i = 0; i < kSquare; ++i) hn::StoreU(rounds[4][i], row, out + i * out_stride);
}

// The last square or vector along an axis overlaps the one before it.
void Transpose(const uint8_t* in, int64_t in_stride, int64_t rows, int64_t columns, uint8_t* out,
               int64_t out_stride) {
  if (rows >= kSquare && columns >= kSquare) {
    for (int64_t row = 0; row < rows; row += kSquare) {
      for (int64_t column = 0; column < columns; column += kSquare) {
        const int64_t i = std::min(row, rows - kSquare), j = std::min(column, columns - kSquare);
        TransposeSquare(in + i * in_stride + j, in_stride, out + j * out_stride + i, out_stride);
      }
    }
  } else if (rows == 3 && out_stride == 3 && columns >= kStrip) {  // The colours of a network's input.
    for (int64_t column = 0; column < columns; column += kStrip) {
      const int64_t j = std::min(column, columns - kStrip);
      hn::StoreInterleaved3(hn::LoadU(kBytes, in + j), hn::LoadU(kBytes, in + in_stride + j),
                            hn::LoadU(kBytes, in + 2 * in_stride + j), kBytes, out + 3 * j);
    }
  } else {
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = 0; i < rows; ++i) out[j * out_stride + i] = in[i * in_stride + j];
    }
  }
}

// The taps of one window that lie inside the input, for a strip of channels.
struct Patch {
  template <class Visit>
  HWY_INLINE void ForEachTap(Visit visit) const {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) visit(first + i * row_step + j * column_step);
    }
  }

  const uint8_t* first;
  int64_t rows, columns, row_step, column_step;
  int64_t channels;   // Those from the strip's first on.
  int64_t top, left;  // Of the whole window.
};

// Stores pool(patch) for each strip of each output pixel.
template <class Pool>
HWY_INLINE void PoolPatches(const ByteImages images, const OutputBlock block, Pool pool) {
  const WindowAxis &down = images.window.height, &across = images.window.width;
  Patch patch = {.row_step = down.dilation * across.input * images.input_stride,
                 .column_step = across.dilation * images.input_stride};
  for (int64_t row = block.row_begin; row < block.row_end; ++row) {
    patch.top = down.Start(row % down.output);
    const int64_t first_row = down.FirstTap(patch.top);
    patch.rows = down.EndTap(patch.top) - first_row;
    const uint8_t* const from = images.InputImage(row / down.output) +
                                (patch.top + first_row * down.dilation) * across.input * images.input_stride;
    for (int64_t x = 0; x < across.output; ++x) {
      patch.left = across.Start(x);
      const int64_t first_column = across.FirstTap(patch.left);
      patch.columns = across.EndTap(patch.left) - first_column;
      uint8_t* const to =
          static_cast<uint8_t*>(images.output) + (row * across.output + x) * images.output_stride;
      for (int64_t c = block.column_begin; c < block.column_end; c += kStrip) {
        patch.first = from + (patch.left + first_column * across.dilation) * images.input_stride + c;
        patch.channels = block.column_end - c;
        StoreCodes(pool(patch), to + c, patch.channels);
      }
    }
  }
}

HWY_FLATTEN void MaxPool(const ByteImages& images, const OutputBlock& block) {
  const Bytes flip = hn::Set(kBytes, images.quantization.SignFlip());
  PoolPatches(images, block, [&](const Patch& patch) HWY_ATTR {
    Bytes most = hn::Zero(kBytes);
    patch.ForEachTap([&](const uint8_t* tap)
                         HWY_ATTR { most = hn::Max(most, hn::Xor(LoadCodes(tap, patch.channels), flip)); });
    return hn::Xor(most, flip);
  });
}

// The taps of a window from `start` on that lie in the input or in this much padding.
int64_t CountedTaps(WindowAxis axis, int64_t start, int64_t before, int64_t after) {
  axis.input += before + after;
  return axis.EndTap(start + before) - axis.FirstTap(start + before);
}

HWY_FLATTEN void AveragePool(const ByteImages& images, const CountedPadding& padding,
                             const Quantization& output, const OutputBlock& block) {
  const Quantization input = images.quantization;
  const CodeRounder round(output);
  const Floats ratio = hn::Set(kFloats, input.scale / output.scale);
  PoolPatches(images, block, [&](const Patch& patch) HWY_ATTR {
    Sums sums[kStripVectors];
    HWY_UNROLL(4)
    for (Sums& sum : sums) sum = hn::Set(kSums, -input.UnsignedZeroPoint() * patch.rows * patch.columns);
    patch.ForEachTap([&](const uint8_t* tap) HWY_ATTR {
      const WidenedCodes codes(tap, patch.channels, input.SignFlip());
      HWY_UNROLL(4)
      for (int v = 0; v < kStripVectors; ++v) sums[v] = hn::Add(sums[v], codes[v]);
    });
    const int64_t taps = CountedTaps(images.window.height, patch.top, padding.top, padding.bottom) *
                         CountedTaps(images.window.width, patch.left, padding.left, padding.right);
    const Floats count = hn::Set(kFloats, static_cast<float>(taps));
    return round([&](int v)
                     HWY_ATTR { return hn::Mul(hn::Div(hn::ConvertTo(kFloats, sums[v]), count), ratio); });
  });
}

}  // namespace
}  // namespace integer

constexpr ByteKernels kByteKernels = {.quantize = integer::Quantize,
                                      .dequantize = integer::Dequantize,
                                      .quantize_to_floats = integer::QuantizeToFloats,
                                      .range = integer::Range,
                                      .look_up = integer::LookUpAll,
                                      .transpose = integer::Transpose,
                                      .max_pool = integer::MaxPool,
                                      .average_pool = integer::AveragePool};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const ByteKernels& ByteKernelsFor(Target target) { GRAPHWELD_RETURN_TABLE(target, kByteKernels); }

}  // namespace graphweld::kernels
#endif
