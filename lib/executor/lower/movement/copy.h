// Copying between any two layouts.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "executor/memory/loop_nest.h"
#include "executor/memory/view.h"
#include "executor/runtime/thread_pool.h"
#include "kernels/integer/bytes.h"
#include "kernels/rows/transpose.h"

namespace graphweld {

// Copying this many bytes takes about as long as handing them to another thread.
inline constexpr int64_t kCopyGrainBytes = 64 << 10;

// The copy is a nest of loops around a tile of rows and columns. The columns are contiguous in the target if
// any axis is, and where the source is contiguous along another axis, that one gives the rows.
class StridedCopier {
 public:
  // The views have one type and the same dimensions, and do not overlap.
  StridedCopier(const View& from, const View& to, kernels::Target target);

  std::string name() const { return transposes_ ? "transpose" : "copy"; }
  void Run(ThreadPool& pool) const;

 private:
  void CopyTile(const std::byte* from, std::byte* to, int64_t rows, int64_t columns) const;

  View from_, to_;
  int64_t width_;  // Of an element.
  const kernels::TransposeKernels* kernels_;
  const kernels::ByteKernels* byte_kernels_;
  std::vector<Loop> outer_;  // The last two step through the tiles.
  Loop rows_, columns_;
  int64_t tile_rows_ = 1, tile_columns_ = 1;
  bool transposes_ = false;
};

}  // namespace graphweld
