// Pooling, resampling and channel movement on channels-last images.
//
// Ranges of rows are output rows, counted through all images.
#pragma once

#include <cstdint>

#include "kernels/gemm/gemm.h"
#include "kernels/target.h"
#include "kernels/window.h"

namespace graphweld::kernels {

// An average divides by the taps that lie in the input or within this much padding around it.
struct CountedPadding {
  int64_t top = 0;
  int64_t left = 0;
  int64_t bottom = 0;
  int64_t right = 0;
};

// An output position of one axis is input[low] * (1 - weight) + input[high] * weight.
struct Sample {
  int64_t low = 0;
  int64_t high = 0;
  float weight = 0;
};

// Of the window, only the input and output sizes are read.
struct Resampling {
  WindowedImages images;
  const Sample* rows = nullptr;
  const Sample* columns = nullptr;
  bool nearest = false;           // Only `low` is read.
  const float* addend = nullptr;  // Optional; indexed like the output.
  int64_t addend_stride = 0;
};

// Rows of a matrix that are `stride` floats apart.
struct StridedRows {
  const float* data = nullptr;
  int64_t stride = 0;
};

struct ImageKernels {
  // NaN if any tap is.
  void (*max_pool)(const WindowedImages& images, int64_t row_begin, int64_t row_end);
  void (*average_pool)(const WindowedImages& images, const CountedPadding& padding, int64_t row_begin,
                       int64_t row_end);

  // output[c] = the mean of channel c over `pixels` pixels.
  void (*mean_of_pixels)(StridedRows input, int64_t pixels, int64_t channels, float* output);

  void (*resample)(const Resampling& resampling, int64_t row_begin, int64_t row_end);

  // output[p][c] = activation(input[p][c] * scale[c] + shift[c]), and input[p][c] itself without a scale.
  void (*scale_channels)(StridedRows input, const GemmPrologue& affine, int64_t pixels, int64_t channels,
                         float* output, int64_t output_stride);

  // output[p][c] += input[p][c]. An input stride of 0 repeats one row.
  void (*add_pixels)(StridedRows input, int64_t pixels, int64_t channels, float* output,
                     int64_t output_stride);

  // output[p][c * parts + g] = inputs[g][p][c]: a channel shuffle, or with one pixel, planes made
  // channels-last.
  void (*interleave)(const StridedRows* inputs, int64_t parts, int64_t pixels, int64_t channels,
                     float* output, int64_t output_stride);
};

const ImageKernels& ImageKernelsFor(Target target);

}  // namespace graphweld::kernels
