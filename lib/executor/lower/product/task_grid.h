// How the results of a product are cut into tasks. The cut changes speed only, never a bit of a result.
#pragma once

#include <cstdint>

#include "kernels/gemm/product_kernel.h"

namespace graphweld {

struct TaskGrid {
  // Task t works on part t / step % parts.
  struct Axis {
    int64_t parts = 1;
    int64_t step = 1;

    int64_t PartOf(int64_t task) const { return parts == 1 ? 0 : task / step % parts; }
  };

  int64_t tasks() const { return matrices.parts * rows.parts * columns.parts; }
  kernels::OutputBlock BlockOf(int64_t task, const kernels::ProductShape& shape) const;
  // The sizes of the largest block, in whole units.
  int64_t MostRows(const kernels::ProductShape& shape) const;
  int64_t MostColumns(const kernels::ProductShape& shape) const;

  Axis matrices, rows, columns;
  int64_t row_unit = 1, column_unit = 1;  // Blocks begin at multiples of these.
  int64_t grain = 0;  // The fewest neighbouring tasks for a worker; 0 hands them out singly.
};

// For a B that is packed before the product runs.
TaskGrid GridForPackedWeights(const kernels::ProductShape& shape, const kernels::ProductKernel& kernel,
                              int threads);
// For tasks that each pack their own columns of B.
TaskGrid GridForPackingTasks(const kernels::ProductShape& shape, const kernels::ProductKernel& kernel,
                             int threads);

}  // namespace graphweld
