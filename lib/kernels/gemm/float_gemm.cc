// Products in float32: "plain", and "narrow" for a convolution with so few filters that the lanes are better
// spent on the depth.
#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernels/gemm/product_kernel.h"
#include "kernels/simd/dispatch.h"
#include "support/integers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/float_gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/gemm/gemm_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

// Four columns of B that each lie along the depth, transposed in squares of four.
void PackFourColumns(const WeightMatrix& b, const float* from, float* to) {
  const hn::FixedTag<float, 4> d;
  const auto scale = hn::Set(d, b.scale);
  const int64_t stride = b.column_stride, depth = b.depth;
  int64_t k = 0;
  for (; k + 4 <= depth; k += 4) {
    const auto c0 = hn::LoadU(d, from + k), c1 = hn::LoadU(d, from + stride + k);
    const auto c2 = hn::LoadU(d, from + 2 * stride + k), c3 = hn::LoadU(d, from + 3 * stride + k);
    const auto low02 = hn::InterleaveLower(d, c0, c2), low13 = hn::InterleaveLower(d, c1, c3);
    const auto high02 = hn::InterleaveUpper(d, c0, c2), high13 = hn::InterleaveUpper(d, c1, c3);
    hn::StoreU(hn::Mul(hn::InterleaveLower(d, low02, low13), scale), d, to + k * kPanelWidth);
    hn::StoreU(hn::Mul(hn::InterleaveUpper(d, low02, low13), scale), d, to + (k + 1) * kPanelWidth);
    hn::StoreU(hn::Mul(hn::InterleaveLower(d, high02, high13), scale), d, to + (k + 2) * kPanelWidth);
    hn::StoreU(hn::Mul(hn::InterleaveUpper(d, high02, high13), scale), d, to + (k + 3) * kPanelWidth);
  }
  for (; k < depth; ++k) {
    for (int j = 0; j < 4; ++j) to[k * kPanelWidth + j] = from[j * stride + k] * b.scale;
  }
}

void PackPanel(const WeightMatrix b, const float* from, int64_t columns, float* to) {
  if (columns < kPanelWidth) std::fill_n(to, b.depth * kPanelWidth, 0.0f);
  int64_t done = 0;
  if (b.column_stride == 1) {
    const Floats scale = hn::Set(kFloats, b.scale);
    for (int64_t k = 0; k < b.depth; ++k) {
      for (int64_t j = 0; j < columns; j += kLanes) {
        const Floats values = LoadUpTo(from + k * b.depth_stride + j, columns - j);
        hn::StoreU(hn::Mul(values, scale), kFloats, to + k * kPanelWidth + j);
      }
    }
    done = columns;
  } else if (b.depth_stride == 1) {
    for (; done + 4 <= columns; done += 4) PackFourColumns(b, from + done * b.column_stride, to + done);
  }
  for (int64_t j = done; j < columns; ++j) {
    for (int64_t k = 0; k < b.depth; ++k) {
      to[k * kPanelWidth + j] = from[k * b.depth_stride + j * b.column_stride] * b.scale;
    }
  }
}

bool Pack(const WeightMatrix& b, void* packed) {
  for (int64_t j = 0; j < b.columns && b.depth > 0; j += kPanelWidth) {
    PackPanel(b, b.Column<float>(j), std::min(kPanelWidth, b.columns - j),
              static_cast<float*>(packed) + j * b.depth);
  }
  return true;
}

// Adds to `rows` rows of `c` their products with kColumns columns of B, each of which is contiguous.
template <int kColumns>
void AddDotProducts(const Gemm& gemm, const DepthBlock& block, const float* const* a, int64_t rows,
                    const float* b, float* c) {
  Floats sums[kTileRows][kColumns];
  ForEachSum(sums, kLanes, [](Floats& sum, int, int64_t, int64_t) HWY_ATTR { sum = hn::Zero(kFloats); });
  for (int64_t tap = 0; tap < block.taps; ++tap, a += kTileRows, b += block.channels) {
    ForEachVector(block.channels, [&](int64_t k, int64_t lanes) HWY_ATTR __attribute__((always_inline)) {
      Floats weights[kColumns];
      HWY_UNROLL(2)
      for (int j = 0; j < kColumns; ++j) weights[j] = LoadUpTo(b + j * gemm.b.depth + k, lanes);
      HWY_UNROLL(6)
      for (int r = 0; r < kTileRows; ++r) {
        const Floats values = LoadUpTo(a[r] + k, lanes);
        HWY_UNROLL(2)
        for (int j = 0; j < kColumns; ++j) sums[r][j] = Accumulate(values, weights[j], sums[r][j]);
      }
    });
  }
  ForEachSum(sums, kLanes, [&](Floats& sum, int r, int64_t offset, int64_t) HWY_ATTR {
    if (r < rows) c[r * gemm.c_stride + offset / kLanes] += hn::ReduceSum(kFloats, sum);
  });
}

