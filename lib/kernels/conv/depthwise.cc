#include "kernels/conv/depthwise.h"

#include <algorithm>
#include <cstdint>

#include "kernels/simd/dispatch.h"
#include "support/integers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/depthwise.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/gemm/epilogue-inl.h"
#include "kernels/simd/lanes-inl.h"
#include "kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

// Filters are packed as [vector][tap][channel of the group][lane]. The last vector of channels overlaps the
// one before it rather than being partial, which costs a few repeated results and saves masked access.
HWY_INLINE int64_t VectorStart(int64_t channel, int64_t channels) {
  return std::max<int64_t>(0, std::min(channel, channels - kLanes));
}

int64_t PackedSize(int64_t channels, int64_t group, int64_t taps) {
  return RoundUp(channels, kLanes) * group * taps;
}

void Pack(const float* filter, int64_t channels, int64_t group, int64_t taps, float* packed) {
  for (int64_t vector = 0; vector < channels; vector += kLanes) {
    const int64_t first = VectorStart(vector, channels);
    for (int64_t i = 0; i < taps * group; ++i) {
      for (int64_t channel = first; channel < first + kLanes; ++channel) {
        *packed++ = channel < channels ? filter[(channel * group + i % group) * taps + i / group] : 0.0f;
      }
    }
  }
}

// One row of the output, with the rows of the window that lie inside the image.
struct OutputRow {
  const WindowedImages& images;
  const GemmEpilogue& epilogue;
  const float* input;   // The first of those rows,
  const float* filter;  // and its taps.
  int64_t rows;
  int64_t row_stride;
  int64_t first_pixel;
  int64_t group;
};

// One tap for kPixels outputs. Each channel of a group in turn is spread over the lanes of that group.
template <int kPixels>
HWY_INLINE void AddTap(const Floats (&values)[kPixels], int64_t group, const float* filter,
                       Floats (&sums)[kPixels]) {
  if (group == 1) {
    HWY_UNROLL(8)
    for (int p = 0; p < kPixels; ++p) sums[p] = Accumulate(values[p], hn::LoadU(kFloats, filter), sums[p]);
    return;
  }
  const hn::RebindToSigned<FloatTag> integers;
  auto sources = hn::And(hn::Iota(integers, 0), hn::Set(integers, static_cast<int32_t>(-group)));
  for (int64_t c = 0; c < group; ++c, sources = hn::Add(sources, hn::Set(integers, 1))) {
    const Floats weights = hn::LoadU(kFloats, filter + c * kLanes);
    const auto indices = hn::IndicesFromVec(kFloats, sources);
    HWY_UNROLL(8)
    for (int p = 0; p < kPixels; ++p)
      sums[p] = Accumulate(hn::TableLookupLanes(values[p], indices), weights, sums[p]);
  }
}

