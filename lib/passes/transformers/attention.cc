// softmax(scale Q K^T + mask) V becomes Attention.
#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "ops/schema/op.h"
#include "ops/schema/parameters.h"
#include "passes/rules/recognizers.h"
#include "passes/transformers/scores.h"
#include "passes/transformers/tracing.h"
#include "rewrite/language/rule_value.h"

namespace graphweld {
namespace {

// The operand of the second product, and how it came from a Softmax.
struct Probabilities {
  Node* softmax = nullptr;
  bool guarded =
      false;  // Where(IsNaN(p), 0, p), with which PyTorch gives zeros for a query that sees no key.
  std::vector<Node*> nodes;
};

std::optional<Probabilities> TraceProbabilities(Value* value) {
  Probabilities found;
  for (Node* node = value->producer; node && found.nodes.size() < 6; node = value->producer) {
    found.nodes.push_back(node);
    if (node->Is("Softmax")) {
      found.softmax = node;
      return found;
    }
    Node* test = node->Is("Where") ? node->input(0)->ProducedBy("IsNaN") : nullptr;
    if (test && test->input(0) == node->input(2) && ScalarOf(node->input(1)) == 0) {
      found.guarded = true;
      found.nodes.push_back(test);
      value = node->input(2);
    } else if (IsView(node) || (node->Is("Cast") && node->input(0)->ProducedBy("Softmax"))) {
      value = node->input(0);
    } else {
      break;
    }
  }
  return std::nullopt;
}

// Queries, keys or values as [batch, head, position, size], from before any scaling and repetition of heads.
struct Operand {
  Value* value;
  Shape shape;              // In which `value` is to be seen
  Permutation permutation;  // and then transposed.
  double scale = 1;
  int64_t repeats = 1;
  std::vector<Node*> nodes;

