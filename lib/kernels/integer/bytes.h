// What lies between the integer products of a quantized model: conversions, tables, transposes and pools.
#pragma once

#include <cstdint>

#include "kernels/conv/image.h"
#include "kernels/gemm/gemm.h"
#include "kernels/integer/byte_images.h"
#include "kernels/integer/quantization.h"
#include "kernels/target.h"

namespace graphweld::kernels {

struct FloatRange {
  float low = 0, high = 0;
};

struct ByteKernels {
  // These give the bits of QuantizeLinear and DequantizeLinear. A NaN gives the code 0.
  void (*quantize)(const float* in, const Quantization& quantization, uint8_t* out, int64_t count);
  void (*dequantize)(const uint8_t* in, const Quantization& quantization, float* out, int64_t count);
  // Like `quantize`, but each code is written as a float. `out` may be `in`.
  void (*quantize_to_floats)(const float* in, const Quantization& quantization, float* out, int64_t count);

  // The least range that holds 0 and all elements but NaN.
  FloatRange (*range)(const float* in, int64_t count);

  // out[i] = table[in[i]], for a table of 256.
  void (*look_up)(const uint8_t* in, const uint8_t* table, uint8_t* out, int64_t count);

  // out[column][row] = in[row][column]. The strides are those of the rows of each.
  void (*transpose)(const uint8_t* in, int64_t in_stride, int64_t rows, int64_t columns, uint8_t* out,
                    int64_t out_stride);

  // Each window must meet the input. A maximum has the quantization of the input, and an average `output`.
  void (*max_pool)(const ByteImages& images, const OutputBlock& block);
  void (*average_pool)(const ByteImages& images, const CountedPadding& padding, const Quantization& output,
                       const OutputBlock& block);
};

// The sum of a window with more taps could overflow.
inline constexpr int64_t kMostAveragedTaps = 1 << 23;

const ByteKernels& ByteKernelsFor(Target target);

}  // namespace graphweld::kernels
