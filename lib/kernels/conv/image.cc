#include "kernels/conv/image.h"

#include <algorithm>
#include <cstdint>
#include <limits>

#include "kernels/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/image.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/lanes-inl.h"
#include "kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

// The taps of one window that lie inside the image.
struct Patch {
  const float* first;
  int64_t rows;
  int64_t row_stride;
  int64_t columns;
  int64_t column_stride;
};

// finish(combine(...combine(start, tap)..., tap)) for kVectors vectors of channels, the last `lanes` wide.
template <int kVectors, class Combine, class Finish>
HWY_INLINE void FoldVectors(const Patch& patch, int64_t channel, int64_t lanes, float start, Combine combine,
                            Finish finish, float* output) {
  Floats results[kVectors];
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) results[v] = hn::Set(kFloats, start);
  for (int64_t y = 0; y < patch.rows; ++y) {
    for (int64_t x = 0; x < patch.columns; ++x) {
      const float* tap = patch.first + y * patch.row_stride + x * patch.column_stride + channel;
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) results[v] = combine(results[v], LoadUpTo(tap + v * kLanes, lanes));
    }
  }
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) StoreUpTo(finish(results[v]), output + channel + v * kLanes, lanes);
}

template <class Combine, class Finish>
HWY_INLINE void FoldPatch(const Patch& patch, int64_t channels, float start, Combine combine, Finish finish,
                          float* output) {
  int64_t channel = 0;
  for (; channel + 4 * kLanes <= channels; channel += 4 * kLanes) {
    FoldVectors<4>(patch, channel, kLanes, start, combine, finish, output);
  }
  if (channel + 3 * kLanes <= channels) {
    FoldVectors<3>(patch, channel, kLanes, start, combine, finish, output);
    channel += 3 * kLanes;
  }
  for (; channel < channels; channel += kLanes) {
    FoldVectors<1>(patch, channel, channels - channel, start, combine, finish, output);
  }
}

// Calls visit(patch, the window's top, its left, its output) for each output pixel.
template <class Visit>
HWY_INLINE void ForEachPatch(const WindowedImages images, int64_t row_begin, int64_t row_end, Visit visit) {
  const WindowAxis &height = images.window.height, &width = images.window.width;
  const int64_t input_row = width.input * images.input_stride;
  for (int64_t row = row_begin; row < row_end; ++row) {
    const float* image = images.InputImage(row / height.output);
    const int64_t top = height.Start(row % height.output), first_y = height.FirstTap(top);
    const int64_t rows = height.EndTap(top) - first_y;
    for (int64_t x = 0; x < width.output; ++x) {
      const int64_t left = width.Start(x), first_x = width.FirstTap(left),
                    columns = width.EndTap(left) - first_x;
      const int64_t offset = (top + first_y * height.dilation) * input_row +
                             (left + first_x * width.dilation) * images.input_stride;
      const Patch patch = {rows > 0 && columns > 0 ? image + offset : image, rows,
                           height.dilation * input_row, columns, width.dilation * images.input_stride};
      visit(patch, top, left, images.output + (row * width.output + x) * images.output_stride);
    }
  }
}

void MaxPool(const WindowedImages& images, int64_t row_begin, int64_t row_end) {
  // AtLeast keeps a NaN of its first argument; setting every bit makes one of a NaN in the second.
  const auto larger = [](Floats most, Floats x) HWY_ATTR {
    return hn::Or(AtLeast(most, x), hn::VecFromMask(kFloats, hn::IsNaN(x)));
  };
  ForEachPatch(images, row_begin, row_end, [&](const Patch& patch, int64_t, int64_t, float* output) HWY_ATTR {
    FoldPatch(
        patch, images.channels, -std::numeric_limits<float>::infinity(), larger,
        [](Floats x) HWY_ATTR { return x; }, output);
  });
}

HWY_INLINE void SumPatch(const Patch& patch, int64_t channels, float factor, float* output) {
  FoldPatch(
      patch, channels, 0, [](Floats sum, Floats x) HWY_ATTR { return hn::Add(sum, x); },
      [&](Floats sum) HWY_ATTR { return hn::Mul(sum, hn::Set(kFloats, factor)); }, output);
}

void AveragePool(const WindowedImages& images, const CountedPadding& padding, int64_t row_begin,
                 int64_t row_end) {
  WindowAxis height = images.window.height, width = images.window.width;
  height.input += padding.top + padding.bottom;
  width.input += padding.left + padding.right;
  const auto counted = [](const WindowAxis& axis, int64_t start) {
    return std::max<int64_t>(0, axis.EndTap(start) - axis.FirstTap(start));
  };
  ForEachPatch(
      images, row_begin, row_end, [&](const Patch& patch, int64_t top, int64_t left, float* output) HWY_ATTR {
        const int64_t taps = counted(height, top + padding.top) * counted(width, left + padding.left);
        SumPatch(patch, images.channels, 1 / static_cast<float>(taps), output);
      });
}

void AddPixels(StridedRows input, int64_t pixels, int64_t channels, float* output, int64_t output_stride) {
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    const float* from = input.data + pixel * input.stride;
    float* to = output + pixel * output_stride;
    for (int64_t c = 0; c < channels; c += kLanes) {
      StoreUpTo(hn::Add(LoadUpTo(to + c, channels - c), LoadUpTo(from + c, channels - c)), to + c,
                channels - c);
    }
  }
}

