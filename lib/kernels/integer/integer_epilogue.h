// What an integer kernel does with its sums, before and after the float epilogue of GemmEpilogue:
//
//   sums + offsets                          an int32 result ends here,
//   * (factor * scales), GemmEpilogue       a float result here,
//   each requantization in turn             and a result of bytes here.
//
// A float result has the bits of separate Cast, Mul and Add nodes. A requantization folds its scales into one
// factor, so it may round a number that lies within a float's precision of a tie the other way.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "kernels/integer/quantization.h"

namespace graphweld::kernels {

// codes = table[quantize(clamp(x * scales + bias + addend))]. For the first requantization of a product, x is
// its float result, which has its scales and bias already. For a later one, x is what the codes before it
// stand for.
struct Requantization {
  Quantization input;                              // Of the codes before it.
  const float *scales = nullptr, *bias = nullptr;  // Each optional; one for each column.
  const uint8_t* addend = nullptr;  // Optional; indexed like C. Not after a residual or an activation.
  int64_t addend_stride = 0;
  Quantization addend_quantization;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  Quantization output;
  const uint8_t* table = nullptr;  // Optional; 256 codes, indexed by a code's bits.
};

// A quantized linear layer rounds after its product, after its bias and after its residual.
inline constexpr int kMostRequantizations = 3;

struct IntegerEpilogue {
  const int32_t* offsets = nullptr;  // Optional; one for each column.
  const float* scales = nullptr;     // One for each column. Null leaves the result int32.
  float factor = 1;
  int requantization_count = 0;
  std::array<Requantization, kMostRequantizations> requantizations;
};

}  // namespace graphweld::kernels
