// Convolution of channels-last images whose groups lie within a vector: depthwise, where `group` is 1, or
// with `group` channels and as many filters in each group. `group` divides `lanes`.
#pragma once

#include <cstdint>

#include "kernels/gemm/gemm.h"
#include "kernels/target.h"
#include "kernels/window.h"

namespace graphweld::kernels {

struct DepthwiseKernels {
  int64_t lanes;

  int64_t (*packed_size)(int64_t channels, int64_t group, int64_t taps);

  // `filter` is [filter][channel of its group][tap], as ONNX has it.
  void (*pack)(const float* filter, int64_t channels, int64_t group, int64_t taps, float* packed);

  // The output rows [row_begin, row_end), counted through all images. Depthwise windows 3, 5 or 7 taps wide
  // at a horizontal stride of 1 or 2 slide through registers.
  void (*convolve)(const WindowedImages& images, int64_t group, const float* packed,
                   const GemmEpilogue& epilogue, int64_t row_begin, int64_t row_end);
};

const DepthwiseKernels& DepthwiseKernelsFor(Target target);

}  // namespace graphweld::kernels
