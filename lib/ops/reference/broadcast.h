// NumPy's broadcasting, and walking over the indices of a tensor. Strides count elements.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "support/tensor.h"
#include "symbolic/expr.h"

namespace graphweld {

// Both throw kInput when the shapes are proven not to broadcast. An unknown rank gives an unknown rank.
std::optional<Shape> BroadcastShapes(const std::optional<Shape>& a, const std::optional<Shape>& b);
Dims BroadcastDims(const Dims& a, const Dims& b);

Dims StridesOf(std::span<const int64_t> dims);  // Row-major.
// The strides with which a tensor of `dims` is read as one of `target`: 0 along each axis that is repeated.
// Throws kInput when it does not broadcast to `target`.
Dims BroadcastStrides(const Dims& dims, const Dims& target);

// Steps to the next index in row-major order. After the last one it returns false, with `index` all zeros.
bool NextIndex(std::span<int64_t> index, std::span<const int64_t> dims);
int64_t OffsetOf(std::span<const int64_t> index, std::span<const int64_t> strides);

// A tensor as [outer, length, inner] around one axis.
struct AxisLayout {
  AxisLayout(const Dims& dims, int axis);
  int64_t Offset(int64_t o, int64_t k, int64_t i) const { return (o * length + k) * inner + i; }
  int64_t outer = 1, length = 1, inner = 1;
};

// Visits an index space in row-major order, in runs that are as long as the operands' strides allow.
class StridedRuns {
 public:
  // `strides` has an entry for each operand.
  StridedRuns(const Dims& dims, std::span<const Dims> strides);

  int64_t length() const { return dims_.back(); }                       // Of every run.
  int64_t step(int operand) const { return strides_[operand].back(); }  // Within a run.
  // Calls `visit` with each operand's offset at the start of each run; never when the space is empty.
  void ForEach(const std::function<void(std::span<const int64_t> offsets)>& visit) const;

 private:
  Dims dims_;
  std::vector<Dims> strides_;
};

}  // namespace graphweld
