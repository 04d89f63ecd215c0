// Indices that a tensor gives, as the Gather and Scatter families read them.
#pragma once

#include <cstdint>
#include <optional>

#include "executor/memory/view.h"
#include "graph/graph.h"
#include "support/error.h"

namespace graphweld {

// Checks an index and counts it from the start.
inline int64_t CheckedPosition(int64_t index, int64_t length) {
  if (index < -length || index >= length) [[unlikely]]
    Fail(ErrorKind::kInput, "the index ", index, " is outside an axis of length ", length);
  return index < 0 ? index + length : index;
}

// Of dense indices.
inline int64_t PositionAt(const View& indices, int64_t i, int64_t length) {
  return CheckedPosition(
      indices.type == ElementType::kInt32 ? indices.data<int32_t>()[i] : indices.data<int64_t>()[i], length);
}

// Returns visit(zero), for an unsigned zero as wide as the elements.
template <typename Visit>
auto WithBitsOf(ElementType type, const Visit& visit) {
  const int width = SizeOf(type);
  return width == 1   ? visit(uint8_t{})
         : width == 2 ? visit(uint16_t{})
         : width == 4 ? visit(uint32_t{})
                      : visit(uint64_t{});
}

// Whether the indices of a GatherElements or ScatterElements have the data's rank, and are no longer than the
// data along the other axes. If not, the reference reports it.
bool ElementIndicesFit(const Node& node);

// The indices of a GatherND or ScatterND. Each tuple names a run of consecutive elements of the dense data.
struct IndexTuples {
  static std::optional<IndexTuples> Of(const Node& node);  // Empty if they do not fit the data.

  // Which run, counted from the start of the data.
  int64_t RunAt(const View& indices, int64_t tuple) const {
    int64_t position = per_batch == count ? 0 : tuple / per_batch;
    const int64_t depth = std::ssize(lengths);
    for (int64_t axis = 0; axis < depth; ++axis)
      position = position * lengths[axis] + PositionAt(indices, tuple * depth + axis, lengths[axis]);
    return position;
  }

  Dims lengths;  // Of the axes that a tuple indexes.
  int64_t count = 0, per_batch = 0;
  int64_t run = 0;  // In elements.
  Dims runs_dims;   // Of all the runs together: the result's, or the updates'.
};

}  // namespace graphweld
