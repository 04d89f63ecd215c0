// Grouped-query attention copies each head of its keys and values for every query head that shares it, and a
// decoder so copies its whole cache several times for each token. Instead, the queries of one group can stand
// one after another as the rows of a single head.
#include <algorithm>

#include "passes/rules/recognizers.h"
#include "passes/transformers/tracing.h"
#include "rewrite/language/rule_value.h"

namespace graphweld {
namespace {

const Permutation kLastTwoSwapped = {0, 1, 3, 2};

struct GroupedAttention {
  Node *scores, *softmax, *result;
  Value* mask;  // May be null.
  Repetition keys, values;
};

Node* SoleProducer(const Value& value, std::string_view op) {
  return value.SoleUser() ? value.ProducedBy(op) : nullptr;
}

// A mask has the rows of one head, or one row for all.
Value* ForEachHeadOfAGroup(Builder& builder, Value* mask, int64_t group) {
  if (mask->type.rank() < 2 || mask->type.dim(-2) == 1) return mask;
  const std::vector<Value*> copies(group, mask);
  return MakeOnce(builder, "Concat", copies, {{"axis", int64_t{mask->type.rank() - 2}}})->output();
}

void BuildGrouped(Builder& builder, const GroupedAttention& attention) {
  const int64_t group = attention.keys.times;
  Value* queries = attention.scores->input(0);
  Shape grouped = *queries->type.shape;
  grouped[1] = attention.keys.shape[1];
  grouped[2] = grouped[2] * group;
  Value* keys = ViewOnce(builder, attention.keys.operand, attention.keys.shape);
  Value* scores =
      builder.Make("MatMul", {builder.ReshapeTo(queries, grouped), Permute(builder, keys, kLastTwoSwapped)});
  if (attention.mask)
    scores = builder.Make("Add", {scores, ForEachHeadOfAGroup(builder, attention.mask, group)});
  Value* weights = builder.Remake(*attention.softmax, {scores})->output();
  Value* result =
      builder.Make("MatMul", {weights, ViewOnce(builder, attention.values.operand, attention.values.shape)});
  Value& old = *attention.result->output();
  builder.ReplaceEqual(old, builder.ReshapeTo(result, *old.type.shape));
}

}  // namespace

std::optional<Recognition> RecognizeGroupedQueries(const Model& model, Node& root) {
  constexpr int64_t kLargestGroup = 64;
  Node* softmax = SoleProducer(*root.input(0), "Softmax");
  if (!model.portable || !softmax || root.output()->type.rank() != 4 || root.input(1)->type.rank() != 4 ||
      softmax->input(0)->type.rank() != 4 || AxisOf(*softmax) != 3)
    return std::nullopt;
  Node* masking = SoleProducer(*softmax->input(0), "Add");
  const int side = masking && !masking->input(0)->ProducedBy("MatMul") ? 1 : 0;
  Node* scores = SoleProducer(masking ? *masking->input(side) : *softmax->input(0), "MatMul");
  Value* repeated_keys = scores ? TransposedFrom(*scores->input(1), kLastTwoSwapped) : nullptr;
  const auto keys = repeated_keys ? RepetitionOf(*repeated_keys, 1) : std::nullopt;
  const auto values = RepetitionOf(*root.input(1), 1);
  if (!keys || !values || keys->times != values->times || keys->times > kLargestGroup) return std::nullopt;
  const Type& queries = scores->input(0)->type;
  if (queries.rank() != 4 || queries.dim(1) != repeated_keys->type.dim(1) ||
      queries.dim(1) != root.input(1)->type.dim(1))
    RefuseMatch("the queries do not have as many heads as the repeated keys and values");
  Value* mask = masking ? masking->input(1 - side) : nullptr;
  const Shape spread = mask ? WithRank(mask->type.shape.value_or(Shape(4, Expr::Unknown())), 4) : Shape(4, 1);
  if (spread[1] != 1 || (spread[2] != 1 && spread[2] != queries.dim(2)))
    RefuseMatch(
        "the mask is not proven to be the same for all heads, with a row for each query or one for all");
  const GroupedAttention attention{scores, softmax, &root, mask, *keys, *values};
  return Recognition{{scores, softmax}, [attention](Builder& builder) { BuildGrouped(builder, attention); }};
}

}  // namespace graphweld
