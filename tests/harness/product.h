// Runs any product kernel through its descriptor.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/gemm/product_kernel.h"

namespace graphweld::kernels {

// The dense result for `rows` dense rows at gemm.a, or nothing when the kernel refuses the weights.
template <typename Result>
std::optional<std::vector<Result>> ProductOn(const ProductKernel& kernel, Gemm gemm, int64_t rows,
                                             const WeightMatrix& b) {
  struct alignas(64) Line {
    uint64_t bits[8] = {~0ull, ~0ull, ~0ull, ~0ull,
                        ~0ull, ~0ull, ~0ull, ~0ull};  // NaN where a kernel fails to write.
  };
  std::vector<Line> packed(
      kernel.packed_bytes(
          {.depth = b.depth, .columns = b.columns, .weights = b.type, .block_size = b.block_size}) /
          sizeof(Line) +
      1),
      packed_rows;
  if (!kernel.pack(b, packed.data())) return std::nullopt;
  std::vector<Result> c(rows * b.columns, static_cast<Result>(12345));
  gemm.a_stride = b.depth;
  gemm.b = {packed.data(), b.depth, b.columns};
  gemm.c = c.data();
  gemm.c_stride = b.columns;
  if (kernel.pack_rows) {
    packed_rows.resize(kernel.packed_rows_bytes(rows, b.depth) / sizeof(Line) + 1);
    kernel.pack_rows(gemm, rows, packed_rows.data());
    gemm.a = packed_rows.data();
  }
  kernel.multiply(gemm, {0, rows, 0, b.columns});
  return c;
}

}  // namespace graphweld::kernels
