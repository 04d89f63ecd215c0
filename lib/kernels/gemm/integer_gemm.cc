// Products of 8-bit integers with zero points, summed in int32. Less their zero points both factors fit
// int16, so pairwise multiply-adds never saturate, and the sums are equal on every target. The weights stay
// bytes.
#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernels/gemm/product_kernel.h"
#include "kernels/simd/dispatch.h"
#include "support/integers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/integer_gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

constexpr hn::Repartition<int32_t, FloatTag> kSums;
constexpr hn::Repartition<int16_t, FloatTag> kFactors;
constexpr hn::Rebind<uint8_t, decltype(kFactors)> kBytes;

// Four rows of two vectors leave eight of 16 registers for the weights, their zero points and a product.
constexpr int kHeight = 4;
constexpr int kVectors = 2;
constexpr int64_t kWidth = kVectors * kLanes;
constexpr int64_t kPairBytes = 2 * kWidth;

// A panel is [pair of rows][column][2], after one such pair that holds the zero points. Signed weights and
// their zero points are moved up by 128, so that the kernel reads one type.
int64_t PanelBytes(int64_t depth) { return (1 + CeilDiv(depth, 2)) * kPairBytes; }
int64_t PackedBytes(const ProductShape& shape) {
  return CeilDiv(shape.columns, kWidth) * PanelBytes(shape.depth);
}

bool Pack(const WeightMatrix& b, void* packed) {
  const int shift = b.type == ElementType::kInt8 ? 128 : 0;
  for (int64_t first = 0; first < b.columns; first += kWidth) {
    uint8_t* const panel = static_cast<uint8_t*>(packed) + first / kWidth * PanelBytes(b.depth);
    std::fill_n(panel, PanelBytes(b.depth), 0);
    const int64_t columns = std::min(kWidth, b.columns - first);
    for (int64_t j = 0; j < columns; ++j) {
      panel[2 * j] = panel[2 * j + 1] = (b.zero_points ? b.zero_points[first + j] : 0) + shift;
    }
    for (int64_t k = 0; k < b.depth; ++k) {
      const uint8_t* from = b.Column<uint8_t>(first) + k * b.depth_stride;
      uint8_t* const to = panel + (1 + k / 2) * kPairBytes + k % 2;
      for (int64_t j = 0; j < columns; ++j) to[2 * j] = from[j * b.column_stride] ^ shift;
    }
  }
  return true;
}

// Rows of A are packed as int16 less their zero point, filled up with a zero to whole pairs.
int64_t PackedRowsBytes(int64_t rows, int64_t depth) {
  return rows * RoundUp(depth, 2) * int64_t{sizeof(int16_t)};
}

void PackRows(const Gemm& gemm, int64_t rows, void* packed) {
  const int64_t depth = gemm.b.depth, padded = RoundUp(depth, 2);
  const int shift = gemm.a_is_signed ? 128 : 0;
  const auto zero = static_cast<int16_t>(gemm.a_zero_point + shift);
  for (int64_t row = 0; row < rows; ++row) {
    const uint8_t* const from = static_cast<const uint8_t*>(gemm.a) + row * gemm.a_stride;
    int16_t* const to = static_cast<int16_t*>(packed) + row * padded;
    int64_t k = 0;
    for (; k + 2 * kLanes <= depth; k += 2 * kLanes) {
      const auto bytes = hn::Xor(hn::LoadU(kBytes, from + k), hn::Set(kBytes, shift));
      hn::StoreU(hn::Sub(hn::PromoteTo(kFactors, bytes), hn::Set(kFactors, zero)), kFactors, to + k);
    }
    for (; k < depth; ++k) to[k] = static_cast<int16_t>((from[k] ^ shift) - zero);
    if (padded > depth) to[depth] = 0;
  }
}

template <int kRows>
void MultiplyTile(const int16_t* a, int64_t depth, const uint8_t* panel, int32_t* c, int64_t c_stride,
                  int64_t columns) {
  const auto load = [&](int v) HWY_ATTR {
    return hn::PromoteTo(kFactors, hn::LoadU(kBytes, panel + 2 * v * kLanes));
  };
  const hn::Vec<decltype(kFactors)> zeros[kVectors] = {load(0), load(1)};
  hn::Vec<decltype(kSums)> sums[kRows][kVectors];
  HWY_UNROLL(8)
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(kSums);
  for (int64_t k = 0; k < depth; k += 2) {
    panel += kPairBytes;
    const hn::Vec<decltype(kFactors)> weights[kVectors] = {hn::Sub(load(0), zeros[0]),
                                                           hn::Sub(load(1), zeros[1])};
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) {
      int32_t pair = 0;
      std::memcpy(&pair, a + r * depth + k, sizeof(pair));
      const auto left = hn::BitCast(kFactors, hn::Set(kSums, pair));
      HWY_UNROLL(2)
      for (int v = 0; v < kVectors; ++v)
        sums[r][v] = hn::Add(sums[r][v], hn::WidenMulPairwiseAdd(kSums, left, weights[v]));
    }
  }
  HWY_UNROLL(8)
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int64_t column = i % kVectors * kLanes;
    int32_t* const row = c + i / kVectors * c_stride;
    if (column + kLanes <= columns) {
      hn::StoreU(sums[i / kVectors][i % kVectors], kSums, row + column);
    } else if (column < columns) {
      hn::StoreN(sums[i / kVectors][i % kVectors], kSums, row + column, columns - column);
    }
  }
}

// A panel stays in L1 while the packed rows pass by it from L2.
void Multiply(const Gemm& gemm, const OutputBlock& block) {
  static constexpr decltype(&MultiplyTile<1>) kByRows[kHeight] = {MultiplyTile<1>, MultiplyTile<2>,
                                                                  MultiplyTile<3>, MultiplyTile<4>};
  const int64_t depth = RoundUp(gemm.b.depth, 2);
  for (int64_t column = block.column_begin; column < block.column_end; column += kWidth) {
    const uint8_t* const panel =
        static_cast<const uint8_t*>(gemm.b.data) + column / kWidth * PanelBytes(depth);
    for (int64_t row = block.row_begin; row < block.row_end; row += kHeight) {
      kByRows[std::min<int64_t>(kHeight, block.row_end - row) - 1](
          static_cast<const int16_t*>(gemm.a) + row * depth, depth, panel,
          static_cast<int32_t*>(gemm.c) + row * gemm.c_stride + column, gemm.c_stride,
          block.column_end - column);
    }
  }
}

// The zero points are one for each column, and the sums stay unscaled.
Fit FitOf(const ProductShape& shape) {
  return shape.scaled || shape.block_size > 0 ? Fit::kUnfit : Fit::kBaseline;
}

}  // namespace

constexpr ProductKernel kIntegerKernels[] = {{.name = "integer",
                                              .left = {ElementType::kUint8, ElementType::kInt8},
                                              .weights = {ElementType::kUint8, ElementType::kInt8},
                                              .result = ElementType::kInt32,
                                              .tile_rows = kHeight,
                                              .panel_width = kWidth,
                                              .fit = FitOf,
                                              .packed_bytes = PackedBytes,
                                              .pack = Pack,
                                              .packed_rows_bytes = PackedRowsBytes,
                                              .pack_rows = PackRows,
                                              .multiply = Multiply}};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

std::span<const ProductKernel> IntegerKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kIntegerKernels);
}

}  // namespace graphweld::kernels
#endif
