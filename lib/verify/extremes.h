// Values that a tensor inside a model may hold although ordinary inputs never bring them about.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "support/tensor.h"

namespace graphweld {

struct ValuePattern {
  enum Kind {
    kNormal,
    kPositive,
    kTies,  // Multiples of a half and the given thresholds, which meet in comparisons and roundings.
    kNan,   // Normal values with NaN among them.
  };

  std::string_view description;
  Kind kind = kNormal;
  double scale = 1, offset = 0;
};

std::span<const ValuePattern> ValuePatterns();  // The standard normal, then the most telling ones first.

// With `is_half`, scale and offset are drawn in to what float16 can square. Integers take the same values,
// rounded and wrapped.
Tensor FillPattern(const ValuePattern& pattern, ElementType type, const Dims& dims, uint64_t seed,
                   bool is_half = false, std::span<const double> thresholds = {});

}  // namespace graphweld
