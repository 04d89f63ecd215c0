// MatMul and Gemm whose right operand is packed on every run, with broadcast batches of matrices.
#include <algorithm>
#include <cstdint>
#include <utility>

#include "executor/dense/epilogue.h"
#include "executor/dense/families.h"
#include "executor/dense/layout.h"
#include "ops/op.h"
#include "support/integers.h"

namespace graphweld {
namespace {

constexpr int64_t kPackedFloats = 64 * 1024;  // A worker's part of B stays in L2.
constexpr int64_t kLeastMatMulProductsPerTask = 100'000;
constexpr int64_t kLeastMatMulRows = 48;  // Each block of rows packs B again.

// Both operands have the result's batch axes, and the rows of `a` are contiguous.
class BatchedProduct {
 public:
  BatchedProduct(Lowering& lowering, View a, View b, float alpha)
      : kernels_(&kernels::GemmKernelsFor(lowering.target())),
        a_(std::move(a)),
        b_(std::move(b)),
        alpha_(alpha) {
    const int rank = a_.rank();
    rows_ = a_.dims[rank - 2], depth_ = a_.dims[rank - 1], columns_ = b_.dims[rank - 1];
    batches_ = a_.size() / (rows_ * depth_);
    const int64_t width = kernels_->panel_width, panels = CeilDiv(columns_, width);
    const int64_t wanted = lowering.threads() == 1 ? 1 : CeilDiv(4 * lowering.threads(), batches_);
    const int64_t most_panels = std::max<int64_t>(kPackedFloats / (depth_ * width), 1);
    block_columns_ = CeilDiv(panels, std::max(CeilDiv(panels, most_panels), wanted)) * width;
    column_blocks_ = CeilDiv(columns_, block_columns_);
    row_blocks_ = std::min(CeilDiv(wanted, column_blocks_), CeilDiv(rows_, kLeastMatMulRows));
    scratch_ = lowering.ScratchPerWorker(CheckedMultiply(depth_, block_columns_) * sizeof(float));
  }

  void Run(ThreadPool& pool, float* c, int64_t c_stride, const kernels::GemmEpilogue& epilogue) const {
    const int64_t grain =
        kLeastMatMulProductsPerTask / (CeilDiv(rows_, row_blocks_) * depth_ * block_columns_);
    pool.ParallelRanges(
        batches_ * column_blocks_ * row_blocks_, grain, [&](int64_t begin, int64_t end, int worker) {
          kernels::StridedMatrix last;
          kernels::Gemm gemm = {.a_stride = a_.strides[a_.rank() - 2], .c_stride = c_stride, .depth = depth_};
          for (int64_t task = begin; task < end; ++task) {
            const int64_t part = task % row_blocks_, batch = task / row_blocks_ % batches_;
            const int64_t column = task / row_blocks_ / batches_ * block_columns_;
            const kernels::StridedMatrix b = RightOperand(batch, column);
            if (b.data != last.data || b.columns != last.columns)
              gemm.b = kernels_->pack(b, scratch_.For(worker));
            last = b;
            gemm.a = MatrixOf(a_, batch);
            gemm.c = c + batch * rows_ * c_stride + column;
            gemm.epilogue = epilogue.From(batch * rows_, column);
            kernels_->multiply(gemm,
                               {rows_ * part / row_blocks_, rows_ * (part + 1) / row_blocks_, 0, b.columns});
          }
        });
  }

 private:
  static const float* MatrixOf(const View& view, int64_t batch) {
    const float* data = view.data();
    for (int axis = view.rank() - 3; axis >= 0; --axis) {
      data += batch % view.dims[axis] * view.strides[axis];
      batch /= view.dims[axis];
    }
    return data;
  }

  kernels::StridedMatrix RightOperand(int64_t batch, int64_t column) const {
    const int64_t depth_stride = b_.strides[b_.rank() - 2], column_stride = b_.strides.back();
    return {MatrixOf(b_, batch) + column * column_stride,
            depth_,
            std::min(block_columns_, columns_ - column),
            depth_stride,
            column_stride,
            alpha_};
  }

  const kernels::GemmKernels* kernels_;
  View a_, b_;
  float alpha_;
  int64_t batches_, rows_, depth_, columns_;
  int64_t block_columns_, column_blocks_, row_blocks_;
  Scratch scratch_;
};

View Transposed(const View& matrix) { return matrix.Permuted(Dims{1, 0}); }

View WithBatchAxes(const View& matrices, Dims batch) {
  batch.insert(batch.end(), matrices.dims.end() - 2, matrices.dims.end());
  return matrices.BroadcastTo(batch);
}

bool LowerBatched(Lowering& lowering, const Node& node) {
  Dims batch = DimsOf(*node.output());
  const int64_t columns = node.input(1)->type.rank() == 1 ? 1 : batch.back();
  EpilogueChain chain(lowering, *node.output(), RowMajor(batch.size()), columns);
  chain.TakeAll();
  View a = ReadContiguousRows(lowering, *node.input(0)), b = lowering.Read(*node.input(1));
  batch.resize(std::max({a.rank(), b.rank(), 2}) - 2);
  if (a.rank() == 1) a = a.BroadcastTo({1, a.dims[0]});
  if (b.rank() == 1) b = Transposed(b.BroadcastTo({1, b.dims[0]}));
  // With one matrix on the right, the batch is only more rows.
  const std::optional<View> stacked = a.Reshaped({a.size() / a.dims.back(), a.dims.back()});
  if (b.rank() == 2 && stacked) a = *stacked, batch.clear();
  const BatchedProduct product(lowering, WithBatchAxes(a, batch), WithBatchAxes(b, batch), 1);
  const EpilogueViews views = chain.Claim(lowering);
  lowering.Emit("matmul" + chain.Suffix(), [=](ThreadPool& pool) {
    product.Run(pool, views.out.data(), views.out_stride, views.Resolve());
  });
  return true;
}

bool LowerGemm(Lowering& lowering, const Node& node) {
  const Op gemm(node);
  const Dims dims = DimsOf(*node.output());
  const bool transposed = gemm.Int("transA");
  View a = lowering.ReadRows(*node.input(0), transposed ? AxisOrder{1, 0} : AxisOrder{0, 1});
  View b = lowering.Read(*node.input(1));
  const BatchedProduct product(lowering, transposed ? Transposed(a) : a,
                               gemm.Int("transB") ? Transposed(b) : b,
                               static_cast<float>(gemm.Float("alpha")));
  const auto beta = static_cast<float>(gemm.Float("beta"));
  const View addend = node.input(2) && beta != 0 ? lowering.Read(*node.input(2)).BroadcastTo(dims) : View();
  const View out = lowering.WriteDense(*node.output());
  lowering.Emit("gemm", [=](ThreadPool& pool) {
    product.Run(pool, out.data(), dims[1], {});
    for (int64_t i = 0; addend && i < dims[0]; ++i) {
      float* const to = out.data() + i * dims[1];
      const float* const from = addend.data() + i * addend.strides[0];
      for (int64_t j = 0; j < dims[1]; ++j) to[j] += beta * from[j * addend.strides[1]];
    }
  });
  return true;
}

}  // namespace

bool LowerMatMul(Lowering& lowering, const Node& node) {
  if (!IsFloat32(node.input(0))) return false;
  if (node.Is("MatMul")) return LowerBatched(lowering, node);
  return node.Is("Gemm") && LowerGemm(lowering, node);
}

}  // namespace graphweld
