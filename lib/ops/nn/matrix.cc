// MatMul, Gemm and Det.
#include "ops/nn/matrix.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/nn/arithmetic.h"
#include "ops/nn/operands.h"
#include "ops/reference/broadcast.h"
#include "ops/reference/copy.h"
#include "ops/schema/families.h"
#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

// The axes before the matrices.
template <typename Lengths>
Lengths BatchOf(const Lengths& lengths) {
  return Lengths(lengths.begin(), lengths.end() - std::min<size_t>(2, lengths.size()));
}

void MultiplyAddIntegers(int64_t m, int64_t n, int64_t k, const int64_t* a, const int64_t* b, uint64_t* c) {
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t p = 0; p < k; ++p) {
      const auto factor = static_cast<uint64_t>(a[i * k + p]);
      for (int64_t j = 0; j < n; ++j) c[i * n + j] += factor * static_cast<uint64_t>(b[p * n + j]);
    }
  }
}

void InferMatMul(Inference& op) {
  op.Set(0, op.input(0).element, MatMulShape(op.input(0).shape, op.input(1).shape));
}

void EvaluateMatMul(Evaluation& op) { op.Set(0, MatMul(op.input(0), op.input(1), op.input(0).type())); }

void InferGemm(Inference& op) {
  Shape a = ShapeOfRank(op, 0, 2), b = ShapeOfRank(op, 1, 2);
  if (op.Int("transA") != 0) std::swap(a[0], a[1]);
  if (op.Int("transB") != 0) std::swap(b[0], b[1]);
  Require(op.input(2).rank() <= 2, "C has more than 2 axes");
  op.Set(0, op.input(0).element, MatMulShape(a, b));
}

void EvaluateGemm(Evaluation& op) {
  const Dims dims = op.InferredDims();
  const ElementType type = op.input(0).type();
  const auto operand = [&](int index, const char* transposes) {
    return op.Int(transposes) != 0 ? Transposed(op.input(index), Dims{1, 0}) : op.input(index);
  };
  const double alpha = op.Float("alpha"), beta = op.Float("beta");
  // As in BLAS, a beta of zero leaves C out of the sum. Its shape must fit all the same.
  const Tensor c = op.HasInput(2) ? BroadcastTo(op.input(2), dims) : Tensor();
  const Tensor addend = beta != 0 ? c : Tensor();
  const bool exact = IsInteger(type) && alpha == 1 && (beta == 1 || !addend);
  Tensor sums = MatMul(operand(0, "transA"), operand(1, "transB"), exact ? type : ElementType::kFloat64);
  Tensor result(type, dims);
  for (int64_t i = 0; i < result.size(); ++i) {
    if (exact) {
      result.SetInt(
          i, static_cast<int64_t>(static_cast<uint64_t>(sums.IntAt(i)) + (addend ? addend.IntAt(i) : 0)));
    } else {
      result.SetDouble(i, alpha * sums.DoubleAt(i) + (addend ? beta * addend.DoubleAt(i) : 0));
    }
  }
  op.Set(0, result);
}

std::optional<double> GemmFlops(const Op& op) {
  const std::optional<Dims> a = op.node().input(0)->type.StaticDims();
  if (!a || a->size() != 2) return std::nullopt;
  return FlopsPerOutput(op, 2 * static_cast<double>((*a)[op.Int("transA") != 0 ? 0 : 1]) + op.HasInput(2));
}

void InferDet(Inference& op) {
  const Type& x = op.input(0);
  if (x.shape) Agree(x.dim(-2), x.dim(-1), "the sides of the matrix");
  op.Set(0, x.element, x.shape ? std::optional(BatchOf(*x.shape)) : std::nullopt);
}

// Gaussian elimination with partial pivoting.
double Determinant(double* matrix, int64_t n) {
  double determinant = 1;
  for (int64_t j = 0; j < n && determinant != 0; ++j) {
    int64_t pivot = j;
    for (int64_t i = j + 1; i < n; ++i) {
      if (std::abs(matrix[i * n + j]) > std::abs(matrix[pivot * n + j])) pivot = i;
    }
    if (pivot != j) std::swap_ranges(matrix + j * n, matrix + (j + 1) * n, matrix + pivot * n);
    determinant *= pivot == j ? matrix[j * n + j] : -matrix[j * n + j];
    for (int64_t i = j + 1; i < n; ++i) {
      const double factor = matrix[i * n + j] / matrix[j * n + j];
      for (int64_t column = j; column < n; ++column)
        matrix[i * n + column] -= factor * matrix[j * n + column];
    }
  }
  return determinant;
}

