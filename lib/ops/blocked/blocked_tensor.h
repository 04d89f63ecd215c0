// Tensors of few bits with a scale and a zero point for each block along one axis.
#pragma once

#include <cstdint>

#include "support/tensor.h"

namespace graphweld {

// The operands and attributes of a blocked DequantizeLinear. `scales` and the optional `zero_points` have the
// rank of `values`: along `axis` they have an entry for each block, and along any other axis an entry for
// each position or one for all. The zero point may also be a scalar.
struct BlockedTensor {
  // (value - zero point) * scale of the element with this row-major index.
  double At(int64_t index) const;

  Tensor values, scales, zero_points;
  int axis = 0;
  int64_t block_size = 1;
};

// The unsigned type of 2, 4 or 8 bits. Throws kUnsupported for any other width.
ElementType UnsignedTypeOfBits(int64_t bits);

// The bytes of `packed` as elements of another type, without a copy. Throws kInput unless they fill `dims`.
Tensor Reinterpreted(const Tensor& packed, ElementType type, Dims dims);

// com.microsoft's zero point for weights of this unsigned type that state none.
inline int32_t MiddleOf(ElementType type) { return 1 << (BitsOf(type) - 1); }

// com.microsoft's zero points are `rows` rows that each fill whole bytes. This is the matrix of them, padding
// included, without a copy. No tensor gives no tensor.
Tensor PaddedZeroPoints(const Tensor& packed, ElementType type, int64_t rows);
// The same without the padding, as `dims`. No tensor gives the scalar MiddleOf(type).
Tensor UnpackedZeroPoints(const Tensor& packed, ElementType type, const Dims& dims);

}  // namespace graphweld
