// Integer arithmetic on sizes that come from a file.
#pragma once

#include <cstdint>
#include <span>

#include "support/error.h"

namespace graphweld {

inline int64_t CheckedAdd(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) Fail(ErrorKind::kLimit, "a size overflows 64 bits");
  return sum;
}

inline int64_t CheckedMultiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) Fail(ErrorKind::kLimit, "a size overflows 64 bits");
  return product;
}

inline int64_t CheckedProduct(std::span<const int64_t> factors) {
  int64_t product = 1;
  for (int64_t factor : factors) product = CheckedMultiply(product, factor);
  return product;
}

// For a >= 0 and b > 0.
constexpr int64_t CeilDiv(int64_t a, int64_t b) { return a / b + (a % b != 0); }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

}  // namespace graphweld