// Any window: the pixels [x, x + count), at most kPixels, for one vector of channels.
template <int kPixels>
HWY_NOINLINE void ConvolveTile(const OutputRow& row, int64_t x, int64_t count, int64_t vector) {
  const WindowedImages& images = row.images;
  const WindowAxis width = images.window.width;
  const GemmEpilogue& epilogue = row.epilogue;
  const int64_t channel = VectorStart(vector, images.channels), lanes = std::min(images.channels, kLanes);
  const int64_t group = row.group, pixel_stride = images.input_stride, step = width.stride * pixel_stride;
  const float* filter = row.filter + vector * group * images.window.Taps();
  Floats sums[kPixels], values[kPixels];
  HWY_UNROLL(8)
  for (Floats& sum : sums)
    sum = epilogue.bias != nullptr ? LoadUpTo(epilogue.bias + channel, lanes) : hn::Zero(kFloats);
  for (int64_t y = 0; y < row.rows; ++y) {
    const float* const input = row.input + y * row.row_stride + channel;
    for (int64_t tap = 0, left = width.Start(x); tap < width.taps;
         ++tap, left += width.dilation, filter += group * kLanes) {
      if (lanes == kLanes && left >= 0 && left + (kPixels - 1) * width.stride < width.input) {
        HWY_UNROLL(8)
        for (int p = 0; p < kPixels; ++p)
          values[p] = hn::LoadU(kFloats, input + left * pixel_stride + p * step);
      } else {
        HWY_UNROLL(8)
        for (int p = 0; p < kPixels; ++p) {
          const int64_t column = left + p * width.stride;
          values[p] = column >= 0 && column < width.input ? LoadUpTo(input + column * pixel_stride, lanes)
                                                          : hn::Zero(kFloats);
        }
      }
      AddTap(values, group, filter, sums);
    }
  }
  const Activation clamp = ClampOf(epilogue);
  HWY_UNROLL(8)
  for (int p = 0; p < kPixels; ++p) {
    if (p >= count) break;
    const int64_t pixel = row.first_pixel + x + p;
    if (epilogue.residual != nullptr) {
      sums[p] =
          hn::Add(sums[p], LoadUpTo(epilogue.residual + pixel * epilogue.residual_stride + channel, lanes));
    }
    StoreUpTo(Within(kFloats, sums[p], clamp.alpha, clamp.beta),
              images.output + pixel * images.output_stride + channel, lanes);
  }
}

// A tile holds a value and a sum for each pixel, so with 16 registers it has at most six.
void ConvolvePixels(const OutputRow& row, int64_t x, int64_t count) {
  constexpr int kMostPixels = kLanes == 16 ? 7 : 6;
  for (const int64_t end = x + count; x < end; x += kMostPixels) {
    const int64_t pixels = std::min<int64_t>(kMostPixels, end - x);
    const auto tile = pixels > 4 ? ConvolveTile<kMostPixels> : pixels > 2 ? ConvolveTile<4> : ConvolveTile<2>;
    for (int64_t vector = 0; vector < row.images.channels; vector += kLanes) tile(row, x, pixels, vector);
  }
}

// One row of taps for kPixels outputs. Each input is loaded once and feeds every window that holds it.
// With kEdge, only the columns whose bit is set in `inside` exist.
template <int kTaps, int kStride, bool kEdge, int kPixels>
HWY_INLINE void SlideRow(const float* input, int64_t offset, int64_t pixel_stride, uint32_t inside,
                         const float* filter, Floats (&sums)[kPixels]) {
  Floats weights[kTaps];
  HWY_UNROLL(8)
  for (int tap = 0; tap < kTaps; ++tap) weights[tap] = hn::LoadU(kFloats, filter + tap * kLanes);
  HWY_UNROLL(32)
  for (int column = 0; column < (kPixels - 1) * kStride + kTaps; ++column) {
    if (!kEdge || HWY_LIKELY((inside >> column & 1) != 0)) {
      const Floats value = hn::LoadU(kFloats, input + offset);
      HWY_UNROLL(8)
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        const int tap = column - pixel * kStride;
        if (tap >= 0 && tap < kTaps) sums[pixel] = Accumulate(value, weights[tap], sums[pixel]);
      }
    }
    offset = Opaque(offset + pixel_stride);
  }
}