  Expr dim(int axis) const { return shape[permutation[axis]]; }
  Value* Build(Builder& builder) const {
    return PermuteOnce(builder, ViewOnce(builder, value, shape), permutation);
  }
};

Operand TraceOperand(Value* value, Permutation permutation, bool scaled, bool repeated) {
  Operand operand{value, *value->type.shape, std::move(permutation)};
  Operand best = operand;  // Transposes are passed only for the sake of what lies behind them.
  const int rank = value->type.rank();
  while (operand.value->type.shape == operand.shape && operand.nodes.size() < 12) {
    Node* node = operand.value->producer;
    const auto scaling = scaled ? ScalingOf(*operand.value) : std::nullopt;
    const auto repetition = repeated && rank == 4 && operand.repeats == 1
                                ? RepetitionOf(*operand.value, static_cast<int>(operand.permutation[1]))
                                : std::nullopt;
    if (scaling && scaling->factor > 0 && operand.value->uses.size() == 1) {
      operand.scale *= scaling->factor;
      operand.value = scaling->operand;
      operand.nodes.push_back(node);
      best = operand;
    } else if (repetition) {
      operand.repeats = repetition->times;
      operand.shape = repetition->shape;
      operand.value = repetition->operand;
      while (operand.value->type.shape != operand.shape && IsView(operand.value->producer)) {
        operand.value = operand.value->producer->input(0);
      }
      if (operand.value->type.shape != operand.shape) operand.value = repetition->operand;
      operand.nodes.insert(operand.nodes.end(), repetition->nodes.begin(), repetition->nodes.end());
      best = operand;
    } else if (node && node->Is("Transpose") && node->input(0)->type.shape) {
      operand.permutation = Permuted(PermutationOf(Op(*node), rank), operand.permutation);
      operand.value = node->input(0);
      operand.shape = *operand.value->type.shape;
      operand.nodes.push_back(node);
    } else {
      break;
    }
  }
  return best;
}

// Repeated heads are left to the operator only if both are repeated alike.
std::pair<Operand, Operand> TraceKeysAndValues(Value* key, const Permutation& order, Value* value) {
  const auto trace = [&](bool repeated) {
    return std::pair(TraceOperand(key, order, true, repeated),
                     TraceOperand(value, IdentityPermutation(value->type.rank()), false, repeated));
  };
  auto both = trace(true);
  return both.first.repeats == both.second.repeats ? both : trace(false);
}

struct Attention {
  Node* root;
  Probabilities probabilities;
  Scores scores;
  Operand query, key, value;
  int rank() const { return static_cast<int>(query.shape.size()); }
};

void CheckShapes(const Attention& attention) {
  const auto &q = attention.query, &k = attention.key, &v = attention.value;
  const bool batches_fit = attention.rank() == 2 || (q.dim(0) == k.dim(0) && q.dim(0) == v.dim(0));
  const bool heads_fit = attention.rank() < 4 || (k.dim(1) == v.dim(1) && q.dim(1).is_constant() &&
                                                  (q.dim(1) == k.dim(1) * k.repeats || k.dim(1) == 1));
  if (!batches_fit || !heads_fit) {
    RefuseMatch("queries ", ShapeText(Permuted(q.shape, q.permutation)), ", keys ",
                ShapeText(Permuted(k.shape, k.permutation)), " and values ",
                ShapeText(Permuted(v.shape, v.permutation)),
                " are not proven to have the same batches and heads");
  }
  const Type &scores = attention.scores.product->output()->type, &weights = attention.root->input(0)->type;
  const bool same_rows = std::equal(scores.shape->begin(), scores.shape->end() - 1, weights.shape->begin());
  const Node& softmax = *attention.probabilities.softmax;
  const Type& logits = softmax.input(0)->type;
  if (AxisOf(softmax) != logits.rank() - 1 || logits.dim(-1) != weights.dim(-1)) {
    RefuseMatch("the Softmax is not over the keys");
  }
  // Broadcasting one key against a wider mask would be no attention.
  if (!same_rows || (scores.dim(-1) != weights.dim(-1) && scores.dim(-1) != v.dim(attention.rank() - 2))) {
    RefuseMatch("the probabilities, ", weights.ToString(), ", do not have the shape of the scores");
  }
  if (logits.element != weights.element && !attention.scores.widened)
    RefuseMatch("the Softmax has another type");
}

void CheckReaders(std::span<Node* const> nodes, const Node& root) {
  for (const Node* node : nodes) {
    if (node->graph != root.graph) RefuseMatch('\'', node->Label(), "' lies outside the subgraph");
    for (const Use& use : node->output()->uses) {
      if (use.node == &root || std::ranges::count(nodes, use.node)) continue;
      RefuseMatch('\'', node->output()->name, "' is read elsewhere too");
    }
  }
}

// The mask as [batch, head, query, key]. ONNX Runtime broadcasts it over the first two only.
Value* FittedMask(Builder& builder, const Attention& attention, Value* query, Value* key) {
  Value* mask = BuildMask(builder, attention.scores);
  if (!mask) return nullptr;
  if (builder.model().portable) mask = AboveLowest(builder, mask);
  Shape shape = *mask->type.shape;
  if (attention.rank() == 3) shape.insert(shape.begin() + 1, 1);
  shape = WithRank(shape, 4);
  mask = ViewOnce(builder, mask, shape);
  if (builder.model().portable) shape[2] = query->type.dim(-2);
  shape[3] = key->type.dim(-2);
  Value* const sources[] = {query, key};
  return ExpandOnce(builder, mask, shape, sources);
}

void Build(Builder& builder, const Attention& attention) {
  std::vector<Value*> inputs;
  for (const Operand* operand : {&attention.query, &attention.key, &attention.value}) {
    Value* built = operand->Build(builder);
    inputs.push_back(ViewOnce(builder, built, WithRank(*built->type.shape, 3)));
  }
  const Scores& scores = attention.scores;
  const float scale = static_cast<float>(scores.scale * attention.query.scale * attention.key.scale);
  if (!std::isnormal(scale) || scale < 0) RefuseMatch("the scale is ", scale);
  std::vector<Attribute> attributes = {{"scale", scale}};
  if (attention.rank() < 4)
    attributes.insert(attributes.end(), {{"q_num_heads", int64_t{1}}, {"kv_num_heads", int64_t{1}}});
  if (scores.softcap != 0) attributes.push_back({"softcap", static_cast<float>(scores.softcap)});
  if (scores.widened)
    attributes.push_back({"softmax_precision", static_cast<int64_t>(ElementType::kFloat32)});
  if (IsCausal(scores)) {
    attributes.push_back({"is_causal", int64_t{1}});
  } else {
    inputs.push_back(FittedMask(builder, attention, inputs[0], inputs[1]));
  }
  Value& old = *attention.root->output();
  Value* result = builder.Make("Attention", inputs, attributes);
  if (attention.probabilities.guarded) {
    // A row of probabilities is NaN throughout or not at all, and so is its row of the result.
    Value* zero = builder.Constant(Tensor::Scalar(old.type.element, 0));
    result = builder.Make("Where", {builder.Make("IsNaN", {result}), zero, result});
  }
  builder.ReplaceEqual(old, attention.rank() == 2 ? ViewAs(builder, result, *old.type.shape) : result);
}

}  // namespace

std::optional<Recognition> RecognizeAttention(const Model& model, Node& root) {
  std::optional<Probabilities> probabilities = TraceProbabilities(root.input(0));
  std::optional<Scores> scores =
      probabilities ? TraceScores(*probabilities->softmax->input(0)) : std::nullopt;
  if (!scores) return std::nullopt;
  Value *query = scores->product->input(0), *key = scores->product->input(1), *value = root.input(1);
  const int rank = query->type.rank();
  if (rank < 2 || rank > 4 || key->type.rank() != rank || value->type.rank() != rank ||
      root.input(0)->type.rank() != rank) {
    RefuseMatch("queries, keys and values do not have one known rank from 2 to 4");
  }
  const ElementType element = query->type.element;
  if (element != value->type.element || !IsFloat(element) || element == ElementType::kFloat64) {
    RefuseMatch("the elements are ", NameOf(element));
  }
  if (key->is_constant() && value->is_constant()) return std::nullopt;  // Two linear layers.
  if (key->ProducedBy("DequantizeLinear")) RefuseMatch("the product is quantized");
  if (scores->softcap != 0 && !model.portable) RefuseMatch("the executor has no kernel for capped scores");

  if (scores->softcap != 0 && !scores->steps.empty())
    RefuseMatch("runtimes differ on whether the cap or the mask comes first");

  Permutation transposed = IdentityPermutation(rank);
  std::swap(transposed[rank - 1], transposed[rank - 2]);
  Attention attention{&root, *std::move(probabilities), *std::move(scores),
                      TraceOperand(query, IdentityPermutation(rank), true, false)};
  std::tie(attention.key, attention.value) = TraceKeysAndValues(key, transposed, value);
  std::vector<Node*> nodes = attention.probabilities.nodes;
  nodes.insert(nodes.end(), attention.scores.nodes.begin(), attention.scores.nodes.end());
  CheckReaders(nodes, root);
  CheckShapes(attention);
  for (const Operand* operand : {&attention.query, &attention.key, &attention.value}) {
    nodes.insert(nodes.end(), operand->nodes.begin(), operand->nodes.end());
  }
  return Recognition{nodes, [attention](Builder& builder) { Build(builder, attention); }};
}

std::optional<Recognition> RecognizeAttentionOperands(const Model&, Node& root) {
  const auto has_heads = [](const Value* operand) { return operand->type.rank() == 4; };
  if (root.outputs.size() > 1 || root.inputs.size() > 4 || !root.FindAttribute("scale") ||
      !std::all_of(root.inputs.begin(), root.inputs.begin() + 3, has_heads))
    return std::nullopt;
  std::vector<Operand> operands(3, TraceOperand(root.input(0), IdentityPermutation(4), true, false));
  std::tie(operands[1], operands[2]) =
      TraceKeysAndValues(root.input(1), IdentityPermutation(4), root.input(2));
  std::vector<Node*> nodes;
  for (const Operand& operand : operands)
    nodes.insert(nodes.end(), operand.nodes.begin(), operand.nodes.end());
  const auto scale = static_cast<float>(Op(root).Float("scale") * operands[0].scale * operands[1].scale);
  if (nodes.empty() || !std::isnormal(scale)) return std::nullopt;
  return Recognition{nodes, [&root, operands, scale](Builder& builder) {
                       for (int i = 0; i < 3; ++i)
                         builder.editor().SetInput(root, i, operands[i].Build(builder));
                       builder.editor().SetAttribute(root, "scale", scale);
                       builder.editor().RemoveAttribute(root, "kv_num_heads");
                       builder.editor().RemoveAttribute(root, "q_num_heads");
                     }};
}

}  // namespace graphweld
