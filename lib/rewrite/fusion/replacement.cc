#include "rewrite/fusion/replacement.h"

#include <algorithm>
#include <set>
#include <vector>

#include "ops/schema/definition.h"
#include "rewrite/fusion/rounding_guard.h"

namespace graphweld {
namespace {

// By how much the constants may grow: by a new gain or bias, but hardly by a copy of what others still read.
// To either is added a share of the constants in the match.
constexpr int64_t kNewVectorBytes = 64 << 10;
constexpr int64_t kCopyBytes = 1024;
constexpr int64_t kGrowthDivisor = 4;

// The nodes that a result needs among those that were just made, and the values that they read.
struct Subgraph {
  std::vector<const Node*> nodes;
  std::set<const Value*> operands;
};

Subgraph NewPart(const Value& result, int first_new_node) {
  Subgraph part;
  std::vector<const Value*> pending = {&result};
  std::set<const Node*> seen;
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!value) continue;
    if (!value->producer || value->producer->id < first_new_node) {
      part.operands.insert(value);
    } else if (seen.insert(value->producer).second) {
      part.nodes.push_back(value->producer);
      pending.insert(pending.end(), value->producer->inputs.begin(), value->producer->inputs.end());
    }
  }
  return part;
}

Subgraph MatchedPart(const Match& match) {
  Subgraph part;
  for (const MatchedNode& matched : match.nodes) part.nodes.push_back(matched.node);
  for (const Node* node : part.nodes) {
    for (const Value* input : node->inputs) {
      if (input && !std::ranges::count(part.nodes, input->producer)) part.operands.insert(input);
    }
  }
  return part;
}

// The one tensor whose shape the result has, whatever that is: the rest are scalars in elementwise operators.
const Value* ShapeSource(const Subgraph& part) {
  if (!std::ranges::all_of(part.nodes, [](const Node* node) { return HasTrait(*node, kElementwise); }))
    return nullptr;
  const auto is_data = [](const Value* operand) { return operand->type.rank() != 0; };
  return std::ranges::count_if(part.operands, is_data) == 1 ? *std::ranges::find_if(part.operands, is_data)
                                                            : nullptr;
}

// Weights that other nodes read too would be stored twice.
void CheckGrowth(const Subgraph& matched, const Subgraph& made, int first_new_value, int first_new_node) {
  int64_t growth = 0, before = 0, copied = 0;
  for (const Value* operand : made.operands) {
    if (operand->is_constant() && operand->id >= first_new_value) growth += operand->constant.byte_size();
  }
  if (growth <= kCopyBytes) return;
  for (const Value* operand : matched.operands) {
    if (!operand->is_constant()) continue;
    before += operand->constant.byte_size();
    if (made.operands.contains(operand)) continue;
    const bool stays = std::ranges::any_of(operand->uses, [&](const Use& use) {
      return use.node->id < first_new_node && !std::ranges::count(matched.nodes, use.node);
    });
    growth -= stays ? 0 : operand->constant.byte_size();
    copied += stays ? operand->constant.byte_size() : 0;
  }
  if (growth > (copied > kCopyBytes ? kCopyBytes : kNewVectorBytes) + before / kGrowthDivisor)
    RefuseMatch("the constants would grow by ", growth, " bytes");
}

// An offset that is only handed on, as from an Add to a Gemm, may have any size.
void CheckOffsets(const Subgraph& matched, const Subgraph& made, int first_new_value) {
  const auto has_new_constant = [&](const Value* operand) { return operand->id >= first_new_value; };
  if (std::ranges::none_of(made.operands, has_new_constant)) return;
  double largest = 0;
  for (const Node* node : made.nodes) largest = std::max(largest, LargestOffset(*node, first_new_value));
  const bool keeps_offsets = largest == 0 && std::ranges::any_of(made.nodes, [](const Node* node) {
                               return LargestOffset(*node) > 0;
                             });
  if (keeps_offsets) return;
  for (const Node* node : matched.nodes) {
    if (node->Is("Add") || node->Is("Sub")) RequireNotAbsorbed(LargestOffset(*node), largest);
  }
  for (const Node* node : matched.nodes) largest = std::max(largest, LargestOffset(*node));
  RequireModestOffset(largest);
}

}  // namespace

void BuildReplacement(Builder& builder, const Rule& rule, Match& match) {
  const int first_new_node = builder.model().node_count(), first_new_value = builder.model().value_count();
  Value& old = *match.nodes.front().node->output();
  Evaluator evaluator(builder.model(), rule, match.bindings, &builder, old.type.element);
  for (const Statement& statement : rule.replace) evaluator.Assign(statement);
  Value* result = evaluator.Operand(match.bindings[rule.replace.back().slots[0]], old.type.element);
  if (!result) RefuseMatch("the replacement is an omitted operand");
  if (result == &old) RefuseMatch("nothing changes");

  const Subgraph matched = MatchedPart(match), made = NewPart(*result, first_new_node);
  CheckGrowth(matched, made, first_new_value, first_new_node);
  if (rule.exactness == Exactness::kRounding) CheckOffsets(matched, made, first_new_value);
  const bool same_element = old.type.element == result->type.element;
  if (!old.type.shape && same_element && ShapeSource(matched) && ShapeSource(matched) == ShapeSource(made)) {
    builder.ReplaceEqual(old, result);
  } else {
    builder.Replace(old, result);
  }
}

}  // namespace graphweld
