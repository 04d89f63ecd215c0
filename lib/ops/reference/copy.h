// Rearranging the elements of tensors of any numeric type. Taken and Concatenated also move strings; other
// types throw kUnsupported.
#pragma once

#include <cstdint>
#include <span>

#include "support/tensor.h"

namespace graphweld {

// Throws kUnsupported, naming the type, for strings and complex numbers.
void RequireNumeric(ElementType type);

// result[index] = source[offset + index . strides]. Strides may be zero or negative; the caller keeps every
// position inside `source`.
Tensor StridedCopy(const Tensor& source, Dims dims, const Dims& strides, int64_t offset = 0);
// Copies `count` consecutive elements between tensors of one type.
void CopyElements(const Tensor& source, int64_t from, Tensor& target, int64_t to, int64_t count = 1);

// Axis i of the result is axis permutation[i] of `source`.
Tensor Transposed(const Tensor& source, std::span<const int64_t> permutation);
// Throws kInput when `source` does not broadcast to `dims`.
Tensor BroadcastTo(const Tensor& source, const Dims& dims);
// The positions [start, start + length) along an axis, which must exist.
Tensor Sliced(const Tensor& source, int axis, int64_t start, int64_t length);
// The given positions along an axis. A position of -1 stands for the one element of `fill`.
Tensor Taken(const Tensor& source, int axis, std::span<const int64_t> positions, const Tensor& fill = {});
// Throws kInput unless the parts agree in type and in every other dimension.
Tensor Concatenated(std::span<const Tensor> parts, int axis);

}  // namespace graphweld
