#include "rewrite/fusion/rounding_guard.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <string_view>

#include "ops/schema/definition.h"
#include "rewrite/language/rule_value.h"

namespace graphweld {
namespace {

constexpr uint8_t kStep = 1, kPole = 2;
// Rounding an offset of this size to float32 moves a result by 6e-5, which is within the tolerance of one
// near 1.
constexpr double kMaxOffset = 1024;
// Beyond this ratio, float32 keeps fewer than eight bits of the smaller addend.
constexpr double kAbsorbingRatio = 0x1p16;
// A longer run of values that rewrites made is not walked; the whole model is marked again instead.
constexpr int kMaxUnmarkedDepth = 8;

bool IsAnyOf(const Node& node, std::initializer_list<std::string_view> ops) {
  return node.is_standard() && std::ranges::find(ops, node.op) != ops.end();
}

bool MayBeFloat(const Value* value) {
  return value && !value->is_constant() &&
         (IsFloat(value->type.element) || value->type.element == ElementType::kUnknown);
}

uint8_t HazardOfOperand(const Node& node, int index) {
  if (IsAnyOf(node, {"Floor", "Ceil", "Round", "Sign", "Mod", "Equal", "Less", "LessOrEqual", "Greater",
                     "GreaterOrEqual", "Range", "NonZero", "OneHot", "ThresholdedRelu", "Shrink"})) {
    return kStep;
  }
  if (IsAnyOf(node, {"Cast", "CastLike"}))
    return index == 0 && !IsFloat(node.output()->type.element) ? kStep : 0;
  if (IsAnyOf(node, {"Resize", "Upsample"})) return index > 0 ? kStep : 0;  // A size is floor(scale * size).
  if (node.Is("Pow")) {
    const Tensor& exponent = node.input(1)->constant;
    const bool is_polynomial = exponent && exponent.size() == 1 && exponent.DoubleAt(0) >= 1 &&
                               exponent.DoubleAt(0) == std::floor(exponent.DoubleAt(0));
    return index == 0 && !is_polynomial ? kPole : 0;
  }
  return IsAnyOf(node, {"Log", "Sqrt", "Reciprocal"}) || (node.Is("Div") && index == 1) ? kPole : 0;
}

// Whether a result that was exact, such as a whole number or zero, may still be so after the node.
bool KeepsExactResults(const Node& node) {
  return IsAnyOf(node, {"Add",      "Sub",        "Mul",  "Div",  "Neg",       "Abs",       "Sum",
                        "Mean",     "Min",        "Max",  "Clip", "Relu",      "Where",     "Cast",
                        "CastLike", "Reciprocal", "Sqrt", "Pow",  "ReduceMin", "ReduceMax", "CumSum"}) ||
         HasTrait(node, kMovement) || node.is_sink() || !node.Subgraphs().empty();
}

// The values whose rounding errors pass into `value` as they are.
std::vector<const Value*> SourcesOf(const Value& value) {
  const Node* node = value.producer ? value.producer : value.graph ? value.graph->owner : nullptr;
  if (!node || !KeepsExactResults(*node)) return {};
  std::vector<const Value*> sources(node->inputs.begin(), node->inputs.end());
  for (const Graph* body : node->Subgraphs())
    sources.insert(sources.end(), body->outputs().begin(), body->outputs().end());
  return sources;
}

// Runtimes round these in ways of their own, so no model can count on the last bit after one.
bool HasNoDefinedRounding(const Node* node) {
  return node->op.ends_with("Normalization") ||
         IsAnyOf(*node, {"Exp", "Log", "Erf", "Tanh", "Sigmoid", "Softplus", "Softmax", "Attention", "Sqrt"});
}

bool HasFloatConstant(const Node* node) {
  return std::ranges::any_of(node->inputs, [](const Value* input) {
    return input && input->is_constant() && IsFloat(input->type.element);
  });
}

}  // namespace

void RoundingGuard::MarkAll() {
  hazards_.assign(model_.value_count(), 0);
  std::vector<const Value*> pending;
  const auto mark = [&](const Value* value, uint8_t hazards) {
    if (!MayBeFloat(value) || (hazards & ~hazards_[value->id]) == 0) return;
    hazards_[value->id] |= hazards;
    pending.push_back(value);
  };
  for (int id = 0; id < model_.node_count(); ++id) {
    const Node& node = model_.node(id);
    for (int i = 0; node.alive && i < std::ssize(node.inputs); ++i) {
      if (MayBeFloat(node.inputs[i])) mark(node.inputs[i], HazardOfOperand(node, i));
    }
  }
  while (!pending.empty()) {
    const Value& value = *pending.back();
    pending.pop_back();
    for (const Value* source : SourcesOf(value)) mark(source, hazards_[value.id]);
  }
}

uint8_t RoundingGuard::HazardsOf(const Value& value, int depth) {
  if (value.id < std::ssize(hazards_)) return hazards_[value.id];
  uint8_t hazards = 0;
  for (const Use& use : value.uses) {
    const Node& reader = *use.node;
    const bool enters_body = reader.is_sink() ? reader.graph->owner != nullptr : !reader.Subgraphs().empty();
    if (hazards_.empty() || enters_body || depth == kMaxUnmarkedDepth) {
      MarkAll();
      return hazards_[value.id];
    }
    hazards |= HazardOfOperand(reader, use.index);
    for (const Value* output : reader.outputs) {
      if (MayBeFloat(output) && KeepsExactResults(reader)) hazards |= HazardsOf(*output, depth + 1);
    }
  }
  return hazards;
}

std::string RoundingGuard::Obstacle(const Node& root, std::span<Node* const> nodes) {
  const uint8_t hazards = MayBeFloat(root.output()) ? HazardsOf(*root.output(), 0) : 0;
  if (hazards == 0) return "";
  std::vector<const Node*> all(nodes.begin(), nodes.end());
  all.push_back(&root);
  std::ranges::sort(all, {}, &Node::id);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  if ((hazards & kStep) != 0 && std::ranges::none_of(all, HasNoDefinedRounding))
    return "the result is rounded to integers or compared, where its last bit counts";
  // Factors alone keep the relative error small, however near to zero the result is.
  const bool shifts = std::ranges::any_of(all, [](const Node* node) { return LargestOffset(*node) > 0; });
  if ((hazards & kPole) != 0 && shifts && std::ranges::count_if(all, HasFloatConstant) > 1)
    return "the result goes into a division, a root or a logarithm, where a small addend counts";
  return "";
}

double LargestOffset(const Node& node, int first_value) {
  const bool sums = IsAnyOf(node, {"Add", "Sub"});
  const bool has_bias =
      IsAnyOf(node, {"Conv", "ConvTranspose", "Gemm"}) || node.op.ends_with("Normalization");
  double largest = 0;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const Value* input = node.inputs[i];
    if (!(sums || (has_bias && i == 2)) || !input || input->id < first_value ||
        !IsFloat(input->constant.type()))
      continue;
    for (const double number : input->constant.ToDoubles()) largest = std::max(largest, std::abs(number));
  }
  return largest;
}

void RequireModestOffset(double magnitude) {
  if (magnitude > kMaxOffset) RefuseMatch("an offset of ", magnitude, " may be there to cancel");
}

void RequireNotAbsorbed(double addend, double offset) {
  if (addend > 0 && addend * kAbsorbingRatio < offset)
    RefuseMatch("the addend ", addend, " would be lost in an offset of ", offset);
}

}  // namespace graphweld
