// 3x3 convolution at stride 1 and any dilation by Winograd's minimal filtering, F(m x m, 3 x 3) for m = 2
// or 4.
//
// Each tile of m x m outputs is computed from (m + 2)^2 transformed inputs, with one matrix product per
// position in the tile: 4 times fewer multiplications for m = 4, and 2.25 times for m = 2. Rounding errors
// are relative to the largest input of a tile, and a few times those of the direct sum. A tile that meets a
// NaN or an infinity is recomputed directly, so that they reach only the outputs whose windows hold them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/gemm/gemm.h"
#include "kernels/target.h"
#include "kernels/window.h"
#include "support/element_type.h"

namespace graphweld::kernels {

struct Winograd {
  WindowedImages images;
  int64_t filters = 0;           // The output's channels.
  int64_t tile = 4;              // m
  const void* filter = nullptr;  // [filter][channel][3][3] as they lie in the file, aligned or not.
  const float* packed = nullptr;
  GemmEpilogue epilogue;
  ElementType filter_type = ElementType::kFloat32;  // Or a half type.

  int64_t Positions() const { return (tile + 2) * (tile + 2); }
  int64_t TilesDown() const { return TilesAlong(images.window.height, tile); }
  int64_t TilesAcross() const { return TilesAlong(images.window.width, tile); }

  // With a dilation d, a tile holds every d-th pixel, so d tiles together cover d m neighbouring outputs.
  static int64_t TilesAlong(const WindowAxis& axis, int64_t tile) {
    const int64_t covered = tile * axis.dilation;
    return axis.output / covered * axis.dilation + std::min(axis.output % covered, axis.dilation);
  }

  // Scratch memory is [position][tile][channel], first for the inputs and then for the products. An odd
  // number of cache lines between positions spreads them over the cache's sets.
  static int64_t RowSize(int64_t channels) { return (channels + 15) / 16 * 16; }
  static int64_t PlaneSize(int64_t tiles, int64_t channels) { return tiles * RowSize(channels) | 16; }
  int64_t ScratchSize(int64_t tiles) const {
    return Positions() * (PlaneSize(tiles, images.channels) + PlaneSize(tiles, filters));
  }
};

// The tiles [first, first + count), counted through all images, with ScratchSize(count) floats to work in.
struct WinogradBatch {
  int64_t first = 0;
  int64_t count = 0;
  float* scratch = nullptr;
};

// A batch goes through three phases in order; each can be split among threads.
struct WinogradKernels {
  int64_t (*packed_size)(const Winograd& winograd);
  void (*pack)(const Winograd& winograd, float* packed);

  // The batch's tiles [begin, end), counted from its first.
  void (*transform_input)(const Winograd& winograd, const WinogradBatch& batch, int64_t begin, int64_t end);
  // The positions [begin, end).
  void (*multiply)(const Winograd& winograd, const WinogradBatch& batch, int64_t begin, int64_t end);
  void (*transform_output)(const Winograd& winograd, const WinogradBatch& batch, int64_t begin, int64_t end);
};

const WinogradKernels& WinogradKernelsFor(Target target);

}  // namespace graphweld::kernels
