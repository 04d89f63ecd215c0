// A dense row-major tensor. Copies share their bytes, which are written only before the first copy.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "support/element_type.h"

namespace graphweld {

using Dims = std::vector<int64_t>;

inline constexpr int kMaxRank = 64;
inline constexpr int64_t kMaxAllocationBytes = int64_t{16} << 30;

// Bytes that something else owns, such as a mapped file.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  // These bytes are not needed soon: give their pages back. They stay readable.
  virtual void Release(std::span<const std::byte>) const {}
};

// The bytes of a tensor. Throws on negative dimensions and on overflow.
int64_t ByteSizeOf(ElementType type, std::span<const int64_t> dims);

class Tensor {
 public:
  Tensor() = default;                   // No tensor: type() is kUnknown.
  Tensor(ElementType type, Dims dims);  // Zeros, 64-byte aligned. Throws kLimit past kMaxAllocationBytes.

  // Uses `bytes` in place; they may be unaligned. Throws kInput when their size is wrong.
  static Tensor View(ElementType type, Dims dims, std::span<const std::byte> bytes,
                     std::shared_ptr<const ByteSource> source);
  static Tensor Strings(Dims dims, std::vector<std::string> strings);

  // Conversions for plain and narrow types. Floats round to nearest; to an integer they truncate and
  // saturate, with NaN as 0. Integers wrap. Anything but zero is true.
  static Tensor FromDoubles(ElementType type, Dims dims, std::span<const double> values);
  static Tensor FromInts(ElementType type, Dims dims, std::span<const int64_t> values);
  static Tensor Scalar(ElementType type, double value);
  static Tensor Int64s(const std::vector<int64_t>& values);  // Rank 1.
  std::vector<double> ToDoubles() const;
  std::vector<int64_t> ToInts() const;  // uint64 keeps its bits.
  double DoubleAt(int64_t index) const;
  int64_t IntAt(int64_t index) const;
  void SetDouble(int64_t index, double value);
  void SetInt(int64_t index, int64_t value);

  explicit operator bool() const { return type() != ElementType::kUnknown; }
  ElementType type() const { return header().type; }
  const Dims& dims() const { return header().dims; }
  int rank() const { return static_cast<int>(dims().size()); }
  int64_t size() const { return header().size; }  // Elements.
  int64_t byte_size() const;

  // As stored: possibly unaligned, never copied.
  std::span<const std::byte> bytes() const;
  // Aligned for T, which must have the element's size (bool is uint8_t, the 16-bit floats are uint16_t).
  // An unaligned view is copied on first use.
  template <typename T>
  std::span<const T> values() const {
    return {static_cast<const T*>(AlignedData(sizeof(T))), static_cast<size_t>(size())};
  }
  std::span<std::byte> mutable_bytes();  // Not for views.
  template <typename T>
  std::span<T> mutable_values() {
    return {reinterpret_cast<T*>(mutable_bytes().data()), static_cast<size_t>(size())};
  }
  const std::vector<std::string>& strings() const;

  // Gives the pages of a view back to its source, to keep resident memory low after a pass over it.
  void ReleasePages() const;
  void ReleasePages(std::span<const std::byte> part) const;

  Tensor Reshaped(Dims dims) const;  // Shares the bytes.

  // Type, dimensions and bytes: -0 differs from 0, and a NaN equals itself.
  bool operator==(const Tensor& other) const;
  // Reads only the ends of a large tensor.
  uint64_t Hash() const;

 private:
  struct Storage;
  // Shared by copies, so that a tensor is cheap to copy and takes little room where there is none.
  struct Header {
    ElementType type;
    Dims dims;
    int64_t size;
    std::shared_ptr<Storage> storage;
  };
  static const Header kNoTensor;

  const Header& header() const { return header_ ? *header_ : kNoTensor; }
  Storage* storage() const { return header().storage.get(); }
  void SetHeader(ElementType type, Dims dims, std::shared_ptr<Storage> storage);
  const void* AlignedData(size_t element_size) const;

  std::shared_ptr<const Header> header_;
};

}  // namespace graphweld
