// Dense linear algebra on the executor's product kernel. Work is cut by sizes alone, so the number of threads
// changes no bit of a result.
#pragma once

#include <cstdint>

#include "executor/runtime/thread_pool.h"
#include "kernels/target.h"

namespace graphweld::precision {

struct Machine {
  Machine(int threads, kernels::Target simd) : pool(threads), target(simd) {}

  ThreadPool pool;
  kernels::Target target;
};

// Row-major, in memory that something else owns.
struct Matrix {
  float* data = nullptr;
  int64_t rows = 0, columns = 0, stride = 0;

  float* operator[](int64_t row) const { return data + row * stride; }
  Matrix Part(int64_t row, int64_t column, int64_t part_rows, int64_t part_columns) const {
    return {data + row * stride + column, part_rows, part_columns, stride};
  }
};

enum class Orientation { kAsStored, kTransposed };

// c += factor * a b, on the calling thread.
void AddProduct(kernels::Target target, Matrix c, float factor, Matrix a, Matrix b,
                Orientation of_b = Orientation::kAsStored);

// Adds x times its transpose to the upper triangle of `gram`. What lies below the diagonal has no meaning.
void AddGram(Machine& machine, Matrix gram, Matrix x);

// Cholesky's method: turns the upper triangle of a symmetric matrix into the R with transposed(R) R equal to
// it. Returns false if the matrix is not positive definite.
bool Factorize(Machine& machine, Matrix matrix);

}  // namespace graphweld::precision
