#include "precision/structure/half_nodes.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <ranges>
#include <set>

#include "graph/traversal.h"
#include "ops/schema/definition.h"
#include "ops/schema/schema.h"

namespace graphweld::precision {
namespace {

// A quarter of the greatest float16, and four times the least normal one.
constexpr double kLargestHalf = 0x1p14, kSmallestHalf = 0x1p-12;

bool IsOneOf(const Node& node, std::initializer_list<std::string_view> operators) {
  return node.is_standard() && std::ranges::count(operators, node.op) > 0;
}

bool IsFloat32Tensor(const Value* value) {
  return value && value->type.is_tensor() && value->type.element == ElementType::kFloat32;
}

// Of the constants that are no layer's weights.
bool ConstantFits(const Value& value) {
  double largest = 0;
  for (const double element : value.constant.ToDoubles()) largest = std::max(largest, std::abs(element));
  return FitsFloat16(largest);
}

bool IsBiasOfProduct(const Node& node) {
  return node.Is("Add") && std::ranges::any_of(node.inputs, &Value::is_constant) &&
         std::ranges::any_of(node.inputs, [](const Value* input) { return input->ProducedBy("MatMul"); });
}

// Its result is as well conditioned as its operands.
bool IsSafeBetweenProducts(const Node& node) {
  if (node.Is("Mul")) return node.input(0) != node.input(1);
  if (node.Is("Div")) return node.input(1)->is_constant();
  return HasTrait(node, kMovement) || HasTrait(node, kView) ||
         IsOneOf(node, {"Add",
                        "Sub",
                        "Neg",
                        "Abs",
                        "Max",
                        "Min",
                        "Where",
                        "Clip",
                        "Relu",
                        "LeakyRelu",
                        "PRelu",
                        "Elu",
                        "Sigmoid",
                        "HardSigmoid",
                        "HardSwish",
                        "Swish",
                        "Tanh",
                        "Erf",
                        "Gelu",
                        "MaxPool",
                        "AveragePool",
                        "GlobalMaxPool",
                        "GlobalAveragePool",
                        "Resize"});
}

bool SchemaAllowsHalf(const Node& node) {
  Value half;
  half.type = Type::OfTensor(ElementType::kFloat16);
  Node copy = node;
  for (int i = 0; i < std::ssize(copy.inputs); ++i) {
    if (FollowsNodeType(node, i)) copy.inputs[i] = &half;
  }
  return SchemaViolation(copy).empty();
}

class HalfNodeSearch {
 public:
  HalfNodeSearch(std::span<const Layer> layers, NodeIds kept, const FitsOnSamples& fits)
      : barred_(std::move(kept)), fits_(fits) {
    for (const Layer& layer : layers) {
      weights_.insert(layer.weights);
      for (const Node* node : layer.Nodes())
        (layer.precision == Precision::kFloat16 ? seeds_ : barred_).insert(node->id);
    }
  }

  NodeIds Run(const std::vector<Node*>& nodes) {
    for (const Node* node : nodes) {
      if (MayBeHalf(*node)) half_.insert(node->id);
      if (GivesWideValues(*node)) wide_.insert(node->outputs.begin(), node->outputs.end());
    }
    const auto is_half = [&](const Use& use) { return half_.contains(use.node->id); };
    for (const Node* node : std::views::reverse(nodes)) {
      const bool leads_on = std::ranges::any_of(node->outputs, [&](const Value* output) {
        return output && std::ranges::any_of(output->uses, is_half);
      });
      if (!leads_on && !IsSeed(*node) && !IsBiasOfProduct(*node)) half_.erase(node->id);
    }
    return std::move(half_);
  }

 private:
  bool IsSeed(const Node& node) const { return Multiplies(node) || seeds_.contains(node.id); }

  bool IsWide(const Value* value) const {
    if (!IsFloat32Tensor(value)) return false;
    return value->is_constant() ? !weights_.contains(value) && !ConstantFits(*value) : wide_.contains(value);
  }

  // Values that some input could drive out of float16's range or precision, whatever the samples show.
  bool GivesWideValues(const Node& node) const {
    if (node.Is("Cast"))
      return IsInteger(node.input(0)->type.element) && BitsOf(node.input(0)->type.element) > 8;
    if (IsOneOf(node, {"Pow", "Exp", "Range", "CumSum", "ReduceSumSquare", "ReduceProd", "Reciprocal"}))
      return true;
    if (node.Is("Mul") && node.input(0) == node.input(1)) return true;
    if (Multiplies(node) && seeds_.contains(node.id)) return false;
    if (HasTrait(node, kNormalization) ||
        IsOneOf(node, {"Softmax", "Sigmoid", "Tanh", "Sin", "Cos", "Log", "Attention"}))
      return false;
    // A quotient or a product with data is that data normalized or masked.
    const auto is_data = [&](const Value* input) { return !input->is_constant() && !IsWide(input); };
    if (node.Is("Mul") && std::ranges::any_of(node.inputs, is_data)) return false;
    if (node.Is("Div") && !node.input(1)->is_constant()) return false;
    return std::ranges::any_of(node.inputs, [&](const Value* input) { return IsWide(input); });
  }

  bool MayBeHalf(const Node& node) const {
    if (barred_.contains(node.id) || !(IsSeed(node) || IsSafeBetweenProducts(node))) return false;
    bool has_half_operand = false;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (!FollowsNodeType(node, i)) continue;
      const Value& input = *node.input(i);
      // A bias that vanishes beside the products is as good as zero.
      const bool is_bias = i == 2 && input.is_constant() && Multiplies(node);
      if ((IsWide(&input) && !is_bias) || !fits_(input)) return false;
      if (input.is_constant()) continue;
      const bool is_half = input.producer && half_.contains(input.producer->id);
      if (!is_half && !IsSeed(node)) return false;
      has_half_operand |= is_half;
    }
    const auto fits = [&](const Value* output) {
      return !output || (IsFloat32Tensor(output) && fits_(*output));
    };
    return (has_half_operand || IsSeed(node)) && std::ranges::all_of(node.outputs, fits) &&
           SchemaAllowsHalf(node);
  }

  NodeIds barred_, seeds_, half_;
  const FitsOnSamples& fits_;
  std::set<const Value*> weights_, wide_;
};

}  // namespace

bool FitsFloat16(double largest) {
  return largest == 0 || (largest >= kSmallestHalf && largest <= kLargestHalf);
}

bool FollowsNodeType(const Node& node, int operand) {
  return IsFloat32Tensor(node.input(operand)) && (operand == 0 || !node.Is("Resize"));
}

NodeIds FindHalfNodes(const Model& model, std::span<const Layer> layers, const NodeIds& kept,
                      const FitsOnSamples& fits) {
  return HalfNodeSearch(layers, kept, fits).Run(AllNodes(model.graph()));
}

}  // namespace graphweld::precision
