// The instructions of a program that no SIMD kernel covers: loads and stores that convert, and integers.
#pragma once

#include <cstdint>

#include "executor/lower/elementwise/program.h"
#include "kernels/integer/bytes.h"

namespace graphweld {

// Rows of elements somewhere in a view.
struct Tile {
  const View* view = nullptr;
  int64_t offset = 0;
  int64_t rows = 1, row_stride = 0;
  int64_t columns = 1, column_stride = 0;
};

// Between a tile and a block of floats or int64s, as its type is held.
void LoadTile(const kernels::ElementwiseKernels& kernels, const Tile& tile, void* block);
void StoreTile(const kernels::ElementwiseKernels& kernels, const void* block, const Tile& tile);

// Between a tile of codes and a block of the real numbers that they stand for.
void DequantizeTile(const kernels::ByteKernels& kernels, const kernels::Quantization& quantization,
                    const Tile& tile, float* block);
void QuantizeTile(const kernels::ByteKernels& kernels, const kernels::Quantization& quantization,
                  const float* block, const Tile& tile);

// Operands are whole blocks. `result` is none of them.
void RunIntegerInstruction(const Instruction& instruction, const std::array<const void*, 3>& operands,
                           void* result, int64_t count);

}  // namespace graphweld
