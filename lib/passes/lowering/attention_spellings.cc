// Attention and RotaryEmbedding, spelt as exporters write them. Whatever depends on the mask or the tables
// alone is built apart from the heads, so that all layers come to share it.
#include <cmath>
#include <limits>

#include "ops/schema/op.h"
#include "passes/layout/rearrangement.h"
#include "passes/lowering/spellings.h"

namespace graphweld {
namespace {

constexpr double kHiddenScore = -std::numeric_limits<double>::infinity();

// [batch, length, heads * size] as [batch, heads, length, size].
Value* InHeads(Builder& builder, Value* value, const Op& op, const char* heads_attribute) {
  if (KnownRank(*value) == 4) return value;
  const int64_t heads = op.Int(heads_attribute);
  if (heads < 1) throw Refusal{"it has no heads"};
  Value* target = builder.Ints({0, 0, heads, KnownSize(*value, 2) / heads});
  return Permute(builder, builder.Make("Reshape", {value, target}), {0, 2, 1, 3});
}

Value* WithHeadsJoined(Builder& builder, Value* heads) {
  Value* target = builder.Ints({0, 0, KnownSize(*heads, 1) * KnownSize(*heads, 3)});
  return builder.Make("Reshape", {Permute(builder, heads, {0, 2, 1, 3}), target});
}

Value* ForEachQueryHead(Builder& builder, Value* shared, const Value& queries) {
  if (shared->type.dim(1) == queries.type.dim(1) || shared->type.dim(1) == 1) return shared;
  Dims heads(KnownSize(queries, 1));
  for (int64_t i = 0; i < std::ssize(heads); ++i) heads[i] = i * KnownSize(*shared, 1) / std::ssize(heads);
  return builder.Make("Gather", {shared, builder.Ints(heads)}, {{"axis", int64_t{1}}});
}

// The node's mask as an addend for all the keys. One that is too short hides the keys after its end.
Value* StatedMask(Builder& builder, Value* mask, Value* keys) {
  Value* hidden = NumberLike(builder, *keys, kHiddenScore);
  mask = mask->type.element == ElementType::kBool
             ? builder.Make("Where", {mask, NumberLike(builder, *keys, 0), hidden})
             : CastTo(builder, mask, keys->type.element);
  const int rank = KnownRank(*mask);
  if (rank == 0 || mask->type.dim(-1) == 1 || !ProvenLess(mask->type.dim(-1), keys->type.dim(2))) return mask;
  Value* missing = builder.Make("Sub", {LengthOf(builder, keys, 2), LengthOf(builder, mask, -1)});
  Dims last(2 * rank);
  last.back() = 1;
  return builder.Make("Pad", {mask, builder.Make("Mul", {builder.Ints(last), missing}), hidden});
}

// All that is added to the scores; null for nothing.
Value* ScoreAddend(Builder& builder, const Node& node, Value* queries, Value* keys) {
  Value* addend = node.input(3) ? StatedMask(builder, node.input(3), keys) : nullptr;
  const auto hide_after = [&](Value* last_visible) {
    Value* is_later = builder.Make("Greater", {CountTo(builder, LengthOf(builder, keys, 2)), last_visible});
    addend = builder.Make("Where", {is_later, NumberLike(builder, *keys, kHiddenScore),
                                    addend ? addend : NumberLike(builder, *keys, 0)});
  };
  if (Op(node).Int("is_causal")) {
    Value* positions = Unsqueezed(builder, CountTo(builder, LengthOf(builder, queries, 2)), {1});
    hide_after(node.input(4) ? builder.Make("Add", {positions, LengthOf(builder, node.input(4), 2)})
                             : positions);
  }
  if (Value* lengths = node.input(6))
    hide_after(
        Unsqueezed(builder, builder.Make("Sub", {lengths, NumberLike(builder, *lengths, 1)}), {1, 2, 3}));
  return addend;
}

// ONNX Runtime's Attention gives zeros for a query that sees no key, as one in a batch's padding may. The NaN
// of a Softmax would spread to every token in the next layer.
Value* WithBlindRowsZeroed(Builder& builder, Value* result, Value* addend) {
  if (addend->type.rank() < 1) return result;
  Value* largest = builder.Make("ReduceMax", {addend}, {{"axes", IntList({-1})}});
  Value* is_blind = builder.Make("IsInf", {CastTo(builder, largest, ElementType::kFloat32)},
                                 {{"detect_positive", int64_t{0}}});
  return builder.Make("Where", {is_blind, NumberLike(builder, *result, 0), result});
}

// A table of one angle for each pair, as a factor for each element of [batch, heads, length, size].
Value* RotaryFactors(Builder& builder, const Node& node, int index, double sign_of_first) {
  Value* table = node.input(index);
  if (node.input(3)) table = builder.Make("Gather", {table, node.input(3)});
  Value* first = sign_of_first < 0 ? builder.Make("Neg", {table}) : table;
  const std::vector<Attribute> last = {{"axis", int64_t{-1}}};
  if (!Op(node).Int("interleaved"))
    return Unsqueezed(builder, builder.Make("Concat", {first, table}, last), {1});
  Value* pairs =
      builder.Make("Concat", {Unsqueezed(builder, first, {3}), Unsqueezed(builder, table, {3})}, last);
  return Unsqueezed(builder,
                    builder.Make("Reshape", {pairs, builder.Ints({0, 0, 2 * KnownSize(*table, -1)})}), {1});
}

// Each element's partner in its pair.
Value* Partners(Builder& builder, Value* x, int64_t size, bool interleaved) {
  if (!interleaved) {
    const Node* halves = builder.MakeNode("Split", {x}, {{"axis", int64_t{3}}}, 2);
    return builder.Make("Concat", {halves->output(1), halves->output(0)}, {{"axis", int64_t{3}}});
  }
  Dims partners(size);
  for (int64_t i = 0; i < size; ++i) partners[i] = i ^ 1;
  return builder.Make("Gather", {x, builder.Ints(partners)}, {{"axis", int64_t{3}}});
}

}  // namespace

std::vector<Value*> SpeltOutAttention(Builder& builder, const Node& node) {
  const Op op(node);
  const auto present = [&](int index) {
    Value* incoming = InHeads(builder, node.input(index), op, "kv_num_heads");
    if (!node.input(index + 3)) return incoming;
    return builder.Make("Concat", {node.input(index + 3), incoming}, {{"axis", int64_t{2}}});
  };
  Value *queries = InHeads(builder, node.input(0), op, "q_num_heads"), *keys = present(1),
        *values = present(2);
  const double scale =
      op.Has("scale") ? op.Float("scale") : 1 / std::sqrt(static_cast<double>(KnownSize(*queries, 3)));
  Value* scaled = scale == 1 ? queries : builder.Make("Mul", {queries, NumberLike(builder, *queries, scale)});
  Value* scores = builder.Make(
      "MatMul", {scaled, Permute(builder, ForEachQueryHead(builder, keys, *queries), {0, 1, 3, 2})});
  if (op.Float("softcap") > 0) {
    Value* cap = NumberLike(builder, *scores, op.Float("softcap"));
    scores = builder.Make("Mul", {builder.Make("Tanh", {builder.Make("Div", {scores, cap})}), cap});
  }
  Value* addend = ScoreAddend(builder, node, queries, keys);
  Value* masked = addend ? builder.Make("Add", {scores, addend}) : scores;
  const ElementType precision =
      ElementTypeFromNumber(op.FindInt("softmax_precision").value_or(0)).value_or(scores->type.element);
  Value* weights = builder.Make("Softmax", {CastTo(builder, masked, precision)}, {{"axis", int64_t{-1}}});
  weights = CastTo(builder, weights, values->type.element);
  Value* result = builder.Make("MatMul", {weights, ForEachQueryHead(builder, values, *queries)});
  if (node.input(3) || node.input(6)) result = WithBlindRowsZeroed(builder, result, addend);
  const int64_t stage = op.Int("qk_matmul_output_mode");
  return {KnownRank(*node.input(0)) == 3 ? WithHeadsJoined(builder, result) : result, keys, values,
          stage < 2    ? scores
          : stage == 2 ? masked
                       : weights};
}

Value* SpeltOutRotaryEmbedding(Builder& builder, const Node& node) {
  const Op op(node);
  Value* heads = InHeads(builder, node.input(0), op, "num_heads");
  const int64_t size = KnownSize(*heads, 3),
                rotated = op.Int("rotary_embedding_dim") > 0 ? op.Int("rotary_embedding_dim") : size;
  Value* x = rotated < size ? SliceOf(builder, heads, 3, 0, rotated) : heads;
  Value* partners = Partners(builder, x, rotated, op.Int("interleaved") != 0);
  Value* y = builder.Make("Add", {builder.Make("Mul", {x, RotaryFactors(builder, node, 1, 1)}),
                                  builder.Make("Mul", {partners, RotaryFactors(builder, node, 2, -1)})});
  if (rotated < size)
    y = builder.Make("Concat", {y, SliceOf(builder, heads, 3, rotated, size)}, {{"axis", int64_t{3}}});
  return KnownRank(*node.input(0)) == 3 ? WithHeadsJoined(builder, y) : y;
}

}  // namespace graphweld
