// Sparse tensors, from and to the dense form that they have in memory.
#pragma once

#include <cstdint>

#include "support/tensor.h"

namespace onnx {
class SparseTensorProto;
}

namespace graphweld {

// A few bytes of a file can describe a sparse tensor of any size. Those of one graph are made dense up to
// this total, and the rest stay opaque.
inline constexpr int64_t kMaxDensifiedBytes = int64_t{1} << 30;

// No tensor if the elements are not plain, or take more than `max_bytes`. Throws kInput on bad indices.
Tensor Densified(const onnx::SparseTensorProto& sparse, int64_t max_bytes);

// Sets the dimensions, and the elements that are not zero with their row-major positions.
void SetSparse(const Tensor& dense, onnx::SparseTensorProto& sparse);

}  // namespace graphweld
