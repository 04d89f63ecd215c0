#include "support/narrow_float.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace graphweld {
namespace {

constexpr int kScaleBias = 127;  // float8e8m0 is a biased exponent alone.
constexpr unsigned kLargestScale = 0xfe, kScaleNan = 0xff;

struct NarrowFormat {
  int fraction_bits, bias;
  unsigned sign;
  unsigned largest;   // The code of the largest finite number.
  unsigned infinity;  // 0 where there is none.
  unsigned nan;       // The types that spend the code of -0 on NaN have it equal to `sign`.
};

NarrowFormat FormatOf(ElementType type) {
  switch (type) {
    case ElementType::kFloat8E4M3Fn:
      return {3, 7, 0x80, 0x7e, 0, 0x7f};
    case ElementType::kFloat8E4M3Fnuz:
      return {3, 8, 0x80, 0x7f, 0, 0x80};
    case ElementType::kFloat8E5M2:
      return {2, 15, 0x80, 0x7b, 0x7c, 0x7e};
    case ElementType::kFloat8E5M2Fnuz:
      return {2, 16, 0x80, 0x7f, 0, 0x80};
    default:
      return {1, 1, 0x8, 0x7, 0, 0};
  }
}

unsigned ScaleCode(double value, Narrowing narrowing) {
  if (std::isnan(value)) return kScaleNan;
  const double size = std::abs(value);
  if (size < 0x1p-127) return narrowing.saturate ? 0 : kScaleNan;
  if (size > 0x1p127) return narrowing.saturate ? kLargestScale : kScaleNan;
  const int exponent = std::ilogb(size);
  const double significand = std::ldexp(size, -exponent);
  const bool rises = narrowing.power_of_two == Narrowing::kUp        ? significand > 1
                     : narrowing.power_of_two == Narrowing::kNearest ? significand >= 1.5
                                                                     : false;
  return exponent + kScaleBias + rises;
}

}  // namespace

double NarrowFloatValue(ElementType type, unsigned code) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  if (type == ElementType::kFloat8E8M0)
    return code == kScaleNan ? kNan : std::ldexp(1.0, static_cast<int>(code) - kScaleBias);
  const NarrowFormat format = FormatOf(type);
  if (code == format.sign && format.nan == format.sign) return kNan;
  const unsigned rest = code & (format.sign - 1);
  const int field = static_cast<int>(rest >> format.fraction_bits), exponent = std::max(field, 1);
  const int significand = static_cast<int>(rest) - ((exponent - 1) << format.fraction_bits);
  const double size = rest <= format.largest
                          ? std::ldexp(significand, exponent - format.bias - format.fraction_bits)
                      : rest == format.infinity ? HUGE_VAL
                                                : kNan;
  return code & format.sign ? -size : size;
}

unsigned NarrowFloatCode(ElementType type, double value, Narrowing narrowing) {
  if (type == ElementType::kFloat8E8M0) return ScaleCode(value, narrowing);
  const NarrowFormat format = FormatOf(type);
  const unsigned sign = std::signbit(value) ? format.sign : 0;
  if (std::isnan(value)) return format.nan ? sign | format.nan : format.sign;
  const double size = std::min(std::abs(value), 0x1p20);  // Past every type's range.
  const int exponent = size == 0 ? 1 - format.bias : std::max(std::ilogb(size), 1 - format.bias);
  // The significand's leading bit, and a carry out of it, add to the exponent field.
  const unsigned rest = ((exponent + format.bias - 1) << format.fraction_bits) +
                        static_cast<int>(std::nearbyint(std::ldexp(size, format.fraction_bits - exponent)));
  if (rest == 0 && format.nan == format.sign) return 0;
  if (rest <= format.largest) return sign | rest;
  if (narrowing.saturate || !format.nan) return sign | format.largest;
  return sign | (format.infinity ? format.infinity : format.nan);
}

}  // namespace graphweld
