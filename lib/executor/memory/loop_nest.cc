#include "executor/memory/loop_nest.h"

#include <algorithm>

namespace graphweld {

std::vector<Loop> MergeLoops(std::span<const View> views, const AxisOrder& order) {
  std::vector<Loop> loops;
  for (int axis : order) {
    Loop loop{views.front().dims[axis]};
    if (loop.length == 1) continue;
    for (const View& view : views) loop.strides.push_back(view.strides[axis]);
    const auto continues = [&](int64_t outer, int64_t inner) { return outer == inner * loop.length; };
    if (!loops.empty() && std::ranges::equal(loops.back().strides, loop.strides, continues)) {
      loop.length *= loops.back().length;
      loops.pop_back();
    }
    loops.push_back(std::move(loop));
  }
  while (loops.size() < 2) loops.insert(loops.begin(), {1, Dims(views.size(), 0)});
  return loops;
}

int64_t IterationsOf(std::span<const Loop> loops) {
  int64_t iterations = 1;
  for (const Loop& loop : loops) iterations *= loop.length;
  return iterations;
}

}  // namespace graphweld
