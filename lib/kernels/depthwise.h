// Depthwise convolution of channels-last images: one filter per channel.
#pragma once

#include <cstdint>

#include "kernels/gemm.h"
#include "kernels/target.h"
#include "kernels/window.h"

namespace graphweld::kernels {

struct DepthwiseKernels {
  int64_t (*packed_size)(int64_t channels, int64_t taps);

  // `filter` is [channel][tap], as ONNX has it.
  void (*pack)(const float* filter, int64_t channels, int64_t taps, float* packed);

  // The output rows [row_begin, row_end), counted through all images. Taps in the padding are left out.
  // Windows 3, 5 or 7 taps wide at a horizontal stride of 1 or 2 slide through registers.
  void (*convolve)(const WindowedImages& images, const float* packed, const GemmEpilogue& epilogue,
                   int64_t row_begin, int64_t row_end);
};

const DepthwiseKernels& DepthwiseKernelsFor(Target target);

}  // namespace graphweld::kernels
