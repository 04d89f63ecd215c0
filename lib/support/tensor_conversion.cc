// Tensor's conversions to and from double and int64_t.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "support/error.h"
#include "support/tensor_elements.h"

namespace graphweld {
namespace {

struct Float16 {
  uint16_t bits;
};
struct Bfloat16 {
  uint16_t bits;
};
struct Boolean {
  uint8_t byte;
};

template <typename To, typename From>
To Convert(From value) {
  if constexpr (std::is_same_v<From, Float16>) {
    return Convert<To>(double{Float16ToFloat(value.bits)});
  } else if constexpr (std::is_same_v<From, Bfloat16>) {
    return Convert<To>(double{Bfloat16ToFloat(value.bits)});
  } else if constexpr (std::is_same_v<From, Boolean>) {
    return value.byte != 0;
  } else if constexpr (std::is_same_v<To, Float16>) {
    return {ToFloat16(static_cast<double>(value))};
  } else if constexpr (std::is_same_v<To, Bfloat16>) {
    return {ToBfloat16(static_cast<double>(value))};
  } else if constexpr (std::is_same_v<To, Boolean>) {
    return {value != 0};
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<double>(Limits::min())) return Limits::min();
    return value >= static_cast<double>(Limits::max()) ? Limits::max() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

// Calls `visit` with a value of the type that stores an element.
template <typename Visit>
void WithStoredType(ElementType type, Visit visit) {
  switch (type) {
    case ElementType::kFloat32:
      return visit(float{});
    case ElementType::kFloat64:
      return visit(double{});
    case ElementType::kFloat16:
      return visit(Float16{});
    case ElementType::kBfloat16:
      return visit(Bfloat16{});
    case ElementType::kBool:
      return visit(Boolean{});
    case ElementType::kInt8:
      return visit(int8_t{});
    case ElementType::kInt16:
      return visit(int16_t{});
    case ElementType::kInt32:
      return visit(int32_t{});
    case ElementType::kInt64:
      return visit(int64_t{});
    case ElementType::kUint8:
      return visit(uint8_t{});
    case ElementType::kUint16:
      return visit(uint16_t{});
    case ElementType::kUint32:
      return visit(uint32_t{});
    case ElementType::kUint64:
      return visit(uint64_t{});
    default:
      Fail(ErrorKind::kUnsupported, "there is no kernel for ", NameOf(type), " tensors");
  }
}

void CheckRange(const Tensor& tensor, int64_t first, int64_t count) {
  Require(first >= 0 && first + count <= tensor.size(), "a tensor of ", tensor.size(),
          " elements has no element ", first + count - 1);
}

template <typename Wide>
void ReadNarrowIntegers(const Tensor& tensor, int64_t first, std::span<Wide> values) {
  const int64_t sign = -IntegerRangeOf(tensor.type()).lowest, bits = BitsOf(tensor.type());
  const int64_t mask = (1 << bits) - 1, end = (first + std::ssize(values)) * bits;
  const auto* bytes = reinterpret_cast<const uint8_t*>(tensor.bytes().data());
  Wide* next = values.data();
  for (int64_t bit = first * bits; bit < end; bit += bits)
    *next++ = static_cast<Wide>((((bytes[bit >> 3] >> (bit & 7)) & mask) ^ sign) - sign);
}

template <typename Wide>
void WriteNarrowIntegers(Tensor& tensor, int64_t first, std::span<const Wide> values) {
  const auto [lowest, highest] = IntegerRangeOf(tensor.type());
  const int64_t bits = BitsOf(tensor.type()), mask = (1 << bits) - 1;
  auto* bytes = reinterpret_cast<uint8_t*>(tensor.mutable_bytes().data());
  int64_t bit = first * bits;
  for (const Wide value : values) {
    const auto whole = Convert<int64_t>(value);
    const int64_t code = (std::is_integral_v<Wide> ? whole : std::clamp(whole, lowest, highest)) & mask;
    bytes[bit >> 3] = static_cast<uint8_t>((bytes[bit >> 3] & ~(mask << (bit & 7))) | (code << (bit & 7)));
    bit += bits;
  }
}

template <typename Wide>
void ReadNarrowFloats(const Tensor& tensor, int64_t first, std::span<Wide> values) {
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = Convert<Wide>(NarrowFloatValue(tensor.type(), CodeAt(tensor, first + i)));
}

template <typename Wide>
void WriteNarrowFloats(Tensor& tensor, int64_t first, std::span<const Wide> values, Narrowing narrowing) {
  for (size_t i = 0; i < values.size(); ++i)
    SetCode(tensor, first + i, NarrowFloatCode(tensor.type(), static_cast<double>(values[i]), narrowing));
}

template <typename Wide>
void Read(const Tensor& tensor, int64_t first, std::span<Wide> values) {
  CheckRange(tensor, first, std::ssize(values));
  if (IsNarrowInteger(tensor.type())) return ReadNarrowIntegers(tensor, first, values);
  if (IsNarrowFloat(tensor.type())) return ReadNarrowFloats(tensor, first, values);
  WithStoredType(tensor.type(), [&]<typename Stored>(Stored element) {
    const std::byte* source = tensor.bytes().data() + first * sizeof(Stored);
    for (size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&element, source + i * sizeof(Stored), sizeof(Stored));
      values[i] = Convert<Wide>(element);
    }
  });
}

template <typename Wide>
void Write(Tensor& tensor, int64_t first, std::span<const Wide> values, Narrowing narrowing = {}) {
  CheckRange(tensor, first, std::ssize(values));
  if (IsNarrowInteger(tensor.type())) return WriteNarrowIntegers(tensor, first, values);
  if (IsNarrowFloat(tensor.type())) return WriteNarrowFloats(tensor, first, values, narrowing);
  WithStoredType(tensor.type(), [&]<typename Stored>(Stored) {
    Stored* target = tensor.mutable_values<Stored>().data() + first;
    for (size_t i = 0; i < values.size(); ++i) target[i] = Convert<Stored>(values[i]);
  });
}

template <typename Wide>
Tensor FromValues(ElementType type, Dims dims, std::span<const Wide> values) {
  Tensor tensor(type, std::move(dims));
  Require(tensor.size() == std::ssize(values), "a tensor of ", tensor.size(), " elements cannot hold ",
          values.size());
  Write(tensor, 0, values);
  return tensor;
}

}  // namespace

unsigned CodeAt(const Tensor& tensor, int64_t index) {
  const int bits = BitsOf(tensor.type());
  return (std::to_integer<unsigned>(tensor.bytes()[index * bits / 8]) >> (index * bits % 8)) &
         ((1u << bits) - 1);
}

void SetCode(Tensor& tensor, int64_t index, unsigned code) {
  const int bits = BitsOf(tensor.type()), shift = static_cast<int>(index * bits % 8);
  const unsigned mask = ((1u << bits) - 1) << shift;
  std::byte& stored = tensor.mutable_bytes()[index * bits / 8];
  stored = static_cast<std::byte>((std::to_integer<unsigned>(stored) & ~mask) | ((code << shift) & mask));
}

void ReadElements(const Tensor& tensor, int64_t first, std::span<double> values) {
  Read(tensor, first, values);
}
void ReadElements(const Tensor& tensor, int64_t first, std::span<int64_t> values) {
  Read(tensor, first, values);
}

void WriteElements(Tensor& tensor, int64_t first, std::span<const double> values, Narrowing narrowing) {
  Write(tensor, first, values, narrowing);
}

void WriteElements(Tensor& tensor, int64_t first, std::span<const int64_t> values) {
  Write(tensor, first, values);
}

Tensor Tensor::FromDoubles(ElementType type, Dims dims, std::span<const double> values) {
  return FromValues(type, std::move(dims), values);
}

Tensor Tensor::FromInts(ElementType type, Dims dims, std::span<const int64_t> values) {
  return FromValues(type, std::move(dims), values);
}

Tensor Tensor::Scalar(ElementType type, double value) { return FromDoubles(type, {}, {&value, 1}); }

Tensor Tensor::Int64s(const std::vector<int64_t>& values) {
  return FromInts(ElementType::kInt64, {std::ssize(values)}, values);
}

std::vector<double> Tensor::ToDoubles() const {
  std::vector<double> values(size());
  Read<double>(*this, 0, values);
  return values;
}

std::vector<int64_t> Tensor::ToInts() const {
  std::vector<int64_t> values(size());
  Read<int64_t>(*this, 0, values);
  return values;
}

double Tensor::DoubleAt(int64_t index) const {
  double value = 0;
  Read<double>(*this, index, {&value, 1});
  return value;
}

int64_t Tensor::IntAt(int64_t index) const {
  int64_t value = 0;
  Read<int64_t>(*this, index, {&value, 1});
  return value;
}

void Tensor::SetDouble(int64_t index, double value) { Write<double>(*this, index, {&value, 1}); }
void Tensor::SetInt(int64_t index, int64_t value) { Write<int64_t>(*this, index, {&value, 1}); }

}  // namespace graphweld
