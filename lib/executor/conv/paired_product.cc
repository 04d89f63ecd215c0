#include "executor/conv/paired_product.h"

#include <algorithm>
#include <string>
#include <vector>

#include "support/integers.h"
#include "support/text.h"

namespace graphweld {
namespace {

using kernels::Gemm;
using kernels::Window;
using kernels::WindowAxis;

constexpr int64_t kTileRows = kernels::PairedGemmKernels::kTileRows;

// Pairing saves up to 30%. Packing a row costs as much as 16 more columns, or 24 if it is unfolded first, and
// scaling a tile as much as 20 more steps of depth.
bool PairingPays(const LayerShape& shape, int64_t depth) {
  if (!kernels::HasSeparateAdders() || shape.OutputPixels() < 2 * kTileRows) return false;
  const double steps = 0.7 * static_cast<double>(RoundUp(depth, 6)) + 20;
  const int64_t packing = shape.window.IsIdentity() ? 16 : 24;
  return steps *
             static_cast<double>(RoundUp(shape.filters, kernels::PairedGemmKernels::kPanelWidth) + packing) <
         static_cast<double>((depth + 4) * RoundUp(shape.filters, 8));
}

// Writes the window of an output pixel as [tap][channel].
void Unfold(const Gemm& gemm, const Window& window, int64_t pixel, float* to) {
  const WindowAxis &height = window.height, &width = window.width;
  const int64_t channels = gemm.depth / window.Taps(), image = pixel / window.OutputPixels();
  const int64_t top = height.Start(pixel / width.output % height.output),
                left = width.Start(pixel % width.output);
  const int64_t first_y = height.FirstTap(top), end_y = height.EndTap(top);
  const int64_t first_x = width.FirstTap(left), end_x = width.EndTap(left);
  if (end_y - first_y < height.taps || end_x - first_x < width.taps) std::fill_n(to, gemm.depth, 0.0f);
  const int64_t run = gemm.a_stride == channels && width.dilation == 1 ? end_x - first_x : 1;
  for (int64_t y = first_y; y < end_y; ++y) {
    const int64_t row = (image * height.input + top + y * height.dilation) * width.input + left;
    for (int64_t x = first_x; x < end_x; x += run) {
      std::copy_n(gemm.a + (row + x * width.dilation) * gemm.a_stride, run * channels,
                  to + (y * width.taps + x) * channels);
    }
  }
}

}  // namespace

int64_t PairedProduct::Choose(Lowering& lowering, const LayerShape& shape) {
  const kernels::PairedGemmKernels* kernels = kernels::PairedGemmKernelsFor(lowering.target());
  const int64_t depth = shape.channels * shape.window.Taps();
  if (kernels == nullptr || depth < 48 || shape.filters < 32 || shape.OutputPixels() < kTileRows) return 0;
  std::vector<std::string> ways = {"plain", "paired"};
  if (PairingPays(shape, depth)) std::swap(ways[0], ways[1]);
  const bool paired = ways[lowering.Choose(StrCat("conv product ", shape.ToString()), ways)] == "paired";
  return paired ? kernels->packed_size(depth, shape.filters) : 0;
}

std::optional<PairedProduct> PairedProduct::Make(Lowering& lowering, const kernels::StridedMatrix& weights,
                                                 float* packed) {
  if (!kernels::PairedGemmKernelsFor(lowering.target())->pack(weights, packed)) return {};
  return PairedProduct(lowering, {packed, weights.depth, weights.columns});
}

PairedProduct::PairedProduct(Lowering& lowering, const kernels::PairedMatrix& weights)
    : kernels_(kernels::PairedGemmKernelsFor(lowering.target())),
      images_(&kernels::ImageKernelsFor(lowering.target())),
      weights_(weights) {
  // Each block of rows reads all the weights. Those that stay in L2 need few rows; others, enough to hide
  // memory.
  const int64_t cache = kernels::Level2CacheBytes() / sizeof(float);
  const int64_t fewest = weights.depth * weights.columns <= cache / 2 ? 32 : 104;
  most_rows_ = RoundUp(std::clamp<int64_t>(cache / 4 / weights.depth, fewest, 256), kTileRows);
  scratch_ = lowering.ScratchPerWorker(
      (kernels_->packed_rows_size(most_rows_, weights.depth) + kTileRows * weights.depth) * sizeof(float));
}

void PairedProduct::PackTile(const Gemm& gemm, const Window& window, int64_t row, int64_t rows, float* tile,
                             float* packed) const {
  const int64_t depth = weights_.depth;
  if (!window.IsIdentity()) {
    for (int64_t r = 0; r < rows; ++r) Unfold(gemm, window, row + r, tile + r * depth);
  } else if (gemm.prologue.scale != nullptr) {
    images_->scale_channels({gemm.a + row * gemm.a_stride, gemm.a_stride}, gemm.prologue, rows, depth, tile,
                            depth);
  } else {
    return kernels_->pack_rows(gemm.a + row * gemm.a_stride, gemm.a_stride, rows, weights_, packed);
  }
  kernels_->pack_rows(tile, depth, rows, weights_, packed);
}

void PairedProduct::Convolve(const Gemm& gemm, const Window& window, const kernels::OutputBlock& block,
                             int worker) const {
  float* const packed = scratch_.For(worker);
  float* const tile = packed + kernels_->packed_rows_size(most_rows_, weights_.depth);
  const int64_t all_rows = block.row_end - block.row_begin;
  const int64_t step = RoundUp(CeilDiv(all_rows, CeilDiv(all_rows, most_rows_)), kTileRows);
  for (int64_t row = block.row_begin; row < block.row_end; row += step) {
    const int64_t rows = std::min(step, block.row_end - row);
    for (int64_t r = 0; r < rows; r += kTileRows) {
      PackTile(gemm, window, row + r, std::min(kTileRows, rows - r), tile,
               packed + kernels_->packed_rows_size(r, weights_.depth));
    }
    kernels_->multiply(
        {packed, rows, weights_, gemm.c + row * gemm.c_stride, gemm.c_stride, gemm.epilogue.From(row, 0)},
        block.column_begin, block.column_end);
  }
}

}  // namespace graphweld
