// ONNX Runtime's layer normalizations, with the residual sum or the embeddings before them.
#include <functional>
#include <numeric>

#include "ops/microsoft/family.h"

namespace graphweld {
namespace {

std::vector<Attribute> EpsilonOf(const Expansion& op) {
  return {{"epsilon", static_cast<float>(op.Float("epsilon"))}};
}

// RMSNormalization does not give this statistic.
Value* InverseRootMeanSquare(Expansion& op, Value* x, const Dims& axes) {
  x = op.Cast(x, ElementType::kFloat32);
  Value* mean = op.Make("ReduceMean", {op.Make("Mul", {x, x}), op.List(axes)});
  return op.Make("Reciprocal", {op.Make("Sqrt", {op.Plus(mean, op.Number(op.Float("epsilon"), mean))})});
}

void ExpandSimplifiedLayerNormalization(Expansion& op) {
  // The result has the scale's type.
  Value* x = op.Cast(op.input(0), KnownElement(op.input(1)));
  op.Set(0, op.Make("RMSNormalization", {x, op.input(1)}, op.Given({"axis", "epsilon", "stash_type"})));
  if (!op.HasOutput(1)) return;
  const int rank = KnownRank(x), first = NormalizeAxis(op.Int("axis"), rank);
  Dims axes(rank - first);
  std::iota(axes.begin(), axes.end(), first);
  op.Set(1, InverseRootMeanSquare(op, x, axes));
}

// The bias is added first, so that the product before can take it.
Value* SumWithSkip(Expansion& op, Value* bias) {
  Value* sum = op.Plus(op.Plus(op.input(0), bias), op.input(1));
  op.Set(3, sum);
  return sum;
}

void ExpandSkipLayerNormalization(Expansion& op) {
  const int count = op.HasOutput(1) || op.HasOutput(2) ? 3 : 1;
  const Node* norm = op.MakeNode(
      "LayerNormalization", {SumWithSkip(op, op.input(4)), op.input(2), op.input(3)}, EpsilonOf(op), count);
  for (int i = 0; i < count; ++i) op.Set(i, norm->output(i));
}

void ExpandSkipSimplifiedLayerNormalization(Expansion& op) {
  Value* sum = SumWithSkip(op, op.input(3));
  op.Set(0, op.Make("RMSNormalization", {sum, op.input(2)}, EpsilonOf(op)));
  if (op.HasOutput(1)) op.Set(1, op.Make("ReduceMean", {op.Cast(sum, ElementType::kFloat32), op.List({-1})}));
  if (op.HasOutput(2)) op.Set(2, InverseRootMeanSquare(op, sum, {-1}));
}

enum EmbeddingOperand { kWordIds, kSegmentIds, kWords, kPositions, kSegments, kGamma, kBeta, kTokenMask };

// How many tokens of each sequence count. Without a mask ONNX Runtime gives zeros.
Value* TokenCounts(Expansion& op) {
  if (Value* mask = op.input(kTokenMask)) {
    Value* ones = op.Cast(op.Cast(mask, ElementType::kBool), ElementType::kInt32);
    return op.Make("ReduceSum", {ones, op.List({1})}, {{"keepdims", int64_t{0}}});
  }
  return op.Make("ConstantOfShape", {op.Unsqueeze(op.SizeAlong(op.input(kWordIds), 0), {0})},
                 {{"value", Tensor(ElementType::kInt32, {1})}});
}

// `as_floats` is given the index of a weight, and the weight or some of its rows.
void EmbedAndNormalize(Expansion& op, Value* position_ids,
                       const std::function<Value*(int, Value*)>& as_floats) {
  const auto rows = [&](int table, Value* ids) {
    return as_floats(table, op.Make("Gather", {op.input(table), ids}));
  };
  Require(op.HasInput(kSegmentIds) == op.HasInput(kSegments),
          "segment_ids and segment_embedding go together");
  Value *ids = op.input(kWordIds), *sum = rows(kWords, ids);
  sum = op.Plus(sum, rows(kPositions, position_ids ? position_ids : op.CountTo(op.SizeAlong(ids, 1))));
  if (op.HasInput(kSegments)) sum = op.Plus(sum, rows(kSegments, op.input(kSegmentIds)));
  op.Set(0, op.Make("LayerNormalization",
                    {sum, as_floats(kGamma, op.input(kGamma)), as_floats(kBeta, op.input(kBeta))},
                    EpsilonOf(op)));
  if (op.HasOutput(1)) op.Set(1, TokenCounts(op));
  op.Set(2, sum);
  const Value* mask = op.input(kTokenMask);
  if (!mask || mask->type.rank() != 2 || ids->type.rank() != 2) return;
  for (const int axis : {0, 1}) op.Equate(mask->type.dim(axis), ids->type.dim(axis));
}

void ExpandEmbedLayerNormalization(Expansion& op) {
  EmbedAndNormalize(op, op.input(op.InputIndex("position_ids")), [](int, Value* weight) { return weight; });
}

// The five weights' scales follow the mask, and their zero points the scales.
void ExpandQEmbedLayerNormalization(Expansion& op) {
  EmbedAndNormalize(op, nullptr, [&](int index, Value* weight) {
    const int scale = kTokenMask + 1 + index - kWords;
    return op.Make("DequantizeLinear", {weight, op.input(scale), op.input(scale + 5)});
  });
}

constexpr Operator kFusedNormalizationOperators[] = {
    MicrosoftOperator(
        "EmbedLayerNormalization", ExpandEmbedLayerNormalization,
        {"input_ids segment_ids? word_embedding position_embedding segment_embedding? gamma beta "
         "mask? position_ids?",
         "output mask_index? embedding_sum?", "epsilon=1.0e-12 mask_index_type:int?"}),
    MicrosoftOperator(
        "QEmbedLayerNormalization", ExpandQEmbedLayerNormalization,
        {"input_ids segment_ids? word_embedding position_embedding segment_embedding? gamma beta "
         "mask? word_scale position_scale segment_scale? gamma_scale beta_scale word_zero_point "
         "position_zero_point segment_zero_point? gamma_zero_point beta_zero_point",
         "output mask_index?", "epsilon=1.0e-12"},
        kQuantization),
    MicrosoftOperator("SkipLayerNormalization", ExpandSkipLayerNormalization,
                      {"input skip gamma beta? bias?", "output mean? inv_std_var? sum?", "epsilon=1.0e-12"}),
    MicrosoftOperator("SkipSimplifiedLayerNormalization", ExpandSkipSimplifiedLayerNormalization,
                      {"input skip gamma bias?", "output mean? inv_std_var? sum?", "epsilon=1.0e-12"}),
    // ONNX Runtime has this one in the default domain.
    {.name = "SimplifiedLayerNormalization",
     .signature = {"X scale", "Y inv_std_var?", "axis=-1 epsilon=1.0e-5 stash_type=1"},
     .expand = ExpandSimplifiedLayerNormalization},
};

}  // namespace

OperatorFamily FusedNormalizationOperators() { return kFusedNormalizationOperators; }

}  // namespace graphweld
