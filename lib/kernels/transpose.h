// Transposing a matrix of four-byte elements.
#pragma once

#include <cstdint>

#include "kernels/target.h"

namespace graphweld::kernels {

struct TransposeKernels {
  // out[c * out_stride + r] = in[r * in_stride + c] for r < rows and c < columns. Strides count elements.
  // Bits are moved unchanged, so any type of four bytes will do. The matrices must not overlap.
  void (*transpose)(const float* in, int64_t in_stride, int64_t rows, int64_t columns, float* out,
                    int64_t out_stride);
};

const TransposeKernels& TransposeKernelsFor(Target target);

}  // namespace graphweld::kernels
