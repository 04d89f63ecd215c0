// Reads and writes runs of a tensor's elements, with the conversions of Tensor::DoubleAt and SetDouble but
// without their cost for each element. All throw kInput for a run that leaves the tensor.
#pragma once

#include <cstdint>
#include <span>

#include "support/narrow_float.h"
#include "support/tensor.h"

namespace graphweld {

// Whether the type's elements are real numbers or truth values: all but strings and complex numbers.
inline bool IsNumeric(ElementType type) {
  return IsPlain(type) || IsNarrowInteger(type) || IsNarrowFloat(type);
}

void ReadElements(const Tensor& tensor, int64_t first, std::span<double> values);
void ReadElements(const Tensor& tensor, int64_t first, std::span<int64_t> values);
void WriteElements(Tensor& tensor, int64_t first, std::span<const double> values, Narrowing narrowing = {});
void WriteElements(Tensor& tensor, int64_t first, std::span<const int64_t> values);

// The bits of one element of 8 bits or fewer. The index is not checked.
unsigned CodeAt(const Tensor& tensor, int64_t index);
void SetCode(Tensor& tensor, int64_t index, unsigned code);

}  // namespace graphweld