// The pixels [x, x + kPixels), one vector of channels at a time.
template <int kTaps, int kStride, int kPixels, bool kEdge>
HWY_NOINLINE void SlideWindow(const OutputRow& row, int64_t x, uint32_t inside) {
  const WindowedImages& images = row.images;
  const int64_t channels = images.channels, taps = images.window.Taps(), rows = row.rows;
  const int64_t input_stride = images.input_stride, output_stride = images.output_stride;
  const int64_t left = images.window.width.Start(x) * input_stride, row_stride = row.row_stride;
  const float *input = row.input, *bias = row.epilogue.bias, *residual = row.epilogue.residual;
  const bool clamps = row.epilogue.activation.kind == ActivationKind::kClamp;
  float* output = images.output + (row.first_pixel + x) * output_stride;
  for (int64_t vector = 0; vector < channels; vector += kLanes) {
    const int64_t channel = std::min(vector, channels - kLanes);
    const float* filter = row.filter + vector * taps;
    Floats sums[kPixels];
    const Floats start = bias != nullptr ? hn::LoadU(kFloats, bias + channel) : hn::Zero(kFloats);
    HWY_UNROLL(8)
    for (int pixel = 0; pixel < kPixels; ++pixel) sums[pixel] = start;
    for (int64_t y = 0; y < rows; ++y, filter += kTaps * kLanes) {
      SlideRow<kTaps, kStride, kEdge>(input, left + channel + y * row_stride, input_stride, Opaque(inside),
                                      filter, sums);
    }
    if (residual != nullptr) {
      HWY_UNROLL(8)
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        const int64_t offset = (row.first_pixel + x + pixel) * row.epilogue.residual_stride + channel;
        sums[pixel] = hn::Add(sums[pixel], hn::LoadU(kFloats, residual + offset));
      }
    }
    if (clamps) {
      const Activation& clamp = row.epilogue.activation;
      HWY_UNROLL(8)
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        sums[pixel] = Within(kFloats, sums[pixel], clamp.alpha, clamp.beta);
      }
    }
    int64_t offset = channel;
    HWY_UNROLL(8)
    for (int pixel = 0; pixel < kPixels; ++pixel, offset = Opaque(offset + output_stride)) {
      hn::StoreU(sums[pixel], kFloats, output + offset);
    }
  }
}

template <int kTaps, int kStride, int kPixels>
HWY_INLINE void SlideFrom(const OutputRow& row, int64_t x) {
  constexpr int64_t kColumns = (kPixels - 1) * kStride + kTaps;
  const WindowAxis& width = row.images.window.width;
  const int64_t first = std::clamp<int64_t>(-width.Start(x), 0, kColumns);
  const int64_t end = std::clamp<int64_t>(width.input - width.Start(x), first, kColumns);
  if (end - first == kColumns) return SlideWindow<kTaps, kStride, kPixels, false>(row, x, 0);
  SlideWindow<kTaps, kStride, kPixels, true>(row, x, (1U << end) - (1U << first));
}

// Maps are commonly a multiple of 8 or of 7 wide. A rest takes tiles of 4, the last of which may overlap.
template <int kTaps, int kStride>
void SlidePixels(const OutputRow& row, int64_t x, int64_t count) {
  const int64_t end = x + count;
  if (count % 7 == 0) {
    for (; x < end; x += 7) SlideFrom<kTaps, kStride, 7>(row, x);
  }
  for (; x + 8 <= end; x += 8) SlideFrom<kTaps, kStride, 8>(row, x);
  for (; x < end; x += 4) SlideFrom<kTaps, kStride, 4>(row, std::min(x, end - 4));
}

using PixelKernel = void (*)(const OutputRow& row, int64_t x, int64_t count);

PixelKernel ChooseKernel(const WindowAxis& width, int64_t channels);

// At stride 1, every dilation-th pixel of the input and of the output make up a row without dilation.
void ConvolveDilated(const OutputRow& row, int64_t x, int64_t count) {
  const WindowAxis& width = row.images.window.width;
  const int64_t dilation = width.dilation;
  for (int64_t first = x; first < x + std::min(count, dilation); ++first) {
    const int64_t left = width.Start(first), start = (left % dilation + dilation) % dilation;
    WindowedImages images = row.images;
    images.window.width = {.input = CeilDiv(width.input - start, dilation),
                           .output = CeilDiv(x + count - first, dilation),
                           .taps = width.taps,
                           .pad = (start - left) / dilation};
    images.output += (row.first_pixel + first) * images.output_stride;
    images.input_stride *= dilation;
    images.output_stride *= dilation;
    GemmEpilogue epilogue = row.epilogue.From(row.first_pixel + first, 0);
    epilogue.residual_stride *= dilation;
    const OutputRow part = {images,     epilogue, row.input + start * row.images.input_stride,
                            row.filter, row.rows, row.row_stride,
                            0,          1};
    ChooseKernel(images.window.width, images.channels)(part, 0, images.window.width.output);
  }
}

