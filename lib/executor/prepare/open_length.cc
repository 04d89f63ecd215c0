#include "executor/prepare/open_length.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "executor/prepare/quantization/quantizers.h"
#include "executor/prepare/stored_weights.h"
#include "graph/traversal.h"

namespace graphweld {
namespace {

// A shape, or arithmetic on one, that is known only in terms of the length.
bool HasOpenElements(const Value& value) {
  return value.type.elements && !std::ranges::all_of(*value.type.elements, &Expr::is_constant);
}

bool SeesLength(const Node& node) {
  const auto is_open = [](const Value* value) {
    return value && !value->is_constant() && (!IsPlannable(*value) || HasOpenElements(*value));
  };
  return std::ranges::any_of(node.inputs, is_open) || std::ranges::any_of(node.outputs, is_open);
}

bool IsRegion(int phase) { return phase % 2 == 1; }

// By node id. Phases alternate: the even ones hold the nodes that are lowered once, the odd ones a region.
std::vector<int> PhasesOf(const Model& model, const std::vector<Node*>& nodes) {
  std::vector<int> phases(model.node_count());
  for (const Node* node : nodes) {
    int phase = 0;
    for (const Value* input : node->inputs) {
      if (input && input->producer) phase = std::max(phase, phases[input->producer->id]);
    }
    phases[node->id] = phase + (IsRegion(phase) != SeesLength(*node));
  }
  // What is done to a past before its layer reads it moves into that layer's region.
  constexpr int kNoReader = std::numeric_limits<int>::max();
  for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
    int first_reader = kNoReader;
    for (const Value* output : (*next)->outputs) {
      if (!output) continue;
      for (const Use& use : output->uses) {
        if (!use.node->is_sink()) first_reader = std::min(first_reader, phases[use.node->id]);
      }
    }
    int& phase = phases[(*next)->id];
    if (IsRegion(phase) && first_reader != kNoReader) phase = first_reader - !IsRegion(first_reader);
  }
  return phases;
}

// Adds what the region computes for itself though others do too, and lists the rest as its inputs. Its plan
// needs shape arithmetic in order to fold it, and stored weights in order to pack them as they are.
void CloseRegion(OpenRegion& region, const std::vector<int>& positions) {
  std::set<const Node*> members(region.nodes.begin(), region.nodes.end()), of_weights;
  for (size_t i = 0; i < region.nodes.size(); ++i) {
    const Node* node = region.nodes[i];
    for (const Value* input : node->inputs) {
      if (!input || !input->producer) continue;
      const bool is_weight = of_weights.contains(node) || StoredFormOf(*input);
      if (is_weight) of_weights.insert(input->producer);
      if ((is_weight || HasOpenElements(*input)) && members.insert(input->producer).second)
        region.nodes.push_back(input->producer);
    }
  }
  std::ranges::sort(region.nodes, {}, [&](const Node* node) { return positions[node->id]; });
  std::set<const Value*> listed;
  for (const Node* node : region.nodes) {
    for (const Value* input : node->inputs) {
      if (input && !input->is_constant() && !members.contains(input->producer) && listed.insert(input).second)
        region.inputs.push_back(input);
    }
  }
}

}  // namespace

std::vector<CacheLink> CachesOfOpenLength(const Model& model) {
  const auto is_tensor = [](const Value* value) { return !value || value->type.is_tensor(); };
  const auto is_flat = [&](const Node* node) {
    return node->Subgraphs().empty() && std::ranges::all_of(node->outputs, is_tensor);
  };
  const Graph& graph = model.graph();
  if (!model.functions.empty() || !std::ranges::all_of(graph.inputs, is_tensor) ||
      !std::ranges::all_of(SortedNodes(graph), is_flat))
    return {};
  std::vector<CacheLink> caches = FindCacheLinks(model, /*through_casts=*/true);
  // No step would copy such a past out of its cache.
  if (std::ranges::any_of(caches,
                          [&](const CacheLink& link) { return graph.inputs[link.input]->IsGraphOutput(); }))
    return {};
  std::erase_if(caches, [&](const CacheLink& link) {
    return graph.inputs[link.input]->type.dim(link.axis).is_constant();
  });
  return caches;
}

