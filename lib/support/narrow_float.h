// The float8 types and float4. A code is the bits of one element.
#pragma once

#include <cstdint>

#include "support/element_type.h"

namespace graphweld {

// How a number becomes a narrow float, as Cast's attributes say it.
struct Narrowing {
  enum Direction : uint8_t { kUp, kDown, kNearest };

  // Otherwise what is out of range becomes an infinity or, in a type without one, NaN. float4 has neither,
  // and always saturates.
  bool saturate = true;
  Direction power_of_two = kUp;  // For float8e8m0. The other types round to nearest even.
};

double NarrowFloatValue(ElementType type, unsigned code);
unsigned NarrowFloatCode(ElementType type, double value, Narrowing narrowing = {});

}  // namespace graphweld
