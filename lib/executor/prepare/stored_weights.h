// Weights that the graph widens, dequantizes or transposes, but that kernels read as they are stored.
#pragma once

#include <array>
#include <cstdint>

#include "graph/graph.h"
#include "ops/schema/op.h"

namespace graphweld {

// The constant behind `value`, if only Casts between float types, Transposes and a DequantizeLinear lead from
// it to `value`, and all the readers can work on that constant itself. Otherwise null. The nodes on the way
// are neither folded nor run.
const Value* StoredFormOf(const Value& value);

// How a value follows from its constant: element (i, j) is (stored element - zero point) * scale.
struct StoredMatrix {
  StoredMatrix Transposed() const;

  Tensor values;
  bool transposed = false;  // The stored element is (j, i).

  // Each optional. A matrix with an entry for each block, or one element for all.
  Tensor scales, zero_points;
  bool parameters_transposed = false;
  std::array<int64_t, 2> block = {1, 1};  // The rows and columns of the value that share an entry.
};

// For a constant, or a value that has a stored form. Otherwise `values` is no tensor.
StoredMatrix StoredMatrixOf(const Value& value);

// Knows an operand by its stored form too, as it must the half scales of an operator that now computes in
// float32.
class OpOnStoredForms : public Op {
 public:
  using Op::Op;
  Tensor Known(int index) const override;
};

// The tensor that a value with a stored form stands for.
Tensor Materialized(const Model& model, const Value& value);

// The float32 tensor that a half constant stands for; a float32 tensor itself.
Tensor Widened(const Tensor& stored);

}  // namespace graphweld
