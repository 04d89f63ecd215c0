// Rows of activations times a constant matrix: the choice of a kernel, its packed weights, and the split of
// the work among threads.
#pragma once

#include <cstdint>

#include "executor/lowering.h"
#include "kernels/gemm.h"
#include "kernels/paired_gemm.h"

namespace graphweld {

class WeightProduct {
 public:
  // Packs the weights now, for products of `rows` rows within the steps of the node being lowered.
  WeightProduct(Lowering& lowering, const kernels::StridedMatrix& weights, int64_t rows);

  bool paired() const { return paired_ != nullptr; }

  void Run(ThreadPool& pool, const float* a, int64_t a_stride, float* c, int64_t c_stride,
           const kernels::GemmEpilogue& epilogue) const;

 private:
  void Split(int threads, int64_t most_rows, int64_t tile_rows, int64_t panel_width);
  kernels::OutputBlock BlockOf(int64_t task) const;

  int64_t rows_, depth_, columns_;
  const kernels::GemmKernels* plain_;
  const kernels::PairedGemmKernels* paired_ = nullptr;
  float* packed_;
  Scratch scratch_;  // A cache line that says which rows are packed, and those rows.

  int64_t tile_rows_ = 0, row_blocks_ = 0;
  int64_t panel_width_ = 0, column_blocks_ = 0;
};

}  // namespace graphweld
