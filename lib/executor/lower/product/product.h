// The one driver of matrix products, for every operator and precision. It chooses a kernel by its descriptor,
// packs the operands that the kernel wants packed, and shares the work among the threads.
#pragma once

#include <cstdint>
#include <string>

#include "executor/lower/lowering.h"
#include "executor/lower/product/task_grid.h"
#include "executor/lower/product/weights.h"
#include "kernels/gemm/product_kernel.h"

namespace graphweld {

// Where B lies in its weights: element (k, j) has the index k * depth_stride + (first_column + j) *
// column_stride. The columns of each group follow those of the group before.
struct WeightLayout {
  int64_t depth_stride = 0;
  int64_t column_stride = 1;
  int64_t first_column = 0;
  float scale = 1;
};

// A MatrixProduct serves the steps of the node that is being lowered. The Gemms that it runs come without
// `b`.
class MatrixProduct {
 public:
  // With a constant B, which is packed now unless the session has it already. Where several kernels fit,
  // tuning chooses under `tuning_key`. The constructors fill in what `shape` says about B.
  MatrixProduct(Lowering& lowering, const kernels::ProductShape& shape, const Weights& weights,
                const WeightLayout& layout, const std::string& tuning_key);
  // With a B that the model computes, as a view [batch axes..., depth, columns]. Each task packs the columns
  // that it needs. A convolution runs in many bands, so its B, [group, depth, columns], is packed by a step
  // emitted now.
  MatrixProduct(Lowering& lowering, const kernels::ProductShape& shape, const View& b, float scale = 1);

  // The parts of an epilogue that every kernel for this shape and these weights fuses; see MatchEpilogue.
  static kernels::EpilogueParts FusableParts(const Lowering& lowering, const kernels::ProductShape& shape,
                                             const Weights& weights = {});

  const kernels::ProductShape& shape() const { return shape_; }
  const kernels::ProductKernel& kernel() const { return *kernel_; }
  // For reports: "linear", or with any kernel but the plain one "linear.paired".
  std::string StepName(const std::string& operation) const;

  // Computes all results. gemm_of(i) gives the operands of group or batch i, and is called on any thread.
  template <typename GemmOf>
  void RunEach(ThreadPool& pool, const GemmOf& gemm_of) const {
    for (int worker = 0; scratch_.buffer && worker < pool.threads(); ++worker) Forget(worker);
    const auto run = [&](int64_t task, int worker) {
      const int64_t matrix = grid_.matrices.PartOf(task);
      kernels::Gemm gemm = gemm_of(matrix);
      Multiply(gemm, matrix, grid_.BlockOf(task, shape_), worker);
    };
    if (grid_.grain == 0) return pool.ParallelFor(grid_.tasks(), run);
    pool.ParallelRanges(grid_.tasks(), grid_.grain, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t task = begin; task < end; ++task) run(task, worker);
    });
  }
  void Run(ThreadPool& pool, const kernels::Gemm& gemm) const {
    RunEach(pool, [&](int64_t) { return gemm; });
  }

  // Computes one block with the weights of `group`, for callers that share the work out themselves. Sets
  // gemm.b.
  void RunBlock(kernels::Gemm& gemm, int64_t group, const kernels::OutputBlock& block, int worker) const;

 private:
  struct Held;

  int64_t PackedBytes(const kernels::ProductKernel& kernel) const;
  void PlanTasks(Lowering& lowering);
  void Forget(int worker) const;
  void Multiply(kernels::Gemm& gemm, int64_t matrix, const kernels::OutputBlock& block, int worker) const;
  void MultiplyPackedRows(const kernels::Gemm& gemm, int64_t matrix, const kernels::OutputBlock& block,
                          int worker) const;
  void PackRows(const kernels::Gemm& gemm, int64_t row, int64_t rows, int worker) const;
  kernels::PackedMatrix PackColumns(int64_t matrix, const kernels::OutputBlock& block, int worker) const;

  kernels::ProductShape shape_;
  kernels::Target target_;
  const kernels::ProductKernel* kernel_ = nullptr;
  TaskGrid grid_;

  // B is in one of these three.
  const std::byte* packed_weights_ = nullptr;
  View packed_by_step_;
  View computed_;
  float computed_scale_ = 1;
  int64_t group_bytes_ = 0;  // From one group's packed B to the next.

  // For each worker: a Held, then packed rows, one tile of rows before packing, and packed columns, as
  // needed.
  Scratch scratch_;
  int64_t most_packed_rows_ = 0;
  int64_t tile_offset_ = 0, columns_offset_ = 0;
};

// The first element of matrix `index` of a view [batch axes..., rows, columns].
std::byte* MatrixAt(const View& matrices, int64_t index);

}  // namespace graphweld
