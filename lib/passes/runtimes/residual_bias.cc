// After a normalization n that feeds both a block and the sum at its end, Gemm(a, W, b) + n is
// Gemm(a, W, n + b). The normalization's shift takes in b, and the Gemms at the block's start take it out
// again.
#include <algorithm>

#include "ops/schema/op.h"
#include "passes/rules/recognizers.h"
#include "rewrite/fusion/linear_layer.h"
#include "rewrite/fusion/rounding_guard.h"

namespace graphweld {
namespace {

constexpr size_t kMostBlockInputs = 4;

bool IsRowOf(const Value* value, const Value& matrix) {
  return value && value->is_constant() && value->type.shape == Shape{matrix.type.dim(1)};
}

bool IsPlainLayer(const Node& node) {
  if (!node.Is("Gemm") || !node.input(1)->is_constant() || node.output()->type.rank() != 2) return false;
  const Op op(node);
  return op.Int("transA") == 0 && op.Float("alpha") == 1 && op.Float("beta") == 1 &&
         IsRowOf(node.input(2), *node.output());
}

// The input that holds the shift of a LayerNormalization, or of the Add that ends a spelt-out one; else -1.
int ShiftInputOf(const Value& value) {
  const Node* node = value.producer;
  if (!node || node->outputs.size() != 1) return -1;
  if (node->Is("LayerNormalization")) return IsRowOf(node->input(2), value) ? 2 : -1;
  return node->Is("Add") && IsRowOf(node->input(1), value) && node->input(0)->ProducedBy("Mul") ? 1 : -1;
}

Node* WithAddend(Builder& builder, const Node& node, std::vector<Value*> inputs, int index,
                 const Numbers& addend) {
  const Numbers sum =
      Combine(AsNumbers(inputs[index]->constant), addend, [](double a, double b) { return a + b; });
  inputs[index] = builder.Constant(AsTensor(sum, ElementType::kFloat32), inputs[index]->name);
  Node* copy = builder.Remake(node, std::move(inputs));
  RequireModestOffset(LargestOffset(*copy));
  return copy;
}

void MoveBias(Builder& builder, const Node& add, const Node& last, Value& residual) {
  const Numbers bias = AsNumbers(last.input(2)->constant);
  const Node& norm = *residual.producer;
  const std::vector<Use> readers = residual.uses;
  Value* shifted = WithAddend(builder, norm, norm.inputs, ShiftInputOf(residual), bias)->output();
  for (const Use& use : readers) {
    if (use.node == &add) continue;
    const Layer layer(*use.node);
    Numbers correction{{layer.outputs()}, layer.Response(bias.values)};
    for (double& value : correction.values) value = -value;
    const Node* first =
        WithAddend(builder, *use.node, {shifted, use.node->input(1), use.node->input(2)}, 2, correction);
    builder.Replace(*use.node->output(), first->output());
  }
  builder.Replace(*add.output(), builder.Remake(last, {last.input(0), last.input(1), shifted})->output());
}

}  // namespace

std::optional<Recognition> RecognizeResidualBias(const Model& model, Node& add) {
  for (int i = 0; i < 2 && model.portable; ++i) {
    Node* last = add.input(i)->ProducedBy("Gemm");
    Value& residual = *add.input(1 - i);
    if (!last || !last->output()->SoleUser() || !IsPlainLayer(*last) || last->input(0) == &residual ||
        residual.type.element != ElementType::kFloat32 || !SameType(residual.type, last->output()->type) ||
        ShiftInputOf(residual) < 0 || residual.graph != add.graph ||
        residual.uses.size() > kMostBlockInputs + 1)
      continue;
    const auto can_correct = [&](const Use& use) {
      return use.node == &add || (use.index == 0 && use.node->graph == add.graph && IsPlainLayer(*use.node));
    };
    if (!std::ranges::all_of(residual.uses, can_correct))
      RefuseMatch("the residual has other readers than Gemms");
    return Recognition{
        {last}, [&add, last, &residual](Builder& builder) { MoveBias(builder, add, *last, residual); }};
  }
  return std::nullopt;
}

}  // namespace graphweld