// Sums of 16 pixels, then of 64 such sums, then of those: memory is read nearly in order, and rounding stays
// small on large images.
void MeanOfPixels(StridedRows input, int64_t pixels, int64_t channels, float* output) {
  constexpr int64_t kChannels = 512, kRun = 16, kGroup = 64 * kRun;
  for (int64_t first = 0; first < channels; first += kChannels) {
    const int64_t count = std::min(kChannels, channels - first);
    float run_sum[kChannels], group_sum[kChannels], total[kChannels];
    std::fill_n(total, count, 0.0f);
    for (int64_t group = 0; group < pixels; group += kGroup) {
      std::fill_n(group_sum, count, 0.0f);
      for (int64_t run = group; run < std::min(pixels, group + kGroup); run += kRun) {
        const float* from = input.data + run * input.stride + first;
        SumPatch({from, 1, 0, std::min(kRun, pixels - run), input.stride}, count, 1, run_sum);
        AddPixels({run_sum}, 1, count, group_sum, 0);
      }
      AddPixels({group_sum}, 1, count, total, 0);
    }
    SumPatch({total, 1, 0, 1, 0}, count, 1 / static_cast<float>(pixels), output + first);
  }
}

HWY_INLINE Floats Blend(Floats low, Floats high, float weight) {
  if (weight == 0) return low;
  return hn::MulAdd(low, hn::Set(kFloats, 1 - weight), hn::Mul(high, hn::Set(kFloats, weight)));
}

template <bool kNearest>
void ResampleRow(const Resampling resampling, int64_t row) {
  const WindowedImages& images = resampling.images;
  const WindowAxis &height = images.window.height, &width = images.window.width;
  const Sample down = resampling.rows[row % height.output];
  const float* image = images.InputImage(row / height.output);
  for (int64_t x = 0; x < width.output; ++x) {
    const Sample across = resampling.columns[x];
    const int64_t pixel = row * width.output + x;
    for (int64_t c = 0; c < images.channels; c += kLanes) {
      const int64_t lanes = images.channels - c;
      const auto at = [&](int64_t y, int64_t column) HWY_ATTR {
        return LoadUpTo(image + (y * width.input + column) * images.input_stride + c, lanes);
      };
      Floats value = at(down.low, across.low);
      if constexpr (!kNearest) {
        value =
            Blend(Blend(value, at(down.low, across.high), across.weight),
                  Blend(at(down.high, across.low), at(down.high, across.high), across.weight), down.weight);
      }
      if (resampling.addend != nullptr) {
        value = hn::Add(value, LoadUpTo(resampling.addend + pixel * resampling.addend_stride + c, lanes));
      }
      StoreUpTo(value, images.output + pixel * images.output_stride + c, lanes);
    }
  }
}

void Resample(const Resampling& resampling, int64_t row_begin, int64_t row_end) {
  for (int64_t row = row_begin; row < row_end; ++row) {
    (resampling.nearest ? ResampleRow<true> : ResampleRow<false>)(resampling, row);
  }
}

void ScaleChannels(StridedRows input, const GemmPrologue& affine, int64_t pixels, int64_t channels,
                   float* output, int64_t output_stride) {
  const float *scale = affine.scale, *shift = affine.shift;
  WithActivation(kFloats, affine.activation, [&](auto activate) HWY_ATTR {
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      const float* from = input.data + pixel * input.stride;
      float* to = output + pixel * output_stride;
      ForEachVector(channels, [&](int64_t c, int64_t lanes) HWY_ATTR {
        Floats x = LoadUpTo(from + c, lanes);
        if (shift != nullptr) {
          x = hn::MulAdd(x, LoadUpTo(scale + c, lanes), LoadUpTo(shift + c, lanes));
        } else if (scale != nullptr) {
          x = hn::Mul(x, LoadUpTo(scale + c, lanes));
        }
        StoreUpTo(activate(x), to + c, lanes);
      });
    }
  });
}

void Interleave(const StridedRows* inputs, int64_t parts, int64_t pixels, int64_t channels, float* output,
                int64_t output_stride) {
  for (int64_t pixel = 0; pixel < pixels; ++pixel, output += output_stride) {
    const auto row = [&](int64_t part) { return inputs[part].data + pixel * inputs[part].stride; };
    if ((parts == 2 || parts == 3) && channels >= kLanes) {
      const float *first = row(0), *second = row(1), *last = row(parts - 1);
      for (int64_t vector = 0; vector < channels; vector += kLanes) {
        const int64_t c = std::min(vector, channels - kLanes);  // The last vector overlaps.
        const Floats a = hn::LoadU(kFloats, first + c), b = hn::LoadU(kFloats, second + c);
        if (parts == 2) {
          hn::StoreInterleaved2(a, b, kFloats, output + 2 * c);
        } else {
          hn::StoreInterleaved3(a, b, hn::LoadU(kFloats, last + c), kFloats, output + 3 * c);
        }
      }
      continue;
    }
    for (int64_t part = 0; part < parts; ++part) {
      const float* from = row(part);
      for (int64_t c = 0; c < channels; ++c) output[c * parts + part] = from[c];
    }
  }
}

}  // namespace

constexpr ImageKernels kImageKernels = {.max_pool = MaxPool,
                                        .average_pool = AveragePool,
                                        .mean_of_pixels = MeanOfPixels,
                                        .resample = Resample,
                                        .scale_channels = ScaleChannels,
                                        .add_pixels = AddPixels,
                                        .interleave = Interleave};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const ImageKernels& ImageKernelsFor(Target target) { GRAPHWELD_RETURN_TABLE(target, kImageKernels); }

}  // namespace graphweld::kernels
#endif
