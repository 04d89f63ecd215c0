// x A + a, x B + b, ... = Split(x [A B ...] + [a b ...]): the projections to queries, keys and values, or to
// gate and value, read their input once.
#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>

#include "ops/schema/op.h"
#include "passes/layout/rearrangement.h"
#include "passes/pipeline/entry_points.h"

namespace graphweld {
namespace {

// Merged weights are copies. Past this size a model's weights are left in their file, to be streamed.
constexpr int64_t kMaxWeightBytes = int64_t{2} << 30;

// The Split copies the merged result. Once that has left the L2 cache, the copy costs a runtime more than the
// merge saves: 3% of an encoder with 1,500 tokens.
constexpr int64_t kMaxSplitBytes = int64_t{4} << 20;

struct Projection {
  Value* weights = nullptr;
  Value* bias = nullptr;
  Value* result = nullptr;
  int64_t columns = 0;
};

// What siblings must share: the graph, the operator and, for Gemm, whether the weights are transposed.
using Kind = std::tuple<int, std::string, int64_t>;

Kind KindOf(const Node& product) {
  return {product.graph->id, product.op, Op(product).FindInt("transB").value_or(0) != 0};
}

bool IsBias(const Value& value, int64_t columns) {
  return value.is_constant() && value.constant.dims() == Dims{columns};
}

std::optional<Projection> AsProjection(const Node& node) {
  if (!node.Is("MatMul") && !node.Is("Gemm")) return std::nullopt;
  Value* weights = node.input(1);
  // Shared weights would be stored twice.
  if (!weights->is_constant() || weights->constant.rank() != 2 || !IsFloat(weights->type.element) ||
      !weights->SoleUser())
    return std::nullopt;
  const Op op(node);
  Projection projection{weights, node.input(2), node.output(),
                        weights->constant.dims()[std::get<2>(KindOf(node)) ? 0 : 1]};
  if (node.input(0)->type.rank() < 1 || projection.columns == 0) return std::nullopt;
  if (node.op == "Gemm") {
    const bool plain = op.Int("transA") == 0 && op.Float("alpha") == 1 && op.Float("beta") == 1;
    return plain && (!projection.bias || IsBias(*projection.bias, projection.columns))
               ? std::optional(projection)
               : std::nullopt;
  }
  if (const Node* add = node.output()->SoleUser(); add && add->Is("Add") && add->graph == node.graph) {
    Value* other = add->input(add->input(0) == node.output() ? 1 : 0);
    if (IsBias(*other, projection.columns)) projection = {weights, other, add->output(), projection.columns};
  }
  return projection;
}

// Each list is in the order of the ids.
std::map<Kind, std::vector<const Node*>> ProductsByKind(const Value& input) {
  std::map<Kind, std::vector<const Node*>> products;
  for (const Use& use : input.uses) {
    if (use.index == 0 && AsProjection(*use.node)) products[KindOf(*use.node)].push_back(use.node);
  }
  for (auto& [kind, nodes] : products) std::ranges::sort(nodes, {}, &Node::id);
  return products;
}

bool SplitCostsTooMuch(const Type& input, const std::vector<Projection>& projections) {
  Expr bytes = 0;
  for (const Projection& projection : projections) bytes = bytes + projection.columns * SizeOf(input.element);
  return ProvenLess(kMaxSplitBytes, bytes * Product(std::span(*input.shape).first(input.rank() - 1)));
}

// One product and a Split are as many nodes as two products, and copy the result. Only parts that become
// heads then save more.
bool SavesNodes(const std::vector<Projection>& projections) {
  const auto becomes_heads = [](const Projection& projection) {
    return IsView(projection.result->SoleUser());
  };
  return projections.size() > 2 || std::ranges::all_of(projections, becomes_heads);
}

void Merge(Builder& builder, const Node& first, const std::vector<Projection>& projections) {
  std::vector<Value*> weights, biases;
  std::vector<int64_t> sizes;
  for (const Projection& projection : projections) {
    weights.push_back(projection.weights);
    biases.push_back(projection.bias
                         ? projection.bias
                         : builder.Constant(Tensor(weights[0]->type.element, {projection.columns})));
    sizes.push_back(projection.columns);
  }
  const bool biased = std::ranges::any_of(
      projections, [](const Projection& projection) { return projection.bias != nullptr; });
  Value* bias = nullptr;
  if (biased) bias = builder.Fold("Concat", biases, {{"axis", int64_t{0}}});
  std::vector<Value*> inputs = {first.input(0),
                                builder.Fold("Concat", weights, {{"axis", 1 - std::get<2>(KindOf(first))}})};
  if (bias && first.op == "Gemm") inputs.push_back(bias);
  Value* product = builder.Remake(first, inputs)->output();
  if (bias && first.op == "MatMul") product = builder.Make("Add", {product, bias});
  const int64_t axis = product->type.rank() - 1;
  const Node* split = builder.MakeNode("Split", {product}, {{"axis", axis}, {"split", sizes}},
                                       static_cast<int>(sizes.size()));
  for (size_t i = 0; i < projections.size(); ++i) builder.Replace(*projections[i].result, split->output(i));
}

}  // namespace

void SiblingMatMulsPass(const PassContext& context) {
  if (context.loaded_weight_bytes > kMaxWeightBytes) return;
  // The readers of an input are sorted into kinds once, however many graphs they lie in.
  std::unordered_map<int, std::map<Kind, std::vector<const Node*>>> untried;  // By the input's id.
  context.rewriter.ForEachNode([&](Node& node) {
    if (!AsProjection(node)) return;
    // The executor's half kernels read their input in place, so merging would only cost it a copy of the
    // weights.
    if (!context.model().portable && SizeOf(node.input(1)->type.element) == 2) return;
    const Value& input = *node.input(0);
    const auto [kinds, is_new] = untried.try_emplace(input.id);
    if (is_new) kinds->second = ProductsByKind(input);
    const auto siblings = kinds->second.extract(KindOf(node));
    if (!siblings) return;
    std::vector<Projection> projections;
    for (const Node* sibling : siblings.mapped()) {
      const bool still_reads = sibling->alive && sibling->input(0) == &input;
      if (const auto projection = still_reads ? AsProjection(*sibling) : std::nullopt)
        projections.push_back(*projection);
    }
    if (projections.size() < 2) return;
    if (context.model().portable &&
        (!SavesNodes(projections) || SplitCostsTooMuch(node.input(0)->type, projections)))
      return;
    context.rewriter.Apply(context.name, node, [&](Builder& builder) { Merge(builder, node, projections); });
  });
}

}  // namespace graphweld
