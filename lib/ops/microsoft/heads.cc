#include "ops/microsoft/heads.h"

#include <algorithm>
#include <utility>

namespace graphweld {
namespace {

// ONNX Runtime's Attention does not broadcast a mask over the queries.
Value* WithRowForEachQuery(Expansion& op, Value* mask, Value* query) {
  if (mask->type.rank() >= 2 && query->type.shape && mask->type.dim(-2) == query->type.dim(1)) return mask;
  Value* rows = op.Unsqueeze(op.SizeAlong(query, 1), {0});
  return op.Make("Expand", {mask, op.Make("Concat", {rows, op.List({1})}, {{"axis", int64_t{0}}})});
}

}  // namespace

int64_t HeadCount(const Op& op, std::string_view attribute) {
  const int64_t heads = op.Int(attribute);
  Require(heads > 0 && heads <= kMaxDimension, attribute, " is ", heads);
  return heads;
}

Value* SplitIntoHeads(Expansion& op, Value* tokens, int64_t heads) {
  return op.Transpose(op.Reshape(tokens, {0, 0, heads, -1}), {0, 2, 1, 3});
}

std::array<Value*, 3> Attend(Expansion& op, const AttentionOperands& operands) {
  const int64_t heads = HeadCount(op, "num_heads");
  const int64_t key_heads = op.Has("kv_num_heads") ? HeadCount(op, "kv_num_heads") : heads;
  std::vector<Attribute> attributes;
  for (const char* name : {"scale", "softcap"}) {  // 0 stands for the default.
    if (op.FindFloat(name).value_or(0) != 0) attributes.push_back({name, static_cast<float>(op.Float(name))});
  }
  if (operands.causal) attributes.push_back({"is_causal", int64_t{1}});
  Value *query = operands.query, *mask = operands.mask;
  if (mask && op.portable()) mask = WithRowForEachQuery(op, mask, query);
  if (operands.keys_are_split) {
    query = SplitIntoHeads(op, query, heads);
  } else {
    attributes.insert(attributes.end(), {{"q_num_heads", heads}, {"kv_num_heads", key_heads}});
  }
  Require(!operands.past_key == !operands.past_value, "past_key and past_value go together");
  const Node* attention = op.MakeNode(
      "Attention", {query, operands.key, operands.value, mask, operands.past_key, operands.past_value},
      std::move(attributes), operands.past_key ? 3 : 1);
  Value* output = attention->output();
  if (operands.keys_are_split) output = op.Reshape(op.Transpose(output, {0, 2, 1, 3}), {0, 0, -1});
  if (operands.past_key) return {output, attention->output(1), attention->output(2)};
  if (operands.keys_are_split) return {output, operands.key, operands.value};
  return {output, SplitIntoHeads(op, operands.key, key_heads), SplitIntoHeads(op, operands.value, key_heads)};
}

Value* Rotated(Expansion& op, Value* x, int64_t heads, const RotaryOperands& rotation) {
  Require(rotation.cosines && rotation.sines, "a rotation needs cos_cache and sin_cache");
  return op.Make("RotaryEmbedding", {x, rotation.cosines, rotation.sines, rotation.positions},
                 {{"interleaved", int64_t{rotation.interleaved}},
                  {"num_heads", heads},
                  {"rotary_embedding_dim", 2 * std::min(KnownSize(rotation.cosines, 1), kMaxDimension)}});
}

}  // namespace graphweld
