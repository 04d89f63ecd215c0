// How weights of 2, 4 or 8 bits with a scale and a zero point for each block are packed.
//
// The first cache line holds a BlockedLayout. Panels of columns follow it, each a run of blocks, so that a
// product reads its weights as one stream. A block is
//
//   scales[column]   zero points[column]   words[depth / codes per word][column]
//
// A code is a weight moved up by half its range if it is signed, as its zero point is. A word of 32 bits has
// the codes of one column; masking a vector of words gives four successive codes in each lane's four bytes,
// which is what the CPUs' dot product instructions take.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/gemm/product_kernel.h"

namespace graphweld::kernels {

// The bit at which the code with this index along the depth begins in its word.
constexpr int ShiftOfCode(int bits, int index) { return index % 4 * 8 + index / 4 * bits; }

struct alignas(64) BlockedLayout {
  static const BlockedLayout& Of(const PackedMatrix& b) { return *static_cast<const BlockedLayout*>(b.data); }

  const std::byte* Panel(int64_t index) const {
    return reinterpret_cast<const std::byte*>(this + 1) + index * panel_bytes;
  }

  int64_t block_size = 0;
  // Kernels go through the depth in groups of 32 or 16 rows, or a block at a time if neither divides it.
  int64_t group_size = 0, group_bytes = 0;
  int64_t zero_points_offset = 0, words_offset = 0, block_bytes = 0, panel_bytes = 0;
  // One token's product waits for memory, so scales are half if that changes none of them, and zero points
  // are left out if all are `zero_point`.
  ElementType scale_type = ElementType::kFloat32;
  bool has_zero_points = true;
  uint8_t zero_point = 0;
};

inline constexpr int64_t kLargestGroup = 128;

// Whether blocks of this many rows can be packed, and take less memory than floats. 0 stands for one block.
constexpr bool TakesBlocks(int64_t block_size, int64_t depth) {
  return block_size % 16 == 0 || block_size >= depth || (block_size >= 4 && block_size <= kLargestGroup);
}

// Whether this layout holds the product's weights.
bool IsBlockedProduct(const ProductShape& shape);

// ProductKernel's `packed_bytes` and `pack`, for panels of `width` columns.
int64_t BlockedBytes(const ProductShape& shape, int64_t width);
void PackBlocked(const WeightMatrix& b, int64_t width, void* packed);

}  // namespace graphweld::kernels
