#include "executor/dense/weight_product.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "support/integers.h"

namespace graphweld {
namespace {

using kernels::PairedGemmKernels;

constexpr int64_t kHeaderFloats = 16;
// About three microseconds, several times the cost of handing a task to another thread.
constexpr int64_t kLeastProductsPerTask = 160'000;
// A product with fewer rows waits for its weights, and takes as long as one with this many.
constexpr int64_t kMemoryBoundRows = 6;
// With fewer rows, a block does not hide the loading of its weights behind its arithmetic.
constexpr int64_t kLeastBlockRows = 96;
constexpr int64_t kTasksPerThread = 6;

// Scaling the rows of A and the tiles of C costs about as much as 32 more columns and 32 more rows of B.
bool PairingPays(int64_t rows, int64_t depth, int64_t columns) {
  return kernels::HasSeparateAdders() && rows >= 12 && depth >= 96 && columns >= 96;
}

// Packed rows take at most a third of a 1 MB L2, unless that would be too few of them.
int64_t MostPairedRows(int64_t depth) { return std::max<int64_t>(128, 80 * 1024 / depth); }

bool ChoosePaired(Lowering& lowering, int64_t rows, int64_t depth, int64_t columns) {
  if (rows < PairedGemmKernels::kTileRows) return false;
  std::vector<std::string> ways = {"plain", "paired"};
  if (PairingPays(rows, depth, columns)) std::swap(ways[0], ways[1]);
  return ways[lowering.Choose(StrCat("linear ", rows, "x", depth, "->", columns), ways)] == "paired";
}

}  // namespace

WeightProduct::WeightProduct(Lowering& lowering, const kernels::StridedMatrix& weights, int64_t rows)
    : rows_(rows),
      depth_(weights.depth),
      columns_(weights.columns),
      plain_(&kernels::GemmKernelsFor(lowering.target())) {
  const PairedGemmKernels* paired = kernels::PairedGemmKernelsFor(lowering.target());
  if (paired && !ChoosePaired(lowering, rows_, depth_, columns_)) paired = nullptr;
  packed_ = lowering.AllocateWeights(
      std::max(plain_->PackedSize(depth_, columns_), paired ? paired->packed_size(depth_, columns_) : 0));
  if (!paired || !paired->pack(weights, packed_)) {
    plain_->pack(weights, packed_);
    Split(lowering.threads(), rows_, kernels::kTileRows, plain_->panel_width);
    return;
  }
  paired_ = paired;
  Split(lowering.threads(), MostPairedRows(depth_), PairedGemmKernels::kTileRows,
        PairedGemmKernels::kPanelWidth);
  const int64_t block_rows = CeilDiv(CeilDiv(rows_, tile_rows_), row_blocks_) * tile_rows_;
  scratch_ = lowering.ScratchPerWorker((kHeaderFloats + paired->packed_rows_size(block_rows, depth_)) *
                                       sizeof(float));
}

// Threads get rows of their own while there are enough, so that activations stay in one core's cache from
// step to step. Cutting the columns too lets a thread that is ahead help the others.
void WeightProduct::Split(int threads, int64_t most_rows, int64_t tile_rows, int64_t panel_width) {
  tile_rows_ = tile_rows;
  panel_width_ = panel_width;
  row_blocks_ = CeilDiv(rows_, most_rows);
  column_blocks_ = 1;
  const double products = static_cast<double>(std::max(rows_, kMemoryBoundRows)) * depth_ * columns_;
  const auto tasks =
      static_cast<int64_t>(std::min<double>(products / kLeastProductsPerTask, kTasksPerThread * threads));
  if (threads == 1 || tasks < 2) return;
  const int64_t panels = CeilDiv(columns_, panel_width);
  const int64_t for_threads = std::min<int64_t>(threads, rows_ / kLeastBlockRows);
  row_blocks_ = std::max({row_blocks_, for_threads, tasks / panels});
  if (row_blocks_ > threads) row_blocks_ = RoundUp(row_blocks_, threads);
  row_blocks_ = std::min(row_blocks_, CeilDiv(rows_, tile_rows));
  column_blocks_ = std::min(CeilDiv(tasks, row_blocks_), panels);
  if (row_blocks_ == 1 && column_blocks_ > threads) column_blocks_ -= column_blocks_ % threads;
}

kernels::OutputBlock WeightProduct::BlockOf(int64_t task) const {
  const auto edge = [](int64_t part, int64_t parts, int64_t total, int64_t unit) {
    return std::min(total, CeilDiv(total, unit) * part / parts * unit);
  };
  const int64_t i = task / column_blocks_, j = task % column_blocks_;
  return {edge(i, row_blocks_, rows_, tile_rows_), edge(i + 1, row_blocks_, rows_, tile_rows_),
          edge(j, column_blocks_, columns_, panel_width_),
          edge(j + 1, column_blocks_, columns_, panel_width_)};
}

void WeightProduct::Run(ThreadPool& pool, const float* a, int64_t a_stride, float* c, int64_t c_stride,
                        const kernels::GemmEpilogue& epilogue) const {
  const int64_t tasks = row_blocks_ * column_blocks_;
  if (!paired_) {
    const kernels::Gemm gemm = {.a = a,
                                .a_stride = a_stride,
                                .b = {packed_, depth_, columns_},
                                .c = c,
                                .c_stride = c_stride,
                                .depth = depth_,
                                .epilogue = epilogue};
    pool.ParallelFor(tasks, [&](int64_t task, int) { plain_->multiply(gemm, BlockOf(task)); });
    return;
  }
  const kernels::PairedMatrix b = {packed_, depth_, columns_};
  for (int worker = 0; worker < pool.threads(); ++worker) *scratch_.For<int64_t>(worker) = -1;
  pool.ParallelFor(tasks, [&](int64_t task, int worker) {
    const kernels::OutputBlock block = BlockOf(task);
    const int64_t row = block.row_begin, rows = block.row_end - row;
    float* const packed_rows = scratch_.For(worker) + kHeaderFloats;
    if (std::exchange(*scratch_.For<int64_t>(worker), row) != row)
      paired_->pack_rows(a + row * a_stride, a_stride, rows, b, packed_rows);
    paired_->multiply({packed_rows, rows, b, c + row * c_stride, c_stride, epilogue.From(row, 0)},
                      block.column_begin, block.column_end);
  });
}

}  // namespace graphweld
