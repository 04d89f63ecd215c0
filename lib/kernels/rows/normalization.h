// Softmax, and the operators that bring a row to zero mean and unit variance.
#pragma once

#include <cstdint>

#include "kernels/target.h"

namespace graphweld::kernels {

// out = (x - mean(x)) / sqrt(variance(x) + epsilon) * scale + bias for each row of x = in + addend.
// Rows are contiguous. Null pointers are left out. `out` and `sum` may be the same memory as an input.
struct RowNorm {
  const float* in = nullptr;
  const float* addend = nullptr;
  const float* scale = nullptr;  // One per column, as is `bias`.
  const float* bias = nullptr;
  float* sum = nullptr;  // Receives x when there is an addend.
  float* out = nullptr;
  int64_t columns = 0;
  float epsilon = 0;
  bool centered = true;  // False takes the mean as zero: RMS normalization.
};

struct Moments {
  float mean = 0;
  float variance = 0;
};

struct NormalizationKernels {
  // Softmax or its logarithm along each contiguous row. `out` may be `in`.
  void (*softmax_rows)(const float* in, float* out, int64_t rows, int64_t length, bool logarithm);

  // The same down each of `columns` columns of `length` rows that are `stride` apart.
  void (*softmax_columns)(const float* in, float* out, int64_t length, int64_t stride, int64_t columns,
                          bool logarithm);

  void (*normalize_rows)(const RowNorm& norm, int64_t row_begin, int64_t row_end);

  // In two passes, so that a mean far from zero does not cancel the variance.
  Moments (*moments)(const float* in, int64_t count);

  // out = (in - mean) * scale + shift
  void (*standardize)(const float* in, float* out, int64_t count, float mean, float scale, float shift);

  // The same two for the columns of a dense matrix, with an element of each array for each column.
  void (*column_moments)(const float* in, int64_t rows, int64_t columns, float* means, float* variances);
  void (*standardize_columns)(const float* in, float* out, int64_t rows, int64_t columns, const float* means,
                              const float* scales, const float* shifts);
};

const NormalizationKernels& NormalizationKernelsFor(Target target);

}  // namespace graphweld::kernels
