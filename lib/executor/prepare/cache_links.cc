#include "executor/prepare/cache_links.h"

#include <algorithm>
#include <optional>

#include "ops/schema/op.h"

namespace graphweld {
namespace {

const Value* BeforeIdentities(const Value* value) {
  while (const Node* identity = value ? value->ProducedBy("Identity") : nullptr) value = identity->input(0);
  return value;
}

std::optional<CacheLink> LinkTo(const Graph& graph, int output) {
  const Value* present = BeforeIdentities(graph.outputs()[output]);
  const Value* past = nullptr;
  int64_t axis = 2;
  if (const Node* concat = present->ProducedBy("Concat")) {
    past = concat->input(0);
    axis = Op(*concat).Int("axis");
  } else if (const Node* attention = present->ProducedBy("Attention");
             attention && present->output_index % 3 != 0) {
    past =
        attention->input(Op(*attention).InputIndex(present->output_index == 1 ? "past_key" : "past_value"));
  }
  const auto input = std::ranges::find(graph.inputs, BeforeIdentities(past));
  if (input == graph.inputs.end()) return std::nullopt;
  const Type& type = (*input)->type;
  if (!type.is_tensor() || !IsPlain(type.element) || axis < -type.rank() || axis >= type.rank())
    return std::nullopt;
  return CacheLink{static_cast<int>(input - graph.inputs.begin()), output, NormalizeAxis(axis, type.rank())};
}

}  // namespace

std::vector<CacheLink> FindCacheLinks(const Model& model) {
  std::vector<CacheLink> links;
  std::vector<int> counts(model.graph().inputs.size());
  for (int output = 0; output < std::ssize(model.graph().outputs()); ++output) {
    if (const std::optional<CacheLink> link = LinkTo(model.graph(), output)) {
      links.push_back(*link);
      ++counts[link->input];
    }
  }
  std::erase_if(links, [&](const CacheLink& link) { return counts[link.input] > 1; });
  return links;
}

}  // namespace graphweld
