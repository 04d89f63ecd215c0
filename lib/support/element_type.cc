#include "support/element_type.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <iterator>

namespace graphweld {
namespace {

enum class Family { kOther, kFloat, kSigned, kUnsigned, kBool, kNarrowSigned, kNarrowUnsigned, kNarrowFloat };

struct Description {
  std::string_view name;
  int bits;
  Family family = Family::kOther;
};

// By ONNX's number.
constexpr Description kTypes[] = {
    {"unknown", 0},
    {"float32", 32, Family::kFloat},
    {"uint8", 8, Family::kUnsigned},
    {"int8", 8, Family::kSigned},
    {"uint16", 16, Family::kUnsigned},
    {"int16", 16, Family::kSigned},
    {"int32", 32, Family::kSigned},
    {"int64", 64, Family::kSigned},
    {"string", 0},
    {"bool", 8, Family::kBool},
    {"float16", 16, Family::kFloat},
    {"float64", 64, Family::kFloat},
    {"uint32", 32, Family::kUnsigned},
    {"uint64", 64, Family::kUnsigned},
    {"complex64", 64},
    {"complex128", 128},
    {"bfloat16", 16, Family::kFloat},
    {"float8e4m3fn", 8, Family::kNarrowFloat},
    {"float8e4m3fnuz", 8, Family::kNarrowFloat},
    {"float8e5m2", 8, Family::kNarrowFloat},
    {"float8e5m2fnuz", 8, Family::kNarrowFloat},
    {"uint4", 4, Family::kNarrowUnsigned},
    {"int4", 4, Family::kNarrowSigned},
    {"float4e2m1", 4, Family::kNarrowFloat},
    {"float8e8m0", 8, Family::kNarrowFloat},
    {"uint2", 2, Family::kNarrowUnsigned},
    {"int2", 2, Family::kNarrowSigned},
};

const Description& Describe(ElementType type) {
  const auto number = static_cast<size_t>(type);
  return kTypes[number < std::size(kTypes) ? number : 0];
}

// A 16-bit IEEE float with this many fraction bits.
uint16_t Narrow(double value, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int infinity = (2 * bias + 1) << fraction_bits;
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return sign | infinity | (1 << (fraction_bits - 1));
  // The C library's ilogb, ldexp and nearbyint would take most of the time of folding half weights.
  const double size = std::abs(value);
  const int exponent = std::max(static_cast<int>(std::bit_cast<uint64_t>(size) >> 52) - 1023, 1 - bias);
  if (exponent > bias) return sign | infinity;
  const double scale = std::bit_cast<double>(static_cast<uint64_t>(1023 + fraction_bits - exponent) << 52);
  // Adding 2^52 rounds to a whole number, which the low bits then hold. The significand's leading bit, and a
  // carry out of it, add to the exponent field.
  const auto significand = static_cast<int>(std::bit_cast<uint64_t>(size * scale + 0x1p52) & 0xffff);
  return sign | (((exponent + bias - 1) << fraction_bits) + significand);
}

}  // namespace

std::optional<ElementType> ElementTypeFromNumber(int64_t number) {
  if (number < 1 || number >= std::ssize(kTypes)) return std::nullopt;
  return static_cast<ElementType>(number);
}

std::optional<ElementType> ElementTypeFromName(std::string_view name) {
  return ElementTypeFromNumber(std::ranges::find(kTypes, name, &Description::name) - kTypes);
}

std::string_view NameOf(ElementType type) { return Describe(type).name; }
int BitsOf(ElementType type) { return Describe(type).bits; }
bool IsFloat(ElementType type) { return Describe(type).family == Family::kFloat; }
bool IsUnsigned(ElementType type) { return Describe(type).family == Family::kUnsigned; }
bool IsInteger(ElementType type) { return Describe(type).family == Family::kSigned || IsUnsigned(type); }
bool IsPlain(ElementType type) { return IsFloat(type) || IsInteger(type) || type == ElementType::kBool; }
bool IsNarrowFloat(ElementType type) { return Describe(type).family == Family::kNarrowFloat; }

bool IsNarrowInteger(ElementType type) {
  const Family family = Describe(type).family;
  return family == Family::kNarrowSigned || family == Family::kNarrowUnsigned;
}

IntegerRange IntegerRangeOf(ElementType type) {
  const int64_t count = int64_t{1} << BitsOf(type);
  const bool is_unsigned = IsUnsigned(type) || Describe(type).family == Family::kNarrowUnsigned;
  return is_unsigned ? IntegerRange{0, count - 1} : IntegerRange{-count / 2, count / 2 - 1};
}

float Float16ToFloat(uint16_t bits) {
  const uint32_t sign = uint32_t{bits & 0x8000u} << 16;
  const uint32_t rest = uint32_t{bits & 0x7fffu} << 13;
  if ((bits & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | 0x7f800000 | rest);
  return std::bit_cast<float>(sign | rest) * 0x1p112f;  // The difference of the biases, subnormals included.
}

float Bfloat16ToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
uint16_t ToFloat16(double value) { return Narrow(value, 10); }
uint16_t ToBfloat16(double value) { return Narrow(value, 7); }

}  // namespace graphweld
