// Where a value lies while a plan runs. A layout is only a choice of strides: axes keep ONNX's meaning and
// order, so a channels-last image still has the dimensions [N, C, H, W].
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

#include "support/tensor.h"

namespace graphweld {

// A stretch of memory. Those in the arena are aligned to 64 bytes; inputs and constants only to their type.
struct Buffer {
  std::byte* base = nullptr;  // Known only while the plan runs, except for constants.
  int64_t bytes = 0;
  bool in_arena = false;
  int first_step = -1;  // The steps during which it holds something; -1 if there are none.
  int last_step = -1;
  int64_t arena_offset = 0;
};

// A layout without gaps: the axes from the outermost in memory to the innermost.
using AxisOrder = std::vector<int>;
AxisOrder RowMajor(int rank);
AxisOrder ChannelsLast(int rank);  // 0, 2, 3, ..., 1
Dims StridesFor(const Dims& dims, const AxisOrder& order);

// Whether T is the C++ type in which steps compute with such elements. A bool is a uint8_t.
template <typename T>
constexpr bool IsStoredAs(ElementType type) {
  using enum ElementType;
  if constexpr (std::is_same_v<T, float>) return type == kFloat32;
  if constexpr (std::is_same_v<T, uint8_t>) return type == kUint8 || type == kBool;
  if constexpr (std::is_same_v<T, int8_t>) return type == kInt8;
  if constexpr (std::is_same_v<T, int32_t>) return type == kInt32;
  return std::is_same_v<T, int64_t> && type == kInt64;
}
[[noreturn]] void FailWrongElementType(ElementType type);

// Element `index` is at data()[index . strides]. A stride may be 0 or negative, and that of an axis of length
// 1 means nothing.
struct View {
  Buffer* buffer = nullptr;
  ElementType type = ElementType::kUnknown;
  Dims dims;
  Dims strides;        // In elements.
  int64_t offset = 0;  // In elements.

  explicit operator bool() const { return buffer != nullptr; }
  int rank() const { return static_cast<int>(dims.size()); }
  int64_t size() const;

  // The first element, for use inside a running step. Null for the empty view, which stands for an omitted
  // operand. Throws kInternal unless T is the C++ type of the elements.
  template <typename T = float>
  T* data() const {
    if (!buffer) return nullptr;
    if (!IsStoredAs<T>(type)) [[unlikely]]
      FailWrongElementType(type);
    return reinterpret_cast<T*>(buffer->base) + offset;
  }
  // Like `data`, for steps that only move elements: T need only have their size.
  template <typename T>
  T* bits() const {
    if (buffer && SizeOf(type) != sizeof(T)) [[unlikely]]
      FailWrongElementType(type);
    return reinterpret_cast<T*>(bytes());
  }
  // Like `data`, for kernels that are told the element type.
  std::byte* bytes() const { return buffer ? buffer->base + offset * SizeOf(type) : nullptr; }

  // The order that is nearest to its strides.
  AxisOrder Order() const;
  bool IsDense(const AxisOrder& order) const;
  bool IsDense() const { return IsDense(RowMajor(rank())); }
  // The distance between rows, if it is a matrix whose contiguous columns are the last axis of `order` and
  // whose rows are all the others: dense, or some of the columns of something dense.
  std::optional<int64_t> RowStride(const AxisOrder& order) const;

  // Whether another view of the same dimensions has each element at the same address.
  bool HasPlaceOf(const View& other) const;

  // Axis i of the result is axis permutation[i].
  View Permuted(std::span<const int64_t> permutation) const;
  View Sliced(int axis, int64_t start, int64_t length, int64_t step = 1) const;
  View BroadcastTo(const Dims& target) const;
  // The same elements in row-major order under other dimensions, if strides can express that.
  std::optional<View> Reshaped(const Dims& target) const;
};

// Memory that a step has to itself while it runs, with a part for each worker, aligned to 64 bytes.
struct Scratch {
  const Buffer* buffer = nullptr;
  int64_t stride_bytes = 0;

  template <typename T = float>
  T* For(int worker) const {
    return reinterpret_cast<T*>(buffer->base + worker * stride_bytes);
  }
};

}  // namespace graphweld
