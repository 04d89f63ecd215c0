#include "precision/structure/placement.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "graph/traversal.h"
#include "ops/schema/definition.h"

namespace graphweld::precision {
namespace {

// Past these, Sigmoid and x * Sigmoid(x), and Gelu, are within 0.001 of their limits.
constexpr float kSigmoidReach = 9, kGeluReach = 4;

bool OnlyMoves(const Node& node) {
  if (node.Is("Resize")) return Op(node).String("mode") == "nearest" && !node.input(0)->is_constant();
  return (node.Is("MaxPool") && !node.output(1)) || node.Is("Transpose") || HasTrait(node, kView);
}

// The operands that are bytes in the node's integer kernel; none if it has no such kernel.
std::span<Value* const> ByteOperands(const Node& node) {
  if (node.Is("Add") || node.Is("Mul") || node.Is("Concat")) return node.inputs;
  const bool has_kernel = OnlyMoves(node) || node.Is("AveragePool") || node.Is("GlobalAveragePool") ||
                          node.Is("Sigmoid") || node.Is("LeakyRelu");
  return std::span(node.inputs).first(has_kernel ? 1 : 0);
}

LiveInterval LiveIntervalOfGate(const Node& gate) {
  if (gate.Is("Sigmoid")) return {-kSigmoidReach, kSigmoidReach};
  if (!gate.Is("HardSigmoid")) return {};
  const double alpha = Op(gate).Float("alpha"), beta = Op(gate).Float("beta");
  if (alpha <= 0) return {};
  return {static_cast<float>(-beta / alpha), static_cast<float>((1 - beta) / alpha)};
}

LiveInterval LiveIntervalFor(const Use& use) {
  const Node& node = *use.node;
  if (node.Is("Mul")) {
    const Node* gate = node.input(1 - use.index)->producer;
    return gate && gate->input(0) == node.input(use.index) ? LiveInterval{LiveIntervalOfGate(*gate).low}
                                                           : LiveInterval{};
  }
  if (node.Is("Relu")) return {0};
  if (node.Is("HardSwish")) return {-3};
  if (node.Is("Gelu")) return {-kGeluReach};
  if (node.Is("Clip") && use.index == 0) {
    return {static_cast<float>(Op(node).FindFloat("min").value_or(LiveInterval().low)),
            static_cast<float>(Op(node).FindFloat("max").value_or(LiveInterval().high))};
  }
  return LiveIntervalOfGate(node);
}

}  // namespace

const Value& ResultAfterClamp(const Node& node, const NodeIds& kept) {
  const Node* next = node.output()->SoleUser();
  if (!next || next->graph != node.graph || kept.contains(next->id) || OnlyMoves(node)) return *node.output();
  const bool clamps = next->Is("Relu") || (next->Is("Clip") && Op(*next).FindFloat("min") == 0 &&
                                           (!next->input(2) || next->input(2)->is_constant()));
  return clamps ? *next->output() : *node.output();
}

LiveInterval LiveIntervalOf(const Value& value) {
  if (value.uses.empty()) return {};
  LiveInterval all = LiveIntervalFor(value.uses.front());
  for (const Use& use : value.uses) {
    const LiveInterval one = LiveIntervalFor(use);
    all = {std::min(all.low, one.low), std::max(all.high, one.high)};
  }
  if (Node* clip = value.ProducedBy("Clip")) all.high = std::min(all.high, LiveIntervalFor({clip, 0}).high);
  return all.low < all.high ? all : LiveInterval();
}

RoundedValues PlaceQuantizers(const Model& model, std::span<const Layer> layers, const NodeIds& kept) {
  RoundedValues rounded;
  std::set<const Value*> available, wanted;
  for (const Layer& layer : layers) {
    if (layer.precision != Precision::kInt8) continue;
    for (const Use& reader : layer.readers) {
      wanted.insert(reader.node->input(0));
      if (layer.kind != LayerKind::kConvolution) continue;
      const Value& result = ResultAfterClamp(*reader.node, kept);
      available.insert(&result);
      rounded[result.id] = &result;
    }
  }
  // Another node is worth its rounding only if its operands are bytes already, and its result will be.
  std::vector<const Node*> between;
  for (const Node* node : AllNodes(model.graph())) {
    const std::span<Value* const> operands = ByteOperands(*node);
    const auto is_bytes = [&](const Value* value) {
      return available.contains(value) && value->graph == node->graph;
    };
    if (operands.empty() || kept.contains(node->id) || !std::ranges::all_of(operands, is_bytes)) continue;
    available.insert(&ResultAfterClamp(*node, kept));
    between.push_back(node);
  }
  for (const Node* node : std::views::reverse(between)) {
    // What a global pool reads is the last image, and too small to be worth rounding for the pool's sake.
    if (!wanted.contains(&ResultAfterClamp(*node, kept)) || node->Is("GlobalAveragePool")) continue;
    for (const Value* operand : ByteOperands(*node)) wanted.insert(operand);
  }
  for (const Node* node : between) {
    const Value& result = ResultAfterClamp(*node, kept);
    const auto is_rounded = [&](const Value* value) { return rounded.contains(value->id); };
    if (!wanted.contains(&result) || !std::ranges::all_of(ByteOperands(*node), is_rounded)) continue;
    rounded[result.id] = OnlyMoves(*node) ? rounded.at(node->input(0)->id) : &result;
  }
  return rounded;
}

}  // namespace graphweld::precision
