// Reductions of floats along one axis.
#pragma once

#include <cstdint>

#include "kernels/target.h"

namespace graphweld::kernels {

// Each means what the ONNX operator Reduce... does. kMax and kMin give NaN if any element is NaN.
enum class ReduceOp : uint8_t { kSum, kMean, kMax, kMin, kProd, kSumSquare, kL1, kL2 };

// Long axes are reduced pairwise, so that rounding errors grow with the logarithm of `length`.
struct ReduceKernels {
  // out[r] reduces in[r * length + i] over i < length, for r < rows.
  void (*inner)(ReduceOp op, const float* in, int64_t rows, int64_t length, float* out);

  // out[c] reduces in[i * stride + c] over i < length, for c < columns.
  void (*outer)(ReduceOp op, const float* in, int64_t length, int64_t stride, int64_t columns, float* out);
};

const ReduceKernels& ReduceKernelsFor(Target target);

}  // namespace graphweld::kernels
