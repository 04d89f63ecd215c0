// Walks several views of the same dimensions together, in as few loops as their strides allow.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "executor/memory/view.h"

namespace graphweld {

struct Loop {
  int64_t length = 1;
  Dims strides;  // One for each view.
};

// The loops over the axes in `order`, outermost first, with neighbours merged wherever every view steps
// evenly across both. Loops of length 1 are added in front to make at least two.
std::vector<Loop> MergeLoops(std::span<const View> views, const AxisOrder& order);

int64_t IterationsOf(std::span<const Loop> loops);

// A view's offset in iteration `index` of the nest.
inline int64_t OffsetAt(std::span<const Loop> loops, size_t view, int64_t index) {
  int64_t offset = 0;
  for (size_t i = loops.size(); i-- > 1;) {
    offset += index % loops[i].length * loops[i].strides[view];
    index /= loops[i].length;
  }
  return loops.empty() ? 0 : offset + index * loops[0].strides[view];
}

}  // namespace graphweld
