#include "executor/prepare/partition.h"

#include <algorithm>
#include <string_view>

#include "executor/prepare/quantization/quantizers.h"
#include "executor/prepare/stored_weights.h"
#include "graph/traversal.h"

namespace graphweld {
namespace {

// The inputs whose elements decide the node's shapes, or which branch it takes.
std::vector<const Value*> ParametersOf(const Node& node, bool in_body) {
  if (in_body && node.Is("Slice")) return {};
  constexpr std::string_view kAllInputs[] = {"ConstantOfShape", "If", "Range"};
  constexpr std::string_view kAfterFirstInput[] = {"Expand", "Pad",       "Reshape", "Resize",
                                                   "Slice",  "Split",     "Squeeze", "Tile",
                                                   "TopK",   "Unsqueeze", "Upsample"};
  const auto among = [&](const auto& names) { return std::ranges::find(names, node.op) != std::end(names); };
  const bool all = among(kAllInputs);
  if (!node.is_standard() || !(all || among(kAfterFirstInput) || node.op.starts_with("Reduce"))) return {};
  std::vector<const Value*> parameters;
  for (size_t i = all ? 0 : 1; i < node.inputs.size(); ++i) {
    if (node.inputs[i] && !node.inputs[i]->is_constant()) parameters.push_back(node.inputs[i]);
  }
  return parameters;
}

// Unlike Type::StaticDims this allocates nothing, and it is asked several times about each value of each
// plan.
bool HasStaticDims(const Type& type) {
  return type.shape && std::ranges::all_of(*type.shape, &Expr::is_constant);
}

bool IsUnsized(const Value* value) {
  if (!value) return false;
  const Type& type = value->type;
  if (type.kind == TypeKind::kUnknown) return true;
  return type.is_tensor() && (!HasStaticDims(type) || type.element == ElementType::kUnknown);
}

bool CanPin(const Value* value) {
  return IsPlannable(*value) && value->type.StaticSize().value() <= kMaxTrackedElements;
}

bool HasOpenShapes(const Node& node) { return node.Is("If") || std::ranges::any_of(node.outputs, IsUnsized); }

// Whether a later stage would know more about a node whose operands are all computed in this one.
bool GainsByWaiting(const Node& node, const std::vector<const Value*>& operands, bool in_body) {
  const auto is_container = [](const Value* value) { return !value->type.is_tensor() && !IsUnsized(value); };
  if (std::ranges::any_of(operands, is_container)) return false;
  if (std::ranges::any_of(operands, IsUnsized)) return true;
  if (!HasOpenShapes(node)) return false;
  const std::vector<const Value*> parameters = ParametersOf(node, in_body);
  return !parameters.empty() && std::ranges::all_of(parameters, CanPin);
}

// By value id: whether the shapes of the later nodes follow from the value's elements. Floats count only as
// parameters themselves: those further back change far more often than the shapes, and each change costs a
// stage.
std::vector<bool> FindDecidingValues(const Model& model, const std::vector<const Node*>& later,
                                     bool in_body) {
  std::vector<bool> deciding(model.value_count()), parameter(model.value_count());
  for (auto next = later.rbegin(); next != later.rend(); ++next) {
    const Node& node = **next;
    const bool feeds_parameter =
        !node.Is("Shape") && !node.Is("Size") && std::ranges::any_of(node.outputs, [&](const Value* output) {
          return output && deciding[output->id];
        });
    if (!feeds_parameter && !HasOpenShapes(node)) continue;
    for (const Value* value : feeds_parameter ? OperandsOf(node) : ParametersOf(node, in_body))
      deciding[value->id] = true;
    for (const Value* value : ParametersOf(node, in_body)) parameter[value->id] = true;
  }
  for (const Node* node : later) {
    for (const Value* value : OperandsOf(*node)) {
      if (IsFloat(value->type.element) && !parameter[value->id]) deciding[value->id] = false;
    }
  }
  return deciding;
}

}  // namespace

bool IsPlannable(const Value& value) {
  return value.type.is_tensor() && IsPlain(value.type.element) && HasStaticDims(value.type);
}

std::vector<const Value*> OperandsOf(const Node& node) {
  std::vector<const Value*> operands(node.inputs.begin(), node.inputs.end());
  std::erase(operands, nullptr);
  std::ranges::copy(Captures(node), std::back_inserter(operands));
  return operands;
}

Partition PartitionGraph(const Model& model, bool may_wait, bool in_body) {
  const Graph& graph = model.graph();
  Partition partition;
  std::vector<const Node*> later;
  std::vector<bool> waits(model.node_count());
  const auto comes_later = [&](const Value* value) { return value->producer && waits[value->producer->id]; };
  for (const Node* node : SortedNodes(graph)) {
    const std::vector<const Value*> operands = OperandsOf(*node);
    waits[node->id] =
        may_wait && (std::ranges::any_of(operands, comes_later) || GainsByWaiting(*node, operands, in_body));
    (waits[node->id] ? later : partition.now).push_back(node);
  }
  DeferDequantizers(partition.now);
  partition.has_later = !later.empty();
  if (later.empty()) {
    partition.results.assign(graph.outputs().begin(), graph.outputs().end());
    return partition;
  }
  const std::vector<bool> deciding = FindDecidingValues(model, later, in_body);
  std::vector<bool> listed(model.value_count());
  later.push_back(graph.sink);
  for (const Node* node : later) {
    for (const Value* value : OperandsOf(*node)) {
      if (value->is_constant() || StoredFormOf(*value) || comes_later(value) || listed[value->id]) continue;
      listed[value->id] = true;
      partition.results.push_back(value);
      partition.pinned.push_back(deciding[value->id] && CanPin(value));
    }
  }
  return partition;
}

}  // namespace graphweld
