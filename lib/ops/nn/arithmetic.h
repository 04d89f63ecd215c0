// The arithmetic in double that the reference kernels of several families share.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "support/tensor.h"

namespace graphweld {

// Throws kLimit where a tensor of this size would.
std::vector<double> ZeroDoubles(const Dims& dims);

// Element (row, column) is data[row * row_stride + column * column_stride].
struct MatrixView {
  const double* data = nullptr;
  int64_t row_stride = 0, column_stride = 1;
  MatrixView Transposed() const { return {data, column_stride, row_stride}; }
};

// c[m, n] += a[m, k] * b[k, n]. Every sum runs in the order of k, so the bits are the same on every CPU.
void MultiplyAdd(int64_t m, int64_t n, int64_t k, MatrixView a, MatrixView b, double* c, int64_t c_stride);

// In place. A row of nothing but -infinity gives NaN.
void Softmax(std::span<double> row);

// Keys' cubic convolution kernel with the coefficient a, at a distance of zero or more.
double CubicWeight(double distance, double a);

}  // namespace graphweld
