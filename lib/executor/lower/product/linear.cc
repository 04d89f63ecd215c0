// MatMul, Gemm and MatMulNBits with constant weights.
#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "executor/lower/activations.h"
#include "executor/lower/layout.h"
#include "executor/lower/product/epilogue.h"
#include "executor/lower/product/families.h"
#include "executor/lower/product/linear_weights.h"
#include "executor/lower/product/product.h"
#include "ops/schema/op.h"
#include "support/text.h"

namespace graphweld {
namespace {

using kernels::kFusesActivation, kernels::kFusesBias, kernels::kFusesGate, kernels::kFusesResidual;

// A product whose operands have been read.
struct Linear {
  MatrixProduct ProductOfColumns(Lowering& lowering, int64_t first, int64_t count) const {
    kernels::ProductShape part = shape;
    part.columns = count;
    WeightLayout part_layout = layout;
    part_layout.first_column = first;
    return {lowering, part, weights, part_layout,
            StrCat("linear ", shape.rows, "x", shape.depth, "->", count)};
  }

  kernels::ProductShape shape;
  Weights weights;
  WeightLayout layout;
  RowsView left;  // Its rows are in the order of the result's.
};

// activation(one half of the columns) * the other half: a gated linear unit whose two products were merged.
struct GatedHalves {
  const Node* split;
  int activated_half;
  ActivationMatch activation;
  const Node* product;
};

std::optional<GatedHalves> MatchGatedHalves(const Lowering& lowering, const Value& merged, int64_t columns) {
  const Node* split = lowering.SoleReader(merged);
  if (!split || !split->Is("Split") || split->outputs.size() != 2 || DimsOf(merged).back() != columns)
    return std::nullopt;
  for (const Value* half : split->outputs) {
    if (!half || DimsOf(*half).back() * 2 != columns) return std::nullopt;
  }
  for (int half = 0; half < 2; ++half) {
    const std::optional<ActivationMatch> match = MatchActivation(lowering, *split->output(half));
    const Node* product = match ? lowering.SoleReader(*match->result) : nullptr;
    if (product && product->Is("Mul") && lowering.SoleReader(*split->output(1 - half)) == product)
      return GatedHalves{split, half, *match, product};
  }
  return std::nullopt;
}

void EmitGatedHalves(Lowering& lowering, const Linear& linear, const Epilogue& epilogue,
                     const GatedHalves& halves) {
  epilogue.Absorb(lowering);
  lowering.Absorb(*halves.split);
  for (const Node* node : halves.activation.nodes) lowering.Absorb(*node);
  lowering.Absorb(*halves.product);
  const int64_t columns = linear.shape.columns / 2;
  const int64_t first = halves.activated_half * columns, second = columns - first;
  const MatrixProduct gating = linear.ProductOfColumns(lowering, first, columns);
  const MatrixProduct gated = linear.ProductOfColumns(lowering, second, columns);
  const EpilogueOperands biases(lowering, epilogue);
  const View gate = lowering.Temporary({linear.shape.rows, columns});
  const View out = lowering.Write(*halves.product->output(), epilogue.result.order);
  const kernels::Activation activation = halves.activation.activation;
  lowering.Emit(StrCat(gated.StepName("linear"), "+", NameOf(activation), "+gate"), [=, left = linear.left](
                                                                                        ThreadPool& pool) {
    kernels::Gemm gemm = {
        .a = left.view.data(), .a_stride = left.stride, .c = gate.data(), .c_stride = columns};
    gemm.epilogue = {.bias = biases.From(0, first).bias, .activation = activation};
    gating.Run(pool, gemm);
    gemm.c = out.data();
    gemm.epilogue = {.bias = biases.From(0, second).bias, .gate = gate.data(), .gate_stride = columns};
    gated.Run(pool, gemm);
  });
}

// The products of all the columns, in order. While a matrix is packed it is in memory twice, and that of a
// vocabulary can be half of a model. So it is cut into strips, each wide enough to pay for packing A again.
std::vector<MatrixProduct> ProductsOfStrips(Lowering& lowering, const Linear& linear) {
  constexpr int64_t kStripColumns = 4096, kFewestStrips = 4;
  const int64_t columns = linear.shape.columns;
  if (columns < kFewestStrips * kStripColumns || linear.weights.scales)
    return {linear.ProductOfColumns(lowering, 0, columns)};
  const bool is_transposed = linear.layout.depth_stride != columns;
  std::vector<MatrixProduct> products;
  for (int64_t first = 0; first < columns; first += kStripColumns) {
    const int64_t count = std::min(kStripColumns, columns - first);
    Linear strip = linear;
    strip.weights = linear.weights.Strip(is_transposed ? 0 : 1, first, count);
    if (!is_transposed) strip.layout.depth_stride = count;
    products.push_back(strip.ProductOfColumns(lowering, 0, count));
  }
  return products;
}

void EmitLinear(Lowering& lowering, const Linear& linear, const Epilogue& epilogue) {
  const std::vector<MatrixProduct> products = ProductsOfStrips(lowering, linear);
  epilogue.Absorb(lowering);
  const EpilogueOperands operands(lowering, epilogue);
  const RowsView out = WriteResult(lowering, epilogue);
  const std::string name = products.front().StepName("linear") + epilogue.Suffix();
  lowering.Emit(name, [=, left = linear.left](ThreadPool& pool) {
    int64_t column = 0;
    for (const MatrixProduct& product : products) {
      product.Run(pool, {.a = left.view.data(),
                         .a_stride = left.stride,
                         .c = out.view.data() + column,
                         .c_stride = out.stride,
                         .epilogue = operands.From(0, column)});
      column += product.shape().columns;
    }
  });
}

}  // namespace

bool LowerLinear(Lowering& lowering, const Node& node) {
  const std::optional<LinearWeights> right =
      IsFloat32(node.input(0)) ? LinearWeightsOf(node, lowering.level()) : std::nullopt;
  if (!right) return false;
  Linear linear = {right->shape, right->weights, right->layout};
  const int64_t columns = linear.shape.columns;
  linear.shape.rows = node.output()->type.StaticSize().value() / columns;

  const bool is_gemm = node.Is("Gemm");
  const AxisOrder order = is_gemm ? RowMajor(2) : OrderEndingIn(lowering, *node.input(0), 1);
  const kernels::EpilogueParts parts = MatrixProduct::FusableParts(lowering, linear.shape, linear.weights);
  Epilogue epilogue = {{node.output(), order}, columns};
  if (right->addend && !epilogue.TakeAddend(*right->addend, parts)) return false;
  MatchEpilogue(lowering, parts & (kFusesBias | kFusesResidual), Views::kFollow, epilogue);

  linear.left =
      ReadMatrix(lowering, *node.input(0), is_gemm && Op(node).Int("transA") ? AxisOrder{1, 0} : order);
  const auto& [sum, sum_order] = epilogue.result;
  const std::optional<GatedHalves> halves = MatchGatedHalves(lowering, *sum, columns);
  if (halves && (parts & kFusesActivation) && (parts & kFusesGate) && !epilogue.residual &&
      sum_order.back() == sum->type.rank() - 1) {
    EmitGatedHalves(lowering, linear, epilogue, *halves);
  } else {
    MatchEpilogue(lowering, parts, Views::kFollow, epilogue);
    EmitLinear(lowering, linear, epilogue);
  }
  return true;
}

}  // namespace graphweld