std::vector<OpenAxis> FindOpenAxes(const Model& model, std::span<const CacheLink> caches,
                                   std::span<const Datum> inputs) {
  const auto length_of = [&](const CacheLink& link) {
    const Tensor& past = inputs[link.input].tensor;
    return link.axis < past.rank() ? past.dims()[link.axis] : 0;
  };
  int64_t length = 0;
  for (const CacheLink& link : caches) length = std::max(length, length_of(link));
  if (length == 0) return {};
  std::vector<OpenAxis> open, others;
  std::vector<bool> is_cache(inputs.size());
  for (const CacheLink& link : caches) {
    is_cache[link.input] = true;
    if (length_of(link) == length) open.push_back({link.input, link.axis});
  }
  std::set<int64_t> token_counts = {1};
  for (int input = 0; input < std::ssize(inputs); ++input) {
    const Type& type = model.graph().inputs[input]->type;
    const Dims& dims = inputs[input].tensor.dims();
    for (int axis = 0; !is_cache[input] && axis < std::min<int>(type.rank(), std::ssize(dims)); ++axis) {
      if (type.dim(axis).is_constant() || dims[axis] == 0) continue;
      token_counts.insert(dims[axis]);
      others.push_back({input, axis, dims[axis] - length});
    }
  }
  std::ranges::copy_if(others, std::back_inserter(open),
                       [&](const OpenAxis& other) { return token_counts.contains(other.excess); });
  return open;
}

void BindOpenLength(Model& model, std::span<const OpenAxis> axes) {
  if (axes.empty()) return;
  const Expr length = Expr::Symbol("cache_length");
  for (const OpenAxis& open : axes) {
    Value& input = *model.graph().inputs[open.input];
    (*input.type.shape)[open.axis] = length + open.excess;
    input.declared = input.type;
  }
}

Partition PartitionByLength(const Model& model) {
  const std::vector<Node*> nodes = SortedNodes(model.graph());
  const std::vector<int> phases = PhasesOf(model, nodes);
  std::vector<int> positions(model.node_count());
  std::map<int, std::vector<const Node*>> by_phase;
  for (int i = 0; i < std::ssize(nodes); ++i) {
    positions[nodes[i]->id] = i;
    by_phase[phases[nodes[i]->id]].push_back(nodes[i]);
  }

  for (auto& [phase, members] : by_phase) {
    if (!IsRegion(phase)) DeferDequantizers(members);
  }

  Partition partition;
  partition.results.assign(model.graph().outputs().begin(), model.graph().outputs().end());
  std::set<const Value*> handed_on;
  for (const auto& [phase, members] : by_phase) {
    if (IsRegion(phase)) {
      OpenRegion& region = partition.regions.emplace_back(OpenRegion{partition.now.size(), members});
      CloseRegion(region, positions);
      handed_on.insert(region.inputs.begin(), region.inputs.end());
    } else {
      partition.now.insert(partition.now.end(), members.begin(), members.end());
      for (const Node* node : members) handed_on.insert(node->inputs.begin(), node->inputs.end());
    }
  }
  auto region = partition.regions.begin();
  for (const auto& [phase, members] : by_phase) {
    if (!IsRegion(phase)) continue;
    for (const Node* node : members) {
      for (const Value* output : node->outputs) {
        if (!output) continue;
        if (handed_on.contains(output)) region->read_later.push_back(output);
        if (handed_on.contains(output) || output->IsGraphOutput()) region->results.push_back(output);
      }
    }
    ++region;
  }
  std::erase_if(partition.regions, [](const OpenRegion& each) { return each.results.empty(); });
  return partition;
}

}  // namespace graphweld
