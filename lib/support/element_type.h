// Element types, numbered as in ONNX's TensorProto.DataType.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace graphweld {

enum class ElementType : int32_t {
  kUnknown = 0,
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kString = 8,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
  kComplex64 = 14,
  kComplex128 = 15,
  kBfloat16 = 16,
  kFloat8E4M3Fn = 17,
  kFloat8E4M3Fnuz = 18,
  kFloat8E5M2 = 19,
  kFloat8E5M2Fnuz = 20,
  kUint4 = 21,
  kInt4 = 22,
  kFloat4E2M1 = 23,
  kFloat8E8M0 = 24,
  kUint2 = 25,
  kInt2 = 26,
};

// Empty for a number that names no type, 0 included.
std::optional<ElementType> ElementTypeFromNumber(int64_t number);
std::optional<ElementType> ElementTypeFromName(std::string_view name);
std::string_view NameOf(ElementType type);  // "float32", "int64", "bool", ...

int BitsOf(ElementType type);  // 0 for strings.
inline int SizeOf(ElementType type) { return BitsOf(type) / 8; }

bool IsFloat(ElementType type);    // float16, bfloat16, float32, float64
bool IsInteger(ElementType type);  // 8 to 64 bits, signed or not
bool IsUnsigned(ElementType type);
// A float, an integer or bool: the types that graphweld computes with. The rest pass through untouched.
bool IsPlain(ElementType type);

// Storage types, which only casts and quantization compute with. Those under 8 bits share bytes, the first
// element in the lowest bits.
bool IsNarrowInteger(ElementType type);  // 2 and 4 bits, signed or not
bool IsNarrowFloat(ElementType type);    // The float8 types and float4

// The least and greatest value of an integer type of up to 32 bits.
struct IntegerRange {
  int64_t lowest, highest;
};
IntegerRange IntegerRangeOf(ElementType type);

// The bits of the 16-bit floats. Narrowing rounds once, to nearest even.
float Float16ToFloat(uint16_t bits);
float Bfloat16ToFloat(uint16_t bits);
uint16_t ToFloat16(double value);
uint16_t ToBfloat16(double value);

}  // namespace graphweld
