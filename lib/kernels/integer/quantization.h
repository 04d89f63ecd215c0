// How the bytes of a tensor stand for real numbers.
#pragma once

#include <cstdint>

namespace graphweld::kernels {

// real = (code - zero_point) * scale. Kernels pass codes of either sign as uint8_t.
struct Quantization {
  float scale = 1;
  int32_t zero_point = 0;
  bool is_signed = false;

  // Flipping these bits of a code adds them to its value, so kernels can treat every code as unsigned.
  uint8_t SignFlip() const { return is_signed ? 128 : 0; }
  int32_t UnsignedZeroPoint() const { return zero_point + SignFlip(); }
};

}  // namespace graphweld::kernels
