#include "executor/prepare/quantization/quantizers.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "ops/schema/definition.h"

namespace graphweld {
namespace {

bool ConvertsPlainly(const Node& node, const Value* reals, const Value* codes) {
  constexpr auto kFloat32 = ElementType::kFloat32;
  if (!reals || reals->type.element != kFloat32 || !IsByte(codes) ||
      node.input(1)->type.element != kFloat32 ||
      (node.input(2) && node.input(2)->type.element != codes->type.element)) {
    return false;
  }
  const Op op(node);
  const int64_t precision = op.FindInt("precision").value_or(0);
  return op.FindInt("block_size").value_or(0) == 0 &&
         (precision == 0 || precision == static_cast<int64_t>(kFloat32));
}

bool IsDeferrable(const Node& node) {
  const auto is_dynamic_scale = [](const Value* value) { return value->ProducedBy("DynamicQuantizeLinear"); };
  const bool is_wanted =
      node.Is("Mul") ? std::ranges::any_of(node.inputs, is_dynamic_scale) : DequantizesBytes(&node);
  return is_wanted && node.output() && std::ranges::all_of(node.output()->uses, [&](const Use& use) {
           return use.node->graph == node.graph;
         });
}

}  // namespace

bool QuantizesToBytes(const Node* node) {
  return node && node->Is("QuantizeLinear") && ConvertsPlainly(*node, node->input(0), node->output());
}

bool DequantizesBytes(const Node* node) {
  return node && node->Is("DequantizeLinear") && ConvertsPlainly(*node, node->output(), node->input(0));
}

std::optional<kernels::Quantization> QuantizationOf(const Node& node) {
  const bool quantizes = QuantizesToBytes(&node);
  if (!quantizes && !DequantizesBytes(&node)) return std::nullopt;
  const auto is_number = [](const Value* value) {
    return value->is_constant() && value->constant.size() == 1;
  };
  const Value *scale = node.input(1), *zero_point = node.input(2);
  if (!is_number(scale) || (zero_point && !is_number(zero_point))) return std::nullopt;
  const kernels::Quantization quantization = {
      .scale = static_cast<float>(scale->constant.DoubleAt(0)),
      .zero_point = zero_point ? static_cast<int32_t>(zero_point->constant.IntAt(0)) : 0,
      .is_signed = (quantizes ? node.output() : node.input(0))->type.element == ElementType::kInt8};
  return std::isnormal(quantization.scale) && quantization.scale > 0 ? std::optional(quantization)
                                                                     : std::nullopt;
}

bool ReadsCodes(const Node& reader) {
  return HasTrait(reader, kElementwise) || reader.Is("AveragePool") || reader.Is("GlobalAveragePool") ||
         reader.Is("ReduceMean");
}

std::optional<TableLookUp> TableLookUpFrom(const Node& cast) {
  if (!cast.Is("Cast") || !IsByte(cast.input(0)) || !cast.output()) return std::nullopt;
  const ElementType index_type = cast.output()->type.element;
  const Node* gather = cast.output()->SoleUser();
  if (!gather || !gather->Is("Gather") ||
      (index_type != ElementType::kInt32 && index_type != ElementType::kInt64))
    return std::nullopt;
  const Value& table = *gather->input(0);
  if (!IsByte(&table) || !table.is_constant() || table.constant.dims() != Dims{kTableSize})
    return std::nullopt;
  return TableLookUp{&cast, gather};
}

void DeferDequantizers(std::vector<const Node*>& sorted) {
  std::vector<const Node*> reordered;
  reordered.reserve(sorted.size());
  std::set<std::pair<int, const Node*>> deferred;  // By id, so that the order does not depend on addresses.
  for (const Node* node : sorted) {
    const int64_t first = std::ssize(reordered);
    for (const Value* input : node->inputs) {
      if (input && input->producer && deferred.erase({input->producer->id, input->producer}))
        reordered.push_back(input->producer);
    }
    // A broadcast operand cannot join its reader's step. It comes first, so that the full-sized one can.
    if (std::ssize(reordered) > first + 1) {
      std::ranges::stable_sort(reordered.begin() + first, reordered.end(), {},
                               [](const Node* each) { return each->output()->type.StaticSize(); });
    }
    if (IsDeferrable(*node)) {
      deferred.emplace(node->id, node);
    } else {
      reordered.push_back(node);
    }
  }
  for (const auto& [id, node] : deferred) reordered.push_back(node);
  sorted = std::move(reordered);
}

}  // namespace graphweld
