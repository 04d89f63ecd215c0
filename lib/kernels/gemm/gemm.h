// The operands of a matrix product: C = (activation(A B + bias + residual) * scale + shift) * gate + addend.
//
// A and C are row-major with any row stride, and are used where they lie. B is packed into panels of columns,
// once for weights or on every run for activations. The element types are those that the kernel's descriptor
// states (see product_kernel.h), and all strides count elements.
#pragma once

#include <cstdint>

#include "kernels/activation.h"
#include "kernels/target.h"
#include "kernels/window.h"

namespace graphweld::kernels {

// B as a kernel has packed it. Does not own `data`.
struct PackedMatrix {
  const void* data = nullptr;
  int64_t depth = 0;
  int64_t columns = 0;
};

// Applied to A as it is read: activation(a[i][k] * scale[k] + shift[k]). Off when `scale` is null.
struct GemmPrologue {
  const float* scale = nullptr;
  const float* shift = nullptr;  // Optional.
  Activation activation;
};

struct IntegerEpilogue;  // See kernels/integer/integer_epilogue.h.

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
  // For products of integers: what comes before and after the rest. It describes the whole of C, of which
  // this is the part from `first_row` and `first_column` on.
  const IntegerEpilogue* integer = nullptr;
  int64_t first_row = 0, first_column = 0;

  bool Rescales() const { return scale != 1 || shift != 0; }

  // The epilogue of the part of C that begins at this row and column.
  GemmEpilogue From(int64_t row, int64_t column) const {
    GemmEpilogue part = *this;
    if (bias != nullptr) part.bias += column;
    if (residual != nullptr) part.residual += row * residual_stride + column;
    if (gate != nullptr) part.gate += row * gate_stride + column;
    if (addend != nullptr) part.addend += row * addend_stride + column;
    part.first_row += row;
    part.first_column += column;
    return part;
  }
};

// The sizes of the loops around the register tile. They change speed only; 0 is the default.
struct GemmBlocking {
  int depth = 0;      // The most rows of B in a block.
  int kilobytes = 0;  // The size of the block of B that stays in L2.
};

struct Gemm {
  const void* a = nullptr;
  int64_t a_stride = 0;
  PackedMatrix b;
  void* c = nullptr;
  int64_t c_stride = 0;
  GemmPrologue prologue;  // Only without a window, or with an identity window.
  GemmEpilogue epilogue;
  GemmBlocking blocking;
  // Makes the product a convolution of channels-last images. `a` is then the first image and `a_stride` the
  // distance between its pixels; the rows of C are the output pixels of all images; the rows of B are
  // [tap][channel]. Padding reads as zero.
  const Window* window = nullptr;
  bool a_is_signed = false;  // These two describe an A of integers.
  int32_t a_zero_point = 0;
  int32_t b_zero_point = 0;  // Of a B of integers that was packed without zero points.
};

// A part of C. `column_begin` is a multiple of panel_width; `column_end` is anything up to b.columns.
struct OutputBlock {
  int64_t row_begin = 0;
  int64_t row_end = 0;
  int64_t column_begin = 0;
  int64_t column_end = 0;
};

}  // namespace graphweld::kernels
