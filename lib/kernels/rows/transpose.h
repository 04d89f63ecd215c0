// Transposing a matrix of four-byte elements, and permuting its columns.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/target.h"

namespace graphweld::kernels {

// A vector of an output row takes some of its lanes from the vector at `from` in the input row.
struct LaneSource {
  int32_t lanes[16];  // For each lane, that of the input; negative to keep what an earlier source gave.
  int32_t from;
  int32_t to;  // Where the output vector begins, in the last of its sources; negative in the others.
};

struct TransposeKernels {
  int64_t lanes;
  // out[c * out_stride + r] = in[r * in_stride + c] for r < rows and c < columns. Strides count elements.
  // Bits are moved unchanged, so any type of four bytes will do. The matrices must not overlap.
  void (*transpose)(const float* in, int64_t in_stride, int64_t rows, int64_t columns, float* out,
                    int64_t out_stride);

  // Applies the sources in order to each row.
  void (*permute)(const float* in, int64_t in_stride, int64_t rows, std::span<const LaneSource> sources,
                  float* out, int64_t out_stride);
};

const TransposeKernels& TransposeKernelsFor(Target target);

}  // namespace graphweld::kernels
