// Elementwise arithmetic on tensors of any numeric type, widened to double or int64 a block at a time so that
// folding a large weight needs no memory but its result. Conversions are those of Tensor.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "support/narrow_float.h"
#include "support/tensor.h"

namespace graphweld {

// Fills `out` from as many elements of each operand.
template <typename T>
using BlockFunction = std::function<void(std::span<const T* const> operands, std::span<T> out)>;

// The operands are broadcast together. Throws kInput when they do not, and kUnsupported unless they are
// numeric.
Tensor MapDoubles(ElementType result, std::span<const Tensor> operands,
                  const BlockFunction<double>& function);
Tensor MapInts(ElementType result, std::span<const Tensor> operands, const BlockFunction<int64_t>& function);

// The tensor in another element type, converted as Cast does.
Tensor Converted(const Tensor& source, ElementType type, Narrowing narrowing = {});

}  // namespace graphweld