void EvaluateDet(Evaluation& op) {
  Tensor result(op.input(0).type(), op.InferredDims());
  std::vector<double> x = op.input(0).ToDoubles();
  const int64_t n = op.input(0).dims().back();
  for (int64_t i = 0; i < result.size(); ++i) result.SetDouble(i, Determinant(x.data() + i * n * n, n));
  op.Set(0, result);
}

constexpr Operator kMatrixOperators[] = {
    {"Det", 0, InferDet, EvaluateDet},
    {"Gemm", 0, InferGemm, EvaluateGemm, GemmFlops},
    {"MatMul", 0, InferMatMul, EvaluateMatMul, MatMulFlops},
};

}  // namespace

std::optional<Shape> MatMulShape(const std::optional<Shape>& a, const std::optional<Shape>& b) {
  if (!a || !b) return std::nullopt;
  Require(!a->empty() && !b->empty(), "a scalar is no matrix");
  Agree(a->back(), b->size() > 1 ? b->end()[-2] : b->back(), "the inner dimensions of the product");
  std::optional<Shape> shape = BroadcastShapes(BatchOf(*a), BatchOf(*b));
  if (shape && a->size() > 1) shape->push_back(a->end()[-2]);
  if (shape && b->size() > 1) shape->push_back(b->back());
  return shape;
}

Tensor MatMul(const Tensor& a, const Tensor& b, ElementType result) {
  const Dims dims = ToConstants(MatMulShape(ToShape(a.dims()), ToShape(b.dims())).value()).value();
  const int64_t k = a.dims().back(), n = b.rank() > 1 ? b.dims().back() : 1;
  // Against one matrix, all the rows of a batch are one product.
  const Dims left_batch = b.rank() > 2 ? BatchOf(a.dims()) : Dims{};
  const int64_t m = CheckedProduct(std::span(a.dims()).first(a.rank() - 1).subspan(left_batch.size()));
  const Dims batch = BroadcastDims(left_batch, BatchOf(b.dims()));
  const Dims left_strides = BroadcastStrides(left_batch, batch);
  const Dims right_strides = BroadcastStrides(BatchOf(b.dims()), batch);
  Tensor sums(IsInteger(result) ? ElementType::kInt64 : ElementType::kFloat64, dims);
  const auto for_each_product = [&](const auto& left, const auto& right, const auto& multiply) {
    Dims index(batch.size());
    for (int64_t at = 0; at < sums.size(); at += m * n, NextIndex(index, batch)) {
      multiply(left.data() + OffsetOf(index, left_strides) * m * k,
               right.data() + OffsetOf(index, right_strides) * k * n, at);
    }
  };
  if (IsInteger(result)) {
    for_each_product(a.ToInts(), b.ToInts(), [&](const int64_t* left, const int64_t* right, int64_t at) {
      MultiplyAddIntegers(m, n, k, left, right, &sums.mutable_values<uint64_t>()[at]);
    });
    return Tensor::FromInts(result, dims, sums.values<int64_t>());
  }
  for_each_product(a.ToDoubles(), b.ToDoubles(), [&](const double* left, const double* right, int64_t at) {
    MultiplyAdd(m, n, k, {left, k}, {right, n}, &sums.mutable_values<double>()[at], n);
  });
  return result == sums.type() ? sums : Tensor::FromDoubles(result, dims, sums.values<double>());
}

std::optional<double> MatMulFlops(const Op& op) {
  const std::optional<Dims> a = op.node().input(0)->type.StaticDims();
  if (!a || a->empty()) return std::nullopt;
  return FlopsPerOutput(op, 2 * static_cast<double>(a->back()));
}

OperatorFamily MatrixOperators() { return kMatrixOperators; }

}  // namespace graphweld
