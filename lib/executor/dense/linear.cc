// MatMul and Gemm with constant weights.
#include <optional>
#include <string>

#include "executor/activations.h"
#include "executor/dense/epilogue.h"
#include "executor/dense/families.h"
#include "executor/dense/layout.h"
#include "executor/dense/weight_product.h"
#include "executor/memory.h"
#include "ops/op.h"
#include "support/text.h"

namespace graphweld {
namespace {

// The left operand, as a matrix whose rows are in the order of the result's.
struct Rows {
  View view;
  int64_t stride = 0;
  int64_t count = 0;
};

Rows ReadLeft(Lowering& lowering, const Value& left, const AxisOrder& order, int64_t depth) {
  View view = lowering.ReadRows(left, order);
  return {view, view.RowStride(order).value(), view.size() / depth};
}

kernels::StridedMatrix WeightsOf(const Node& node, const Tensor& weights) {
  const float* data = weights.values<float>().data();
  const int64_t height = weights.dims()[0], width = weights.dims()[1];
  if (node.Is("MatMul")) return {data, height, width, width, 1};
  const Op gemm(node);
  const auto alpha = static_cast<float>(gemm.Float("alpha"));
  if (gemm.Int("transB")) return {data, width, height, 1, width, alpha};
  return {data, height, width, width, 1, alpha};
}

kernels::StridedMatrix HalfOf(kernels::StridedMatrix weights, int half) {
  weights.columns /= 2;
  weights.data += half * weights.columns * weights.column_stride;
  return weights;
}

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

std::string KernelName(const WeightProduct& product) { return product.paired() ? "linear.paired" : "linear"; }

void EmitGatedHalves(Lowering& lowering, const Rows& left, const kernels::StridedMatrix& weights,
                     const EpilogueChain& chain, const GatedHalves& halves) {
  chain.AbsorbNodes(lowering);
  lowering.Absorb(*halves.split);
  for (const Node* node : halves.activation.nodes) lowering.Absorb(*node);
  lowering.Absorb(*halves.product);
  const int first = halves.activated_half, second = 1 - first;
  const int64_t columns = weights.columns / 2;
  const WeightProduct gating(lowering, HalfOf(weights, first), left.count);
  const WeightProduct gated(lowering, HalfOf(weights, second), left.count);
  const View bias = chain.bias() ? lowering.ReadDense(*chain.bias()) : View();
  const View gate = lowering.Temporary({left.count, columns});
  const View out = lowering.Write(*halves.product->output(), chain.order());
  const kernels::Activation activation = halves.activation.activation;
  lowering.Emit(StrCat(KernelName(gated), "+", NameOf(activation), "+gate"), [=](ThreadPool& pool) {
    const auto bias_of = [&](int half) { return bias ? bias.data() + half * columns : nullptr; };
    gating.Run(pool, left.view.data(), left.stride, gate.data(), columns,
               {.bias = bias_of(first), .activation = activation});
    gated.Run(pool, left.view.data(), left.stride, out.data(), columns,
              {.bias = bias_of(second), .gate = gate.data(), .gate_stride = columns});
  });
}

}  // namespace

bool LowerLinear(Lowering& lowering, const Node& node) {
  const bool is_gemm = node.Is("Gemm");
  if ((!is_gemm && !node.Is("MatMul")) || !IsFloat32(node.input(0))) return false;
  const Value &a = *node.input(0), &b = *node.input(1);
  if (!b.is_constant() || b.type.rank() != 2) return false;

  const bool transposed = is_gemm && Op(node).Int("transA");
  const AxisOrder order = is_gemm ? RowMajor(2) : OrderEndingIn(lowering, a, 1);
  const int64_t columns = DimsOf(*node.output()).back();
  EpilogueChain chain(lowering, *node.output(), order, columns);
  if (node.input(2) && (Op(node).Float("beta") != 1 || !chain.SetAddend(*node.input(2)))) return false;
  chain.TakeAddends();

  const Tensor aligned = AlignedForPacking(b.constant);
  const kernels::StridedMatrix weights = WeightsOf(node, aligned);
  const Rows left = ReadLeft(lowering, a, transposed ? AxisOrder{1, 0} : order, weights.depth);
  const std::optional<GatedHalves> halves = MatchGatedHalves(lowering, chain.result(), columns);
  if (halves && !chain.HasResidual() && chain.order().back() == chain.result().type.rank() - 1) {
    EmitGatedHalves(lowering, left, weights, chain, *halves);
  } else {
    chain.TakeActivation();
    chain.TakeScalars();
    chain.TakeGate();
    const WeightProduct product(lowering, weights, left.count);
    const EpilogueViews views = chain.Claim(lowering);
    lowering.Emit(KernelName(product) + chain.Suffix(), [=](ThreadPool& pool) {
      product.Run(pool, left.view.data(), left.stride, views.out.data(), views.out_stride, views.Resolve());
    });
  }
  b.constant.ReleasePages();
  return true;
}

}  // namespace graphweld
