#include <cstdint>

#include "executor/lower/integer/families.h"
#include "executor/lower/integer/sum_epilogue.h"
#include "executor/lower/layout.h"
#include "executor/lower/product/product.h"
#include "executor/prepare/quantization/quantizers.h"
#include "executor/prepare/stored_weights.h"
#include "support/text.h"

namespace graphweld {
namespace {

// With a constant matrix on the right, and constant zero points for it: one, or one for each column.
bool LowerIntegerLinear(Lowering& lowering, const Node& node) {
  const StoredMatrix stored = StoredMatrixOf(*node.input(1));
  if (stored.values.rank() != 2) return false;
  const int64_t columns = DimsOf(*node.input(1)).back(), depth = stored.values.size() / columns;
  const Value* zeros = node.input(3);
  if (zeros && (zeros->constant.type() != stored.values.type() ||
                (zeros->constant.size() != 1 && zeros->constant.dims() != Dims{columns}))) {
    return false;
  }
  const AxisOrder order = OrderEndingIn(lowering, *node.input(0), 1);
  const SumEpilogue epilogue = MatchSumEpilogue(lowering, {node.output(), order}, columns, Views::kFollow);
  const RowsView left = ReadMatrix(lowering, *node.input(0), order);
  const ZeroPoint left_zero(lowering, node.input(2));
  const int64_t rows = left.view.size() / depth;
  const MatrixProduct product(lowering,
                              {.rows = rows,
                               .depth = depth,
                               .columns = columns,
                               .left = left.view.type,
                               .result = epilogue.ResultType()},
                              {.data = stored.values, .zero_points = zeros ? zeros->constant : Tensor()},
                              stored.transposed ? WeightLayout{1, depth} : WeightLayout{columns, 1},
                              StrCat("linear integer ", rows, "x", depth, "->", columns));
  const SumOperands operands(lowering, epilogue);
  lowering.Emit("linear.integer" + epilogue.Suffix(), [=](ThreadPool& pool) {
    const kernels::IntegerEpilogue whole = operands.Whole();
    product.Run(pool, {.a = left.view.bytes(),
                       .a_stride = left.stride,
                       .c = operands.ResultAt(),
                       .c_stride = operands.result_stride(),
                       .epilogue = operands.From(whole),
                       .a_is_signed = left.view.type == ElementType::kInt8,
                       .a_zero_point = left_zero()});
  });
  return true;
}

// With batches of matrices that are packed on every run, as in attention.
bool LowerIntegerBatches(Lowering& lowering, const Node& node) {
  if (node.input(0)->type.rank() < 2 || node.input(1)->type.rank() < 2 ||
      !ZeroPoint::Fits(node.input(3), *node.input(1))) {
    return false;
  }
  const Dims dims = DimsOf(*node.output());
  const int64_t rows = dims[dims.size() - 2], columns = dims.back(), depth = DimsOf(*node.input(0)).back();
  const SumEpilogue epilogue =
      MatchSumEpilogue(lowering, {node.output(), RowMajor(dims.size())}, columns, Views::kFollow);
  const auto in_batches = [&](const View& matrices) {
    Dims batched = dims;
    std::copy(matrices.dims.end() - 2, matrices.dims.end(), batched.end() - 2);
    return matrices.BroadcastTo(batched);
  };
  const View a = in_batches(ReadContiguousRows(lowering, *node.input(0)));
  const ZeroPoint a_zero(lowering, node.input(2)), b_zero(lowering, node.input(3));
  const MatrixProduct product(lowering,
                              {.rows = rows,
                               .depth = depth,
                               .columns = columns,
                               .batches = a.size() / (rows * depth),
                               .left = a.type,
                               .result = epilogue.ResultType()},
                              in_batches(lowering.Read(*node.input(1))));
  const SumOperands operands(lowering, epilogue);
  lowering.Emit("matmul.integer" + epilogue.Suffix(), [=](ThreadPool& pool) {
    const kernels::IntegerEpilogue whole = operands.Whole();
    product.RunEach(pool, [&](int64_t matrix) {
      return kernels::Gemm{.a = MatrixAt(a, matrix),
                           .a_stride = a.strides[a.rank() - 2],
                           .c = operands.ResultAt(matrix * rows),
                           .c_stride = operands.result_stride(),
                           .epilogue = operands.From(whole, matrix * rows),
                           .a_is_signed = a.type == ElementType::kInt8,
                           .a_zero_point = a_zero(),
                           .b_zero_point = b_zero()};
    });
  });
  return true;
}

}  // namespace

bool LowerMatMulInteger(Lowering& lowering, const Node& node) {
  if (!node.Is("MatMulInteger") || !IsByte(node.input(0)) || !IsByte(node.input(1)) ||
      !ZeroPoint::Fits(node.input(2), *node.input(0))) {
    return false;
  }
  return LowerIntegerLinear(lowering, node) || LowerIntegerBatches(lowering, node);
}

}  // namespace graphweld
