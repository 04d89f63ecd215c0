#include "kernels/gemm/blocked/layout.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <new>
#include <span>

#include "support/integers.h"

namespace graphweld::kernels {
namespace {

// Fills in the sizes and offsets, given how scales and zero points are held.
BlockedLayout Measured(const BlockedLayout& held, int bits, int64_t depth, int64_t block_size,
                       int64_t width) {
  BlockedLayout layout = held;
  layout.block_size = block_size > 0 && block_size < depth ? block_size : RoundUp(depth, 32);
  layout.group_size = layout.block_size % 32 == 0 ? 32 : layout.block_size % 16 == 0 ? 16 : layout.block_size;
  layout.group_bytes = CeilDiv(layout.group_size * bits, 32) * width * int64_t{sizeof(uint32_t)};
  layout.zero_points_offset = width * SizeOf(layout.scale_type);
  layout.words_offset = layout.zero_points_offset + (layout.has_zero_points ? width : 0);
  layout.block_bytes = layout.words_offset + layout.block_size / layout.group_size * layout.group_bytes;
  layout.panel_bytes = CeilDiv(depth, layout.block_size) * layout.block_bytes;
  return layout;
}

ElementType NarrowestExactType(std::span<const float> scales, float factor) {
  const auto is_bfloat16 = [&](float scale) { return (std::bit_cast<uint32_t>(scale * factor) << 16) == 0; };
  const auto is_float16 = [&](float scale) {
    return std::isfinite(scale * factor) && Float16ToFloat(ToFloat16(scale * factor)) == scale * factor;
  };
  if (std::ranges::all_of(scales, is_bfloat16)) return ElementType::kBfloat16;
  return std::ranges::all_of(scales, is_float16) ? ElementType::kFloat16 : ElementType::kFloat32;
}

void WriteScale(ElementType type, float scale, std::byte* scales, int64_t column) {
  if (type == ElementType::kFloat32) {
    std::memcpy(scales + column * sizeof(scale), &scale, sizeof(scale));
    return;
  }
  const uint16_t half =
      type == ElementType::kFloat16 ? ToFloat16(scale) : std::bit_cast<uint32_t>(scale) >> 16;
  std::memcpy(scales + column * sizeof(half), &half, sizeof(half));
}

// The word of `count` elements, the first of which has the index `first`.
template <int kBits>
[[gnu::always_inline]] inline uint32_t WordOf(const uint8_t* data, uint64_t first, int64_t stride,
                                              int64_t count, uint32_t sign) {
  constexpr uint64_t kPerByte = 8 / kBits;
  uint32_t word = 0;
#pragma GCC unroll 16
  for (int i = 0; i < 32 / kBits; ++i, first += stride) {
    if (i == count) break;
    const uint32_t element = data[first / kPerByte] >> (first % kPerByte * kBits) & ((1u << kBits) - 1);
    word |= (element ^ sign) << ShiftOfCode(kBits, i);
  }
  return word;
}

// The same for eight neighbouring elements of four bits.
uint32_t WordOfNibbles(const uint8_t* from, uint32_t sign) {
  uint32_t nibbles = 0;
  std::memcpy(&nibbles, from, sizeof(nibbles));
  const auto spread = [](uint32_t four) {
    four = (four | four << 8) & 0x00ff00ff;
    return (four | four << 4) & 0x0f0f0f0f;
  };
  return (spread(nibbles & 0xffff) | spread(nibbles >> 16) << 4) ^ sign * 0x11111111;
}

// The rows [begin, end) of the columns from `column` on.
template <int kBits>
void PackWords(const WeightMatrix& b, int64_t begin, int64_t end, int64_t column, int64_t width,
               std::byte* words) {
  constexpr int64_t kPerWord = 32 / kBits;
  const auto* const data = static_cast<const uint8_t*>(b.data);
  const uint32_t sign = -IntegerRangeOf(b.type).lowest;
  const int64_t columns = std::min(width, b.columns - column), stride = b.depth_stride;
  for (int64_t k = begin; k < end; k += kPerWord, words += width * sizeof(uint32_t)) {
    for (int64_t j = 0; j < columns; ++j) {
      const int64_t first = b.first + k * stride + (column + j) * b.column_stride;
      const bool are_nibbles = kBits == 4 && stride == 1 && first % 2 == 0;
      const uint32_t word = end - k < kPerWord ? WordOf<kBits>(data, first, stride, end - k, sign)
                            : are_nibbles      ? WordOfNibbles(data + first / 2, sign)
                                               : WordOf<kBits>(data, first, stride, kPerWord, sign);
      std::memcpy(words + j * sizeof(word), &word, sizeof(word));
    }
  }
}

}  // namespace

bool IsBlockedProduct(const ProductShape& shape) {
  return shape.scaled && !shape.window && !shape.has_prologue && TakesBlocks(shape.block_size, shape.depth);
}

int64_t BlockedBytes(const ProductShape& shape, int64_t width) {
  const BlockedLayout largest = Measured({}, BitsOf(shape.weights), shape.depth, shape.block_size, width);
  return int64_t{sizeof(BlockedLayout)} + CeilDiv(shape.columns, width) * largest.panel_bytes;
}

void PackBlocked(const WeightMatrix& b, int64_t width, void* packed) {
  const int bits = BitsOf(b.type);
  const int64_t offset = -IntegerRangeOf(b.type).lowest;
  const size_t entries = (b.block_size > 0 ? CeilDiv(b.depth, b.block_size) : 1) * b.columns;
  const std::span zero_points(b.zero_points, b.zero_points ? entries : 0);
  const BlockedLayout held = {
      .scale_type = NarrowestExactType({b.scales, entries}, b.scale),
      .has_zero_points = std::ranges::adjacent_find(zero_points, std::not_equal_to()) != zero_points.end(),
      .zero_point = static_cast<uint8_t>((b.zero_points ? b.zero_points[0] : 0) + offset)};
  auto* const layout = new (packed) BlockedLayout(Measured(held, bits, b.depth, b.block_size, width));
  const auto pack_words = bits == 2 ? PackWords<2> : bits == 4 ? PackWords<4> : PackWords<8>;

  auto* block = reinterpret_cast<std::byte*>(layout + 1);
  for (int64_t column = 0; column < b.columns; column += width) {
    for (int64_t k = 0; k < b.depth; k += layout->block_size, block += layout->block_bytes) {
      std::memset(block, 0, layout->block_bytes);
      const int64_t first_entry = k / layout->block_size * b.columns + column;
      for (int64_t j = 0; j < std::min(width, b.columns - column); ++j) {
        WriteScale(layout->scale_type, b.scales[first_entry + j] * b.scale, block, j);
        if (layout->has_zero_points)
          block[layout->zero_points_offset + j] =
              static_cast<std::byte>(zero_points[first_entry + j] + offset);
      }
      pack_words(b, k, std::min(k + layout->block_size, b.depth), column, width,
                 block + layout->words_offset);
    }
  }
}

}  // namespace graphweld::kernels
