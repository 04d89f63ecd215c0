// Products with constant weights in two thirds of the multiplications, for cores whose adders would be idle.
//
// Winograd (1968): a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1, where the sums of a0 a1 along a row of
// A and of b0 b1 down a column of B are taken once. Of every three terms two are paired so and one is not,
// which gives the multipliers and the adders equal work.
//
// Adding a to b loses the smaller one unless they are of one size (Brent, 1970). So the rows and columns of B
// are scaled to a root mean square near 1, A's columns by the inverse and its rows to 1 as well, all by
// powers of two. Weights that this leaves uneven (sparse, banded, triangular) are refused. The error is then
// that of an ordinary float32 product of dense operands; see docs/performance.md. A row of A with NaN,
// infinity or an extreme size is multiplied in the ordinary way. Each row's result depends on that row alone.
#pragma once

#include <cstdint>

#include "kernels/gemm.h"
#include "kernels/target.h"

namespace graphweld::kernels {

// B after scaling and packing. Does not own `data`.
struct PairedMatrix {
  const float* data = nullptr;
  int64_t depth = 0;
  int64_t columns = 0;
};

struct PairedGemm {
  const float* packed_a = nullptr;  // From `pack_rows` with the same `b`.
  int64_t rows = 0;
  PairedMatrix b;
  float* c = nullptr;
  int64_t c_stride = 0;
  GemmEpilogue epilogue;
};

// Packed operands are aligned to 64 bytes. Their sizes count floats.
struct PairedGemmKernels {
  static constexpr int64_t kPanelWidth = 32;
  static constexpr int64_t kTileRows = 8;

  int64_t (*packed_size)(int64_t depth, int64_t columns);
  // False when the weights are not finite and evenly dense.
  bool (*pack)(const StridedMatrix& b, float* packed);

  int64_t (*packed_rows_size)(int64_t rows, int64_t depth);
  void (*pack_rows)(const float* a, int64_t a_stride, int64_t rows, const PairedMatrix& b, float* packed);

  // All rows of these columns of C. `column_begin` is a multiple of kPanelWidth.
  void (*multiply)(const PairedGemm& gemm, int64_t column_begin, int64_t column_end);
};

// Null unless the target has the registers for it, which only AVX3 does.
const PairedGemmKernels* PairedGemmKernelsFor(Target target);

// Whether this CPU adds wide vectors in other units than those that multiply them, as AMD's Zen does.
bool HasSeparateAdders();

}  // namespace graphweld::kernels
