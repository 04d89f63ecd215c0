// ONNX Runtime's Attention, QAttention, MultiHeadAttention and RotaryEmbedding.
#include <algorithm>

#include "ops/microsoft/family.h"
#include "ops/microsoft/heads.h"

namespace graphweld {
namespace {

// A vector holds where each sequence ends, and then perhaps where each starts.
Value* KeysWithinBounds(Expansion& op, Value* bounds, Value* query, Value* key_count) {
  Value* keys = op.CountTo(key_count);
  const Expr count = bounds->type.dim(0);
  bounds = op.Cast(bounds, ElementType::kInt64);
  if (query->type.shape && count == query->type.dim(0))
    return op.Make("Less", {keys, op.Unsqueeze(bounds, {1, 2, 3})});
  if (query->type.shape && !count.is_constant()) op.Equate(count, query->type.dim(0));
  // These nodes serve both lengths, since which one it is may show only when the model runs.
  Value* batch = op.Unsqueeze(op.SizeAlong(query, 0), {0});
  Value* target = op.Make("Concat", {op.List({-1}), batch, op.List({1, 1, 1})}, {{"axis", int64_t{0}}});
  Value* rows = op.Make("Reshape", {bounds, target});
  Value* ends = op.Make("Gather", {rows, op.Index(0)});
  Value* starts =
      op.Make("Sub", {op.Make("ReduceSum", {rows, op.List({0})}, {{"keepdims", int64_t{0}}}), ends});
  return op.Make("And", {op.Make("Less", {keys, ends}), op.Make("Not", {op.Make("Less", {keys, starts})})});
}

// What the padding mask and the attention bias add to the scores. Null without either.
Value* ScoreAddend(Expansion& op, const AttentionOperands& operands, Value* padding, Value* bias) {
  if (!padding) return bias;
  const int rank = KnownRank(padding);
  if (rank < 1 || rank > 3) Fail(ErrorKind::kUnsupported, "a mask of ", rank, " axes is not supported");
  Value* visible = nullptr;
  if (rank == 1) {
    Value* past = operands.past_key ? op.SizeAlong(operands.past_key, 2) : nullptr;
    Value* key_count = op.Plus(op.SizeAlong(operands.key, operands.keys_are_split ? 2 : 1), past);
    visible = KeysWithinBounds(op, padding, operands.query, key_count);
  } else {
    visible = op.Unsqueeze(op.Cast(padding, ElementType::kBool), rank == 2 ? Dims{1, 2} : Dims{1});
  }
  // A row without a visible key averages the values. It does so in every runtime only while the sums stay
  // above the lowest number of their type.
  const double lowest = KnownElement(operands.query) == ElementType::kFloat16 ? -3e4 : -1e30;
  const double hidden = std::max(op.FindFloat("mask_filter_value").value_or(-10000), lowest);
  return op.Plus(op.Make("Where", {visible, op.Number(0, operands.query), op.Number(hidden, operands.query)}),
                 bias);
}

// Attention on the result of one projection. The past and the present stack the keys and the values.
void AttendToProjection(Expansion& op, Value* projected, Value* padding, Value* past, Value* bias) {
  op.Exclude({"do_rotary", "past_present_share_buffer"});
  const Dims sizes = op.FindInts("qkv_hidden_sizes").value_or(Dims(3, KnownSize(op.input(1), 1) / 3));
  const Node* parts = op.MakeNode("Split", {projected, op.List(sizes)}, {{"axis", int64_t{2}}}, 3);
  AttentionOperands operands = {.query = parts->output(0),
                                .key = parts->output(1),
                                .value = parts->output(2),
                                .past_key = past ? op.Make("Gather", {past, op.Index(0)}) : nullptr,
                                .past_value = past ? op.Make("Gather", {past, op.Index(1)}) : nullptr,
                                .causal = op.Int("unidirectional") != 0};
  operands.mask = ScoreAddend(op, operands, padding, bias);
  const auto [output, keys, values] = Attend(op, operands);
  op.Set(0, output);
  if (!op.HasOutput(1)) return;
  op.Set(1, op.Make("Concat", {op.Unsqueeze(keys, {0}), op.Unsqueeze(values, {0})}, {{"axis", int64_t{0}}}));
}

void ExpandAttention(Expansion& op) {
  Value* projected = op.Plus(op.Make("MatMul", {op.input(0), op.input(1)}), op.input(2));
  AttendToProjection(op, projected, op.input(3), op.input(4), op.input(5));
}

void ExpandQAttention(Expansion& op) {
  Value* projected = MultiplyAndScale(
      op, {op.input(0), op.input(3), op.input(6), op.input(1), op.input(4), op.input(7), op.input(2)});
  AttendToProjection(op, projected, op.input(5), op.input(8), nullptr);
}

// One of the operands that are packed as [batch, length, heads, operands, size].
Value* UnpackedOperand(Expansion& op, Value* packed, int index) {
  return op.Reshape(op.Make("Gather", {packed, op.Index(index)}, {{"axis", int64_t{3}}}), {0, 0, -1});
}

AttentionOperands MultiHeadOperands(Expansion& op) {
  Value *query = op.input(0), *key = op.input(1), *value = op.input(2);
  if (!key)
    return {UnpackedOperand(op, query, 0), UnpackedOperand(op, query, 1), UnpackedOperand(op, query, 2)};
  if (!value) return {query, UnpackedOperand(op, key, 0), UnpackedOperand(op, key, 1)};
  return {.query = query, .key = key, .value = value, .keys_are_split = KnownRank(key) == 4};
}

// Keys and values that come split into heads have their biases already.
void AddProjectionBiases(Expansion& op, Value* bias, AttentionOperands& operands) {
  const int64_t width = KnownSize(operands.query, 2);
  const Node* parts =
      op.MakeNode("Split", {bias, op.List({width, width, KnownSize(bias, 0) - width - width})}, {}, 3);
  operands.query = op.Plus(operands.query, parts->output(0));
  if (operands.keys_are_split) return;
  operands.key = op.Plus(operands.key, parts->output(1));
  operands.value = op.Plus(operands.value, parts->output(2));
}

void ExpandMultiHeadAttention(Expansion& op) {
  op.Exclude({"past_sequence_length", "cache_indirection"});
  AttentionOperands operands = MultiHeadOperands(op);
  if (op.HasInput(3)) AddProjectionBiases(op, op.input(3), operands);
  operands.past_key = op.input(6);
  operands.past_value = op.input(7);
  operands.causal = op.Int("unidirectional") != 0;
  operands.mask = ScoreAddend(op, operands, op.input(4), op.input(5));
  const std::array<Value*, 3> results = Attend(op, operands);
  for (int i = 0; i < 3; ++i) op.Set(i, results[i]);
}

void ExpandRotaryEmbedding(Expansion& op) {
  op.Exclude({"is_packed_batching"});
  Value *x = op.input(0), *positions = op.input(1), *cosines = op.input(2);
  const bool is_split = KnownRank(x) == 4;
  if (KnownRank(positions) < 2) {  // Only the first position is given.
    Value* row = op.Plus(op.CountTo(op.SizeAlong(x, is_split ? 2 : 1)), positions);
    Value* column =
        op.Make("Concat", {op.Unsqueeze(op.SizeAlong(x, 0), {0}), op.List({1})}, {{"axis", int64_t{0}}});
    positions = op.Make("Expand", {row, column});
  } else {
    op.Equate(positions->type.dim(0), x->type.dim(0));
    op.Equate(positions->type.dim(1), x->type.dim(is_split ? 2 : 1));
  }
  const int64_t pairs = KnownSize(cosines, 1), rotated = op.Int("rotary_embedding_dim");
  Require(pairs > 0 && (rotated == 0 || rotated / 2 == pairs), "cos_cache has ", pairs,
          " columns, but rotary_embedding_dim is ", rotated);
  const int64_t heads = is_split                  ? KnownSize(x, 1)
                        : op.Int("num_heads") > 0 ? op.Int("num_heads")
                                                  : KnownSize(x, 2) / pairs / 2;
  op.Set(0, Rotated(op, x, heads, {cosines, op.input(3), positions, op.Int("interleaved") != 0}));
}

constexpr Operator kFusedAttentionOperators[] = {
    MicrosoftOperator(
        "Attention", ExpandAttention,
        {"input weights bias? mask_index? past? attention_bias? past_sequence_length?", "output present?",
         "num_heads:int do_rotary=0 mask_filter_value:float? past_present_share_buffer=0 "
         "qkv_hidden_sizes:ints? rotary_embedding_dim=0 scale:float? unidirectional=0"}),
    MicrosoftOperator("MultiHeadAttention", ExpandMultiHeadAttention,
                      {"query key? value? bias? key_padding_mask? attention_bias? past_key? past_value? "
                       "past_sequence_length? cache_indirection?",
                       "output present_key? present_value? qk?",
                       "num_heads:int mask_filter_value:float? scale:float? unidirectional=0"}),
    MicrosoftOperator("QAttention", ExpandQAttention,
                      {"input weight bias input_scale weight_scale mask_index? input_zero_point? "
                       "weight_zero_point? past?",
                       "output present?",
                       "num_heads:int do_rotary=0 mask_filter_value:float? past_present_share_buffer=0 "
                       "scale:float? unidirectional=0"},
                      kQuantization),
    MicrosoftOperator("RotaryEmbedding", ExpandRotaryEmbedding,
                      {"input position_ids cos_cache sin_cache", "output",
                       "interleaved=0 is_packed_batching=0 num_heads=0 rotary_embedding_dim=0 scale:float?"}),
};

}  // namespace

OperatorFamily FusedAttentionOperators() { return kFusedAttentionOperators; }

}  // namespace graphweld
