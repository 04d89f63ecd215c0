// MatMul and Gemm whose right operand is packed on every run, with broadcast batches of matrices.
#include <algorithm>
#include <cstdint>
#include <optional>

#include "executor/lower/layout.h"
#include "executor/lower/product/epilogue.h"
#include "executor/lower/product/families.h"
#include "executor/lower/product/product.h"
#include "ops/schema/op.h"

namespace graphweld {
namespace {

// Both operands have the result's batch axes.
kernels::ProductShape ShapeOfBatches(const View& a, const View& b) {
  const int64_t rows = a.dims[a.rank() - 2], depth = a.dims.back();
  return {.rows = rows, .depth = depth, .columns = b.dims.back(), .batches = a.size() / (rows * depth)};
}

View Transposed(const View& matrix) { return matrix.Permuted(Dims{1, 0}); }

View WithBatchAxes(const View& matrices, Dims batch) {
  batch.insert(batch.end(), matrices.dims.end() - 2, matrices.dims.end());
  return matrices.BroadcastTo(batch);
}

bool LowerBatched(Lowering& lowering, const Node& node) {
  Dims batch = DimsOf(*node.output());
  const int64_t columns = node.input(1)->type.rank() == 1 ? 1 : batch.back();
  Epilogue epilogue = {{node.output(), RowMajor(batch.size())}, columns};
  View a = ReadContiguousRows(lowering, *node.input(0)), b = lowering.Read(*node.input(1));
  batch.resize(std::max({a.rank(), b.rank(), 2}) - 2);
  if (a.rank() == 1) a = a.BroadcastTo({1, a.dims[0]});
  if (b.rank() == 1) b = Transposed(b.BroadcastTo({1, b.dims[0]}));
  // With one matrix on the right, the batch is only more rows.
  const std::optional<View> stacked = a.Reshaped({a.size() / a.dims.back(), a.dims.back()});
  if (b.rank() == 2 && stacked) a = *stacked, batch.clear();
  a = WithBatchAxes(a, batch);
  b = WithBatchAxes(b, batch);
  const kernels::ProductShape shape = ShapeOfBatches(a, b);
  const MatrixProduct product(lowering, shape, b);
  MatchEpilogue(lowering, product.kernel().fuses, Views::kFollow, epilogue);
  epilogue.Absorb(lowering);
  const EpilogueOperands operands(lowering, epilogue);
  const RowsView out = WriteResult(lowering, epilogue);
  lowering.Emit(product.StepName("matmul") + epilogue.Suffix(), [=, rows = shape.rows](ThreadPool& pool) {
    product.RunEach(pool, [&](int64_t matrix) {
      return kernels::Gemm{.a = MatrixAt(a, matrix),
                           .a_stride = a.strides[a.rank() - 2],
                           .c = out.view.data() + matrix * rows * out.stride,
                           .c_stride = out.stride,
                           .epilogue = operands.From(matrix * rows)};
    });
  });
  return true;
}

bool LowerGemm(Lowering& lowering, const Node& node) {
  const Op gemm(node);
  const Dims dims = DimsOf(*node.output());
  const bool transposed = gemm.Int("transA");
  View a = lowering.ReadRows(*node.input(0), transposed ? AxisOrder{1, 0} : AxisOrder{0, 1});
  View b = lowering.Read(*node.input(1));
  if (transposed) a = Transposed(a);
  if (gemm.Int("transB")) b = Transposed(b);
  const MatrixProduct product(lowering, ShapeOfBatches(a, b), b, static_cast<float>(gemm.Float("alpha")));
  const auto beta = static_cast<float>(gemm.Float("beta"));
  const View addend = node.input(2) && beta != 0 ? lowering.Read(*node.input(2)).BroadcastTo(dims) : View();
  const View out = lowering.WriteDense(*node.output());
  lowering.Emit("gemm", [=](ThreadPool& pool) {
    product.Run(pool, {.a = a.data(), .a_stride = a.strides[0], .c = out.data(), .c_stride = dims[1]});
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
