#include "executor/lower/product/task_grid.h"

#include <algorithm>
#include <limits>

#include "support/integers.h"

namespace graphweld {
namespace {

using kernels::ProductKernel;
using kernels::ProductShape;

// Tasks in the order of matrices, then rows, then columns.
TaskGrid RowMajorGrid(int64_t matrices, int64_t down, int64_t across, int64_t row_unit, int64_t column_unit) {
  return {{matrices, down * across}, {down, across}, {across, 1}, row_unit, column_unit};
}

// Threads get rows of their own while there are enough, so that activations stay in one core's cache from
// step to step. Cutting the columns too lets a thread that is ahead help the others.
TaskGrid GridOfMatrix(const ProductShape& shape, const ProductKernel& kernel, int threads) {
  // About three microseconds, several times the cost of handing a task to another thread.
  constexpr int64_t kLeastProductsPerTask = 160'000;
  // A product with fewer rows waits for its weights, and takes as long as one with this many.
  constexpr int64_t kMemoryBoundRows = 6;
  // With fewer rows, a block does not hide the loading of its weights behind its arithmetic.
  constexpr int64_t kLeastBlockRows = 96;
  constexpr int64_t kTasksPerThread = 6;

  // Packed rows take at most a third of a 1 MB L2, unless that would be too few of them.
  int64_t down = kernel.pack_rows ? CeilDiv(shape.rows, std::max<int64_t>(128, 80 * 1024 / shape.depth)) : 1;
  int64_t across = 1;
  const double products =
      static_cast<double>(std::max(shape.rows, kMemoryBoundRows)) * shape.depth * shape.columns;
  const auto tasks =
      static_cast<int64_t>(std::min<double>(products / kLeastProductsPerTask, kTasksPerThread * threads));
  if (threads > 1 && tasks >= 2) {
    const int64_t panels = CeilDiv(shape.columns, kernel.panel_width);
    down = std::max({down, std::min<int64_t>(threads, shape.rows / kLeastBlockRows), tasks / panels});
    if (down > threads) down = RoundUp(down, threads);
    down = std::min(down, CeilDiv(shape.rows, kernel.tile_rows));
    across = std::min(CeilDiv(tasks, down), panels);
    if (down == 1 && across > threads) across -= across % threads;
  }
  return RowMajorGrid(shape.batches, down, across, kernel.tile_rows, kernel.panel_width);
}

// The grid whose largest block is done soonest. A block reads its rows of the input and its columns of the
// weights, each of which costs as much as a few more columns or rows.
TaskGrid GridOfConvolution(const ProductShape& shape, const ProductKernel& kernel, int threads) {
  constexpr int64_t kReadCost = 8, kSmallest = 200'000, kLongTask = 4'000'000;
  const int64_t rows = shape.rows, columns = shape.columns, panels = CeilDiv(columns, kernel.panel_width);
  int64_t best_down = 1, best_across = 1;
  if (shape.batches % threads != 0 && (rows + kReadCost) * shape.depth * columns >= kSmallest) {
    int64_t least = std::numeric_limits<int64_t>::max();
    for (int64_t across = 1; across <= std::min<int64_t>(threads, panels); ++across) {
      const int64_t down = std::min(rows, threads / across);
      const int64_t width = std::min(columns, CeilDiv(panels, across) * kernel.panel_width);
      const int64_t cost = (CeilDiv(rows, down) + kReadCost) * (width + kReadCost);
      if (cost < least) least = cost, best_down = down, best_across = across;
    }
    // Shorter tasks let a thread that is held up pass work to the others.
    const int64_t tasks = rows * shape.depth * columns / threads / kLongTask;
    best_down *= std::clamp<int64_t>(std::min(tasks, rows / best_down / 192), 1, 4);
  }
  return RowMajorGrid(shape.batches, best_down, best_across, 1, kernel.panel_width);
}

// All groups take turns on a block of pixels, which is small enough that each group finds in L2 the cache
// lines that it shares with the group before.
TaskGrid GridOfGroups(const ProductShape& shape, const ProductKernel& kernel) {
  constexpr int64_t kBlockPixels = 240;
  return {.matrices = {shape.groups, 1},
          .rows = {CeilDiv(shape.rows, kBlockPixels), shape.groups},
          .column_unit = kernel.panel_width,
          .grain = 1};
}

}  // namespace

kernels::OutputBlock TaskGrid::BlockOf(int64_t task, const ProductShape& shape) const {
  const auto edge = [](int64_t part, int64_t parts, int64_t total, int64_t unit) {
    return part == 0 ? 0 : part == parts ? total : CeilDiv(total, unit) * part / parts * unit;
  };
  const int64_t i = rows.PartOf(task), j = columns.PartOf(task);
  return {edge(i, rows.parts, shape.rows, row_unit), edge(i + 1, rows.parts, shape.rows, row_unit),
          edge(j, columns.parts, shape.columns, column_unit),
          edge(j + 1, columns.parts, shape.columns, column_unit)};
}

int64_t TaskGrid::MostRows(const ProductShape& shape) const {
  return CeilDiv(CeilDiv(shape.rows, row_unit), rows.parts) * row_unit;
}

int64_t TaskGrid::MostColumns(const ProductShape& shape) const {
  return CeilDiv(CeilDiv(shape.columns, column_unit), columns.parts) * column_unit;
}

TaskGrid GridForPackedWeights(const ProductShape& shape, const ProductKernel& kernel, int threads) {
  if (shape.groups > 1) return GridOfGroups(shape, kernel);
  return shape.window ? GridOfConvolution(shape, kernel, threads) : GridOfMatrix(shape, kernel, threads);
}

// Columns change slowest, so that neighbouring tasks need the same part of a B that the batches share.
TaskGrid GridForPackingTasks(const ProductShape& shape, const ProductKernel& kernel, int threads) {
  constexpr int64_t kPackedElements = 64 * 1024;  // A worker's part of B stays in L2.
  constexpr int64_t kLeastProductsPerWorker = 100'000;
  constexpr int64_t kLeastRows = 48;  // Each block of rows may pack B again.
  const int64_t width = kernel.panel_width, panels = CeilDiv(shape.columns, width);
  const int64_t wanted = threads == 1 ? 1 : CeilDiv(4 * threads, shape.batches);
  const int64_t most_panels = std::max<int64_t>(kPackedElements / (shape.depth * width), 1);
  const int64_t block_panels = CeilDiv(panels, std::max(CeilDiv(panels, most_panels), wanted));
  const int64_t across = CeilDiv(panels, block_panels);
  const int64_t down = std::min(CeilDiv(wanted, across), CeilDiv(shape.rows, kLeastRows));
  const int64_t products = CeilDiv(shape.rows, down) * shape.depth * block_panels * width;
  return {.matrices = {shape.batches, down},
          .rows = {down, 1},
          .columns = {across, down * shape.batches},
          .column_unit = width,
          .grain = std::max<int64_t>(kLeastProductsPerWorker / products, 1)};
}

}  // namespace graphweld
