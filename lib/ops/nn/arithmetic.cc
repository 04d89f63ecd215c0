#include "ops/nn/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/error.h"

namespace graphweld {
namespace {

// Two lanes, which every x86-64 and Arm CPU has. A 4x4 tile of sums takes half of the 16 registers.
using Pair = double __attribute__((vector_size(16)));
constexpr int64_t kTile = 4;
constexpr int64_t kRowsPerBlock = 64;  // Of a, which stay in L2 while the panels of b pass.

// `panel` holds four columns of b, row by row. Rows past `rows` repeat the last one and are not stored.
void MultiplyTile(int64_t rows, int64_t columns, MatrixView a, std::span<const Pair> panel, double* c,
                  int64_t c_stride) {
  const auto row = [&](int64_t i) { return a.data + std::min(i, rows - 1) * a.row_stride; };
  const double *a0 = row(0), *a1 = row(1), *a2 = row(2), *a3 = row(3);
  Pair left0{}, left1{}, left2{}, left3{}, right0{}, right1{}, right2{}, right3{};
  int64_t at = 0;
  for (const Pair *b = panel.data(), *end = b + panel.size(); b != end; b += 2, at += a.column_stride) {
    left0 += a0[at] * b[0];
    right0 += a0[at] * b[1];
    left1 += a1[at] * b[0];
    right1 += a1[at] * b[1];
    left2 += a2[at] * b[0];
    right2 += a2[at] * b[1];
    left3 += a3[at] * b[0];
    right3 += a3[at] * b[1];
  }
  const Pair sums[kTile][2] = {{left0, right0}, {left1, right1}, {left2, right2}, {left3, right3}};
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) c[i * c_stride + j] += sums[i][j / 2][j % 2];
  }
}

}  // namespace

std::vector<double> ZeroDoubles(const Dims& dims) {
  const int64_t bytes = ByteSizeOf(ElementType::kFloat64, dims);
  if (bytes > kMaxAllocationBytes) {
    Fail(ErrorKind::kLimit, "a result of shape ", ListText(dims), " is too large to evaluate");
  }
  return std::vector<double>(bytes / sizeof(double));
}

void MultiplyAdd(int64_t m, int64_t n, int64_t k, MatrixView a, MatrixView b, double* c, int64_t c_stride) {
  if (m == 0 || n == 0 || k == 0) return;
  std::vector<Pair> panel(2 * k);
  for (int64_t block = 0; block < m; block += kRowsPerBlock) {
    for (int64_t j = 0; j < n; j += kTile) {
      const auto column = [&](int64_t offset) { return std::min(j + offset, n - 1) * b.column_stride; };
      const int64_t b0 = column(0), b1 = column(1), b2 = column(2), b3 = column(3);
      for (int64_t p = 0; p < k; ++p) {
        const double* row = b.data + p * b.row_stride;
        panel[2 * p] = Pair{row[b0], row[b1]};
        panel[2 * p + 1] = Pair{row[b2], row[b3]};
      }
      for (int64_t i = block; i < std::min(m, block + kRowsPerBlock); i += kTile) {
        const MatrixView rows{a.data + i * a.row_stride, a.row_stride, a.column_stride};
        MultiplyTile(std::min(kTile, m - i), std::min(kTile, n - j), rows, panel, c + i * c_stride + j,
                     c_stride);
      }
    }
  }
}

void Softmax(std::span<double> row) {
  double largest = -std::numeric_limits<double>::infinity(), total = 0;
  for (double x : row) largest = std::max(largest, x);
  for (double& x : row) total += x = std::exp(x - largest);
  for (double& x : row) x /= total;
}

double CubicWeight(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? (((distance - 5) * distance + 8) * distance - 4) * a : 0;
}

}  // namespace graphweld
