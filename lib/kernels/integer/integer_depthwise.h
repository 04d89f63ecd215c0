// Depthwise convolution of one-byte codes, summed exactly in int32, with the epilogue of the integer product.
#pragma once

#include <cstdint>

#include "kernels/gemm/product_kernel.h"
#include "kernels/integer/byte_images.h"
#include "kernels/target.h"

namespace graphweld::kernels {

struct IntegerDepthwiseKernels {
  int64_t strip;  // Blocks begin at a multiple of this many channels.

  // `symmetric` promises int8 weights whose zero points are all 0.
  int64_t (*packed_bytes)(const Window& window, int64_t channels, bool symmetric);
  // The rows of `weights` are the taps, and its columns the channels. `packed` is zeroed and aligned.
  void (*pack)(const WeightMatrix& weights, const Window& window, void* packed);

  int64_t (*scratch_bytes)(const Window& window);
  // The rows of the epilogue are the output pixels of all images. Padding is the input's zero point.
  void (*convolve)(const ByteImages& images, const void* packed, const GemmEpilogue& epilogue,
                   const OutputBlock& block, void* scratch);
};

const IntegerDepthwiseKernels& IntegerDepthwiseKernelsFor(Target target);

}  // namespace graphweld::kernels
