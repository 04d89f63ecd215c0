#include "report/roofline.h"

#include <algorithm>
#include <array>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/traversal.h"
#include "ops/schema/definition.h"
#include "report/work.h"

namespace graphweld {
namespace {

// One AVX2 core: its GEMM, and activations that mostly come from the outer caches.
constexpr double kFlopsPerSecond = 85e9;
constexpr double kBytesPerSecond = 30e9;
constexpr double kSecondsPerStep = 0.2e-6;

using Values = std::unordered_set<const Value*>;

double StepSeconds(double flops, double bytes) {
  return kSecondsPerStep + std::max(flops / kFlopsPerSecond, bytes / kBytesPerSecond);
}

// Known once the shapes are: a plan computes it ahead.
bool IsKnownAhead(const Node& node, const Values& known) {
  const auto is_known = [&known](const Value* value) {
    return !value || value->is_constant() || known.contains(value) ||
           (value->type.elements && ToConstants(*value->type.elements));
  };
  if (std::ranges::all_of(node.outputs, is_known)) return true;
  return std::ranges::all_of(node.inputs, is_known) && node.Subgraphs().empty() && !HasTrait(node, kRandom);
}

// The executor reads these through strides.
bool IsFreeView(const Node& node) {
  return HasTrait(node, kView) || node.Is("Transpose") || node.Is("Slice") || node.Is("Split") ||
         node.Is("Expand");
}

bool JoinsProducer(const Node& node) {
  return HasTrait(node, kElementwise) || node.Is("BatchNormalization") || node.Is("Softmax") ||
         node.Is("ReduceMean") || node.Is("LayerNormalization") || node.Is("RMSNormalization");
}

std::optional<double> GraphSeconds(const Graph& graph, Values& known, bool fuse) {
  const std::vector<Node*> nodes = SortedNodes(graph);
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_map<const Node*, size_t> step_of(fuse ? nodes.size() : 0, &memory);
  std::vector<std::pair<size_t, const Node*>> members;  // Each with its step.
  size_t step_count = 0;
  double total = 0;
  for (const Node* node : nodes) {
    if (IsKnownAhead(*node, known)) {
      known.insert(node->outputs.begin(), node->outputs.end());
    } else if (!node->Subgraphs().empty()) {
      const auto seconds =
          ControlFlowCost(*node, [&](const Graph& body) { return GraphSeconds(body, known, fuse); });
      if (!seconds) return {};
      total += *seconds;
    } else if (!IsFreeView(*node)) {
      std::optional<size_t> latest;
      for (const Value* input : node->inputs) {
        const auto found = input ? step_of.find(input->producer) : step_of.end();
        if (found != step_of.end()) latest = std::max(latest.value_or(0), found->second);
      }
      members.emplace_back(latest && JoinsProducer(*node) ? *latest : step_count++, node);
      if (fuse) step_of[node] = members.back().first;
    }
  }
  if (fuse) std::ranges::stable_sort(members, {}, &decltype(members)::value_type::first);
  std::vector<const Node*> step;
  for (size_t i = 0; i < members.size(); ++i) {
    step.push_back(members[i].second);
    if (i + 1 < members.size() && members[i + 1].first == members[i].first) continue;
    const std::optional<double> seconds = EstimateFusedSeconds(step);
    if (!seconds) return {};
    total += *seconds;
    step.clear();
  }
  return total;
}

}  // namespace

std::optional<double> EstimateSeconds(const Node& node) {
  if (IsFreeView(node) || IsKnownAhead(node, {})) return 0;
  if (!node.Subgraphs().empty()) {
    Values known;
    return ControlFlowCost(node, [&known](const Graph& body) { return GraphSeconds(body, known, false); });
  }
  const Node* alone[] = {&node};
  return EstimateFusedSeconds(alone);
}

std::optional<double> EstimateFusedSeconds(std::span<const Node* const> nodes) {
  std::array<std::byte, 1024> room;  // Enough for most steps, of which a graph may have a million.
  std::pmr::monotonic_buffer_resource memory(room.data(), room.size());
  std::pmr::vector<const Node*> inside(nodes.begin(), nodes.end(), &memory);
  std::ranges::sort(inside);
  const auto is_inside = [&inside](const Node* node) { return std::ranges::binary_search(inside, node); };
  const auto outside = [&](const Use& use) { return !is_inside(use.node); };
  std::pmr::unordered_set<const Value*> read(&memory);
  double flops = 0, bytes = 0;
  bool complete = true;
  const auto add = [&complete](double& total, std::optional<double> amount) {
    complete &= amount.has_value();
    total += amount.value_or(0);
  };
  for (const Node* node : nodes) {
    add(flops, CountFlops(*node));
    for (const Value* input : node->inputs) {
      if (input && !is_inside(input->producer) && read.insert(input).second)
        add(bytes, BytesRead(*node, *input));
    }
    for (const Value* output : node->outputs) {
      if (output && std::ranges::any_of(output->uses, outside)) add(bytes, BytesOf(*output));
    }
  }
  return complete ? std::optional(StepSeconds(flops, bytes)) : std::nullopt;
}

std::optional<double> EstimateSeconds(const Model& model) {
  Values known;
  return GraphSeconds(model.graph(), known, /*fuse=*/false);
}

std::optional<double> EstimateFusedSeconds(const Model& model) {
  Values known;
  return GraphSeconds(model.graph(), known, /*fuse=*/true);
}

}  // namespace graphweld
