#include "executor/prepare/cache_links.h"

#include <algorithm>
#include <optional>

#include "ops/schema/definition.h"

namespace graphweld {
namespace {

const Value* SourceOfCopy(const Value* value, bool through_casts) {
  while (value && (value->ProducedBy("Identity") || (through_casts && value->ProducedBy("Cast"))))
    value = value->producer->input(0);
  return value;
}

// GroupQueryAttention may write over the end of its past, so like a Cast it has to copy it.
bool HasPresent(const Node& node, bool may_copy) {
  if (!IsUnderstood(node)) return false;
  return node.Is("Attention") || node.op == "MultiHeadAttention" ||
         (may_copy && node.op == "GroupQueryAttention");
}

std::optional<CacheLink> LinkTo(const Graph& graph, int output, bool through_casts) {
  const Value* present = SourceOfCopy(graph.outputs()[output], through_casts);
  const Value* past = nullptr;
  int64_t axis = 2;
  if (const Node* concat = present->ProducedBy("Concat")) {
    past = concat->input(0);
    axis = Op(*concat).Int("axis");
  } else if (const Node* attention = present->producer;
             attention && HasPresent(*attention, through_casts) && present->output_index % 3 != 0) {
    past =
        attention->input(Op(*attention).InputIndex(present->output_index == 1 ? "past_key" : "past_value"));
  }
  const auto input = std::ranges::find(graph.inputs, SourceOfCopy(past, through_casts));
  if (input == graph.inputs.end()) return std::nullopt;
  const Type& type = (*input)->type;
  if (!type.is_tensor() || !IsPlain(type.element) || axis < -type.rank() || axis >= type.rank())
    return std::nullopt;
  return CacheLink{static_cast<int>(input - graph.inputs.begin()), output, NormalizeAxis(axis, type.rank())};
}

}  // namespace

std::vector<CacheLink> FindCacheLinks(const Model& model, bool through_casts) {
  std::vector<CacheLink> links;
  std::vector<int> counts(model.graph().inputs.size());
  for (int output = 0; output < std::ssize(model.graph().outputs()); ++output) {
    if (const std::optional<CacheLink> link = LinkTo(model.graph(), output, through_casts)) {
      links.push_back(*link);
      ++counts[link->input];
    }
  }
  std::erase_if(links, [&](const CacheLink& link) { return counts[link.input] > 1; });
  return links;
}

}  // namespace graphweld