PixelKernel ChooseKernel(const WindowAxis& width, int64_t channels) {
  if (width.dilation > 1 && width.stride == 1 && std::min(width.input, width.output) >= 4 * width.dilation)
    return ConvolveDilated;
  if (channels < kLanes || width.output < 4 || width.dilation != 1 || width.stride > 2) return ConvolvePixels;
  if (width.taps == 3) return width.stride == 1 ? SlidePixels<3, 1> : SlidePixels<3, 2>;
  if (width.taps == 5) return width.stride == 1 ? SlidePixels<5, 1> : SlidePixels<5, 2>;
  if (width.taps == 7) return width.stride == 1 ? SlidePixels<7, 1> : SlidePixels<7, 2>;
  return ConvolvePixels;
}

// Goes down columns of pixels so narrow that the rows which windows share are still in L1.
void ConvolveColumns(const WindowedImages& images, int64_t group, const float* packed,
                     const GemmEpilogue& epilogue, int64_t row_begin, int64_t row_end) {
  constexpr int64_t kCachedFloats = 6000;  // Three quarters of a 32 KB L1.
  const WindowAxis &height = images.window.height, &width = images.window.width;
  const PixelKernel kernel = group > 1 ? ConvolvePixels : ChooseKernel(width, images.channels);
  const int64_t input_row = width.input * images.input_stride, tile = width.output % 7 == 0 ? 7 : 8;
  const int64_t column_floats = images.channels * (height.taps * width.stride + 1);
  const int64_t run = std::max<int64_t>(kCachedFloats / column_floats / tile, width.dilation) * tile;
  for (int64_t x = 0, count = 0; x < width.output; x += count) {
    count = width.output - x < run + tile ? width.output - x : run;
    int64_t image = row_begin / height.output, y = row_begin % height.output;
    for (int64_t index = row_begin; index < row_end; ++index) {
      const int64_t top = height.Start(y), first_tap = height.FirstTap(top);
      const int64_t rows = std::max<int64_t>(0, height.EndTap(top) - first_tap);
      const int64_t first_row = rows > 0 ? top + first_tap * height.dilation : 0;
      const OutputRow row = {images,
                             epilogue,
                             images.InputImage(image) + first_row * input_row,
                             packed + (rows > 0 ? first_tap : 0) * width.taps * group * kLanes,
                             rows,
                             height.dilation * input_row,
                             index * width.output,
                             group};
      kernel(row, x, count);
      if (NeedsFinish(epilogue)) {
        FinishBlock(epilogue, images.output, images.output_stride,
                    {row.first_pixel + x, row.first_pixel + x + count, 0, images.channels});
      }
      if (++y == height.output) y = 0, ++image;
    }
  }
}

void Convolve(const WindowedImages& images, int64_t group, const float* packed, const GemmEpilogue& epilogue,
              int64_t row_begin, int64_t row_end) {
  constexpr int64_t kChannels = 64;  // Leaves room in L1 for a few tiles of pixels.
  WindowedImages part = images;
  for (int64_t first = 0; first < images.channels; first += part.channels) {
    part.channels = images.channels - first < kChannels * 3 / 2 ? images.channels - first : kChannels;
    part.input = images.input + first;
    part.output = images.output + first;
    ConvolveColumns(part, group, packed + first * group * images.window.Taps(), epilogue.From(0, first),
                    row_begin, row_end);
  }
}

}  // namespace

constexpr DepthwiseKernels kDepthwiseKernels = {
    .lanes = kLanes, .packed_size = PackedSize, .pack = Pack, .convolve = Convolve};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const DepthwiseKernels& DepthwiseKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kDepthwiseKernels);
}

}  // namespace graphweld::kernels
#endif
