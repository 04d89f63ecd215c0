#include "precision/fit/matrix.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/gemm/product_kernel.h"
#include "support/integers.h"
#include "support/tensor.h"

namespace graphweld::precision {
namespace {

constexpr int64_t kTaskColumns = 128;
// The rows of a Cholesky factor that are eliminated by plain loops, between two products.
constexpr int64_t kFactorRows = 32;

void AddScaled(float* __restrict to, float factor, const float* __restrict from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] += factor * from[i];
}

// Finishes the columns of a band of rows from `begin` to `end`, once its square at the left is finished.
void EliminateInBand(Matrix band, int64_t begin, int64_t end) {
  for (int64_t k = 0; k < band.rows; ++k) {
    for (int64_t j = 0; j < k; ++j) AddScaled(band[k] + begin, -band[j][k], band[j] + begin, end - begin);
    const float inverse = 1 / band[k][k];
    for (int64_t column = begin; column < end; ++column) band[k][column] *= inverse;
  }
}

bool FactorizeSquare(Matrix square) {
  for (int64_t k = 0; k < square.rows; ++k) {
    for (int64_t j = 0; j < k; ++j) AddScaled(square[k] + k, -square[j][k], square[j] + k, square.rows - k);
    if (!(square[k][k] > 0) || std::isinf(square[k][k])) return false;
    const float root = std::sqrt(square[k][k]);
    for (int64_t column = k; column < square.rows; ++column) square[k][column] /= root;
  }
  return true;
}

}  // namespace

void AddProduct(kernels::Target target, Matrix c, float factor, Matrix a, Matrix b, Orientation of_b) {
  if (c.rows == 0 || c.columns == 0 || a.columns == 0) return;
  const kernels::ProductKernel& kernel = kernels::FloatKernelsFor(target).front();
  const bool transposes = of_b == Orientation::kTransposed;
  Tensor packed(ElementType::kUint8, {kernel.packed_bytes({.depth = a.columns, .columns = c.columns})});
  kernel.pack({b.data, a.columns, c.columns, transposes ? 1 : b.stride, transposes ? b.stride : 1},
              packed.mutable_bytes().data());
  std::vector<float> product(c.rows * c.columns);
  kernel.multiply(
      {a.data, a.stride, {packed.bytes().data(), a.columns, c.columns}, product.data(), c.columns},
      {0, c.rows, 0, c.columns});
  for (int64_t row = 0; row < c.rows; ++row) AddScaled(c[row], factor, &product[row * c.columns], c.columns);
}

void AddGram(Machine& machine, Matrix gram, Matrix x) {
  machine.pool.ParallelFor(CeilDiv(x.rows, kTaskColumns), [&](int64_t task, int) {
    const int64_t begin = task * kTaskColumns, end = std::min(begin + kTaskColumns, x.rows);
    AddProduct(machine.target, gram.Part(0, begin, end, end - begin), 1, x.Part(0, 0, end, x.columns),
               x.Part(begin, 0, end - begin, x.columns), Orientation::kTransposed);
  });
}

bool Factorize(Machine& machine, Matrix matrix) {
  const int64_t size = matrix.rows;
  std::vector<float> storage(kFactorRows * size);
  for (int64_t done = 0; done < size; done += kFactorRows) {
    const int64_t rows = std::min(kFactorRows, size - done), rest = size - done - rows;
    const Matrix band = matrix.Part(done, done, rows, size - done), above{storage.data(), rows, done, size};
    for (int64_t j = 0; j < done; ++j) {
      for (int64_t k = 0; k < rows; ++k) above[k][j] = matrix[j][done + k];
    }
    const auto subtract_above = [&](int64_t begin, int64_t end) {
      AddProduct(machine.target, band.Part(0, begin, rows, end - begin), -1, above,
                 matrix.Part(0, done + begin, done, end - begin));
    };
    subtract_above(0, rows);
    if (!FactorizeSquare(band.Part(0, 0, rows, rows))) return false;
    machine.pool.ParallelFor(CeilDiv(rest, kTaskColumns), [&](int64_t task, int) {
      const int64_t begin = rows + task * kTaskColumns, end = std::min(begin + kTaskColumns, band.columns);
      subtract_above(begin, end);
      EliminateInBand(band, begin, end);
    });
  }
  return true;
}

}  // namespace graphweld::precision
