#include "executor/prepare/half_precision.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include "graph/traversal.h"
#include "ops/schema/definition.h"
#include "rewrite/fusion/rounding_guard.h"
#include "rewrite/rewriter.h"

namespace graphweld {
namespace {

bool HoldsHalves(const Value* value) { return value && IsHalf(value->type.element); }

bool TouchesHalves(const Node* node) {
  return std::ranges::any_of(node->inputs, HoldsHalves) || std::ranges::any_of(node->outputs, HoldsHalves);
}

bool IsCast(const Node& node) { return node.Is("Cast") || node.Is("CastLike"); }

bool OnlyMovesElements(const Node& node) {
  return node.Is("Shape") || node.Is("Size") ||
         ((HasTrait(node, kMovement) || HasTrait(node, kView)) && !HasTrait(node, kElementwise));
}

Value* CastTo(Builder& builder, Value* value, ElementType type) {
  if (value->type.element == type) return value;
  return builder.Make("Cast", {value}, {{"to", static_cast<int64_t>(type)}});
}

// Visits the nodes producers first. Each that computes in half precision is made again in float32, with Casts
// behind it. A later node takes its operand from before such a Cast, and the Casts that nothing reads go.
class HalfWidener {
 public:
  explicit HalfWidener(Model& model) : model_(model), rewriter_(model) {}

  bool Run(const std::vector<Node*>& nodes) {
    // The guard reads the graph as it was given.
    RoundingGuard guard(model_);
    std::vector<bool> rounds;
    for (const Node* node : nodes) rounds.push_back(MustRound(*node, guard));
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (nodes[i]->alive && IsWidenable(*nodes[i])) Visit(*nodes[i], rounds[i]);
    }
    return !rewriter_.log().empty();
  }

 private:
  static bool MustRound(const Node& node, RoundingGuard& guard) {
    if (!HoldsHalves(node.output())) return false;
    const std::vector<Use>& uses = node.output()->uses;
    // A Cast down and straight up again is there for its rounding.
    const bool is_round_trip =
        IsCast(node) && std::ranges::all_of(uses, [](const Use& use) { return IsCast(*use.node); });
    const auto tests_overflow = [](const Use& use) { return use.node->Is("IsInf"); };
    return is_round_trip || std::ranges::any_of(uses, tests_overflow) || !guard.Obstacle(node, {}).empty();
  }

  Value* UnroundedFormOf(const Value* value) const {
    const auto found = value ? unrounded_.find(value->id) : unrounded_.end();
    return found == unrounded_.end() ? nullptr : found->second;
  }

  bool IsWidenable(const Node& node) const {
    const auto is_tensor = [](const Value* value) { return !value || value->type.is_tensor(); };
    if (!IsDeterministic(node) || !node.Subgraphs().empty() || node.Is("BitCast") ||
        !std::ranges::all_of(node.inputs, is_tensor) || !std::ranges::all_of(node.outputs, is_tensor)) {
      return false;
    }
    if (IsCast(node)) return true;
    const auto is_known = [](const Value* input) { return !input || input->is_constant(); };
    if (std::ranges::none_of(node.inputs, HoldsHalves) || std::ranges::all_of(node.inputs, is_known))
      return false;
    if (!OnlyMovesElements(node)) return true;
    if (node.Is("Gather") && HoldsHalves(node.input(0)) && node.input(0)->ProducedBy("DequantizeLinear"))
      return true;
    // A cache that stays half can grow in place.
    const auto is_given = [](const Value* input) {
      return HoldsHalves(input) && !input->producer && !input->is_constant();
    };
    return std::ranges::none_of(node.inputs, is_given) &&
           std::ranges::any_of(node.inputs, [&](const Value* input) { return UnroundedFormOf(input); });
  }

  void Visit(Node& node, bool rounds) {
    if (IsCast(node) && !UnroundedFormOf(node.input(0)) && !NarrowsIntegers(node)) {
      const bool narrows = node.input(0)->type.element == ElementType::kFloat32 && HoldsHalves(node.output());
      if (narrows && !rounds) unrounded_[node.output()->id] = node.input(0);
      return;
    }
    std::vector<std::pair<int, Value*>> unrounded;
    const bool applied = rewriter_.Apply("widen_halves", node, [&](Builder& builder) {
      const std::vector<Value*> wide = WideResults(builder, node);
      std::vector<Value*> results;
      for (size_t i = 0; i < wide.size(); ++i) {
        results.push_back(wide[i] ? CastTo(builder, wide[i], node.outputs[i]->type.element) : nullptr);
        if (results[i] != wide[i] && HoldsHalves(results[i])) unrounded.emplace_back(results[i]->id, wide[i]);
      }
      builder.ReplaceNode(node, results);
    });
    if (applied && !rounds) unrounded_.insert(unrounded.begin(), unrounded.end());
  }

  // A mask or a count that is cast to half precision.
  static bool NarrowsIntegers(const Node& cast) {
    const ElementType from = cast.input(0)->type.element;
    return HoldsHalves(cast.output()) && !cast.input(0)->is_constant() &&
           (IsInteger(from) || from == ElementType::kBool);
  }

  std::vector<Value*> WideResults(Builder& builder, const Node& node) {
    if (IsCast(node)) return {WideOperand(builder, *node.graph, node.input(0))};
    std::vector<Value*> inputs = node.inputs;
    for (Value*& input : inputs) {
      if (HoldsHalves(input)) input = WideOperand(builder, *node.graph, input);
    }
    return builder.Remake(node, inputs)->outputs;
  }

  // Each reader of a constant gets a Cast of its own, since some can read it as it is stored and others not.
  Value* WideOperand(Builder& builder, const Graph& graph, Value* value) {
    if (Value* unrounded = UnroundedFormOf(value)) return unrounded;
    if (value->is_constant()) return CastTo(builder, value, ElementType::kFloat32);
    Value*& cast = casts_[{graph.id, value->id}];
    if (!cast || !cast->alive) cast = CastTo(builder, value, ElementType::kFloat32);
    return cast;
  }

  Model& model_;
  Rewriter rewriter_;
  std::unordered_map<int, Value*> unrounded_;    // By the id of a half value, what it is rounded from.
  std::map<std::pair<int, int>, Value*> casts_;  // By the ids of a graph and a half value, its Cast there.
};

}  // namespace

bool WidenHalves(Model& model) {
  std::vector<Node*> nodes = AllNodes(model.graph());
  std::erase_if(nodes, [](const Node* node) { return !TouchesHalves(node); });
  return !nodes.empty() && HalfWidener(model).Run(nodes);
}

}  // namespace graphweld
