// Matrix products in float32: C = (activation(A B + bias + residual) * scale + shift) * gate + addend.
//
// A and C are row-major with any row stride, and are used where they lie. B is packed into panels of
// `panel_width` columns, once for weights or on every run for activations. Each element of C is one chain of
// multiply-adds in the order of depth, so neither blocking nor the split among threads changes a bit of it.
#pragma once

#include <cstdint>

#include "kernels/activation.h"
#include "kernels/target.h"
#include "kernels/window.h"

namespace graphweld::kernels {

// B before packing: element (k, j) is scale * data[k * depth_stride + j * column_stride].
// Packing is vectorised when either stride is 1.
struct StridedMatrix {
  const float* data = nullptr;
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t depth_stride = 0;
  int64_t column_stride = 1;
  float scale = 1;
};

// B after packing: [panel][depth][panel_width], the last panel filled up with zeros. Does not own `data`.
// Columns from j on, for j a multiple of panel_width, are the packed matrix at data + j * depth.
struct PackedMatrix {
  const float* data = nullptr;
  int64_t depth = 0;
  int64_t columns = 0;
};

// Applied to A as it is read: activation(a[i][k] * scale[k] + shift[k]). Off when `scale` is null.
struct GemmPrologue {
  const float* scale = nullptr;
  const float* shift = nullptr;  // Optional.
  Activation activation;
};

// Applied to the product, in the order of the members. Null pointers are left out. `residual`, `gate` and
// `addend` are indexed like C and must not overlap it.
struct GemmEpilogue {
  const float* bias = nullptr;  // One per column.
  const float* residual = nullptr;
  int64_t residual_stride = 0;  // 0 adds the same row to every row.
  Activation activation;
  float scale = 1;
  float shift = 0;
  const float* gate = nullptr;
  int64_t gate_stride = 0;
  const float* addend = nullptr;
  int64_t addend_stride = 0;

  bool Rescales() const { return scale != 1 || shift != 0; }

  // The epilogue of the part of C that begins at this row and column.
  GemmEpilogue From(int64_t row, int64_t column) const {
    GemmEpilogue part = *this;
    if (bias != nullptr) part.bias += column;
    if (residual != nullptr) part.residual += row * residual_stride + column;
    if (gate != nullptr) part.gate += row * gate_stride + column;
    if (addend != nullptr) part.addend += row * addend_stride + column;
    return part;
  }
};

// The sizes of the loops around the register tile. They change speed only; 0 is the default.
struct GemmBlocking {
  int depth = 0;      // The most rows of B in a block.
  int kilobytes = 0;  // The size of the block of B that stays in L2.
};

struct Gemm {
  const float* a = nullptr;
  int64_t a_stride = 0;
  PackedMatrix b;
  float* c = nullptr;
  int64_t c_stride = 0;
  int64_t depth = 0;  // At most b.depth; with less, the first rows of B are used.
  GemmPrologue prologue;
  GemmEpilogue epilogue;
  GemmBlocking blocking;
};

// A part of C. `column_begin` is a multiple of panel_width; `column_end` is anything up to b.columns.
struct OutputBlock {
  int64_t row_begin = 0;
  int64_t row_end = 0;
  int64_t column_begin = 0;
  int64_t column_end = 0;
};

// Rows of the register tile: ranges of rows are best cut at its multiples.
inline constexpr int kTileRows = 6;

struct GemmKernels {
  int64_t panel_width;

  // Writes PackedSize(b.depth, b.columns) floats to `packed`, which is fastest when aligned to 64 bytes.
  PackedMatrix (*pack)(const StridedMatrix& b, float* packed);

  // Computes `block` of C and writes nothing else.
  void (*multiply)(const Gemm& gemm, const OutputBlock& block);

  // Convolution of channels-last images, without unfolding them. `a` is the first image and `a_stride` the
  // distance between its pixels; the rows of C are the output pixels of all images; the rows of B are
  // [tap][channel], `depth` in all. Padding reads as zeros. Only an identity window takes a prologue.
  void (*convolve)(const Gemm& gemm, const Window& window, const OutputBlock& block);

  // As `convolve`, for so few columns that the lanes are better spent on the depth. `b.data` is not packed:
  // it is [column][depth]. It takes no prologue.
  void (*convolve_few)(const Gemm& gemm, const Window& window, const OutputBlock& block);

  int64_t PackedSize(int64_t depth, int64_t columns) const {
    return (columns + panel_width - 1) / panel_width * panel_width * depth;
  }
};

const GemmKernels& GemmKernelsFor(Target target);

}  // namespace graphweld::kernels