void AddFewColumns(const Gemm& gemm, const Window& window, const OutputBlock& part, const DepthBlock& block,
                   int64_t k) {
  const float* pointers[kMaxSegments * kTileRows];
  std::fill_n(pointers, block.taps * kTileRows, kZeros);  // For the rows that a short tile lacks.
  WindowRows rows_of_a(gemm, window, block, part.row_begin);
  for (int64_t row = part.row_begin; row < part.row_end; row += kTileRows) {
    const int64_t rows = std::min<int64_t>(kTileRows, part.row_end - row);
    rows_of_a.Next(rows, pointers);
    for (int64_t j = part.column_begin; j < part.column_end; j += 2) {
      const auto add = j + 1 < part.column_end ? AddDotProducts<2> : AddDotProducts<1>;
      add(gemm, block, pointers, rows, static_cast<const float*>(gemm.b.data) + j * gemm.b.depth + k,
          ResultOf(gemm) + row * gemm.c_stride + j);
    }
  }
}

void MultiplyNarrow(const Gemm& gemm, const OutputBlock& block) {
  const Window runs = InRuns(gemm, *gemm.window);
  const GemmEpilogue& epilogue = gemm.epilogue;
  const int64_t taps = runs.Taps(), channels = gemm.b.depth / taps,
                columns = block.column_end - block.column_begin;
  const DepthBlock most = {.taps = channels > kMaxDepth ? 1 : kMaxSegments, .channels = kMaxDepth};
  for (OutputBlock part = block; part.row_begin < block.row_end; part.row_begin = part.row_end) {
    part.row_end = std::min(part.row_begin + kRowsPerPass, block.row_end);
    for (int64_t row = part.row_begin; row < part.row_end; ++row) {
      for (int64_t j = part.column_begin; j < part.column_end; ++j) {
        ResultOf(gemm)[row * gemm.c_stride + j] =
            (epilogue.bias ? epilogue.bias[j] : 0) +
            (epilogue.residual ? epilogue.residual[row * epilogue.residual_stride + j] : 0);
      }
    }
    ForEachDepthBlock(most, taps, channels, [&](const DepthBlock& depths, int64_t k) HWY_ATTR {
      AddFewColumns(gemm, runs, part, depths, k);
    });
    if (float* c = ResultOf(gemm) + part.row_begin * gemm.c_stride + part.column_begin;
        epilogue.activation.kind == ActivationKind::kClamp && !epilogue.Rescales()) {
      ActivateRows(epilogue.activation, c, gemm.c_stride, c, gemm.c_stride, part.row_end - part.row_begin,
                   columns);
    }
    FinishBlock(epilogue, ResultOf(gemm), gemm.c_stride, part);
  }
}

// Each column costs a sum across the lanes, which only a deep product repays.
Fit FitOfNarrow(const ProductShape& shape) {
  const bool narrow = shape.window && shape.groups == 1 && !shape.has_prologue &&
                      shape.columns <= kPanelWidth / 8 && shape.depth >= 24 * shape.columns &&
                      shape.depth >= 8 * shape.window->Taps();
  return narrow ? Fit::kPreferred : Fit::kUnfit;
}

int64_t NarrowBytes(const ProductShape& shape) {
  return shape.columns * shape.depth * int64_t{sizeof(float)};
}

// As [column][depth].
bool PackNarrow(const WeightMatrix& b, void* packed) {
  auto* to = static_cast<float*>(packed);
  for (int64_t j = 0; j < b.columns; ++j) {
    for (int64_t k = 0; k < b.depth; ++k) *to++ = b.Column<float>(j)[k * b.depth_stride] * b.scale;
  }
  return true;
}

}  // namespace

constexpr ProductKernel kFloatKernels[] = {KernelOnTiles<float>("plain", ElementType::kFloat32, Pack),
                                           {.name = "narrow",
                                            .left = {ElementType::kFloat32},
                                            .weights = {ElementType::kFloat32},
                                            .result = ElementType::kFloat32,
                                            .tile_rows = kTileRows,
                                            .panel_width = kPanelWidth,
                                            .fuses = kWholeEpilogue,
                                            .fit = FitOfNarrow,
                                            .packed_bytes = NarrowBytes,
                                            .pack = PackNarrow,
                                            .multiply = MultiplyNarrow}};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

std::span<const ProductKernel> FloatKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kFloatKernels);
}

}  // namespace graphweld::kernels
#endif
