#include "executor/nested/nested_kernels.h"

#include <algorithm>
#include <utility>

#include "executor/nested/nested_session.h"
#include "executor/prepare/extraction.h"
#include "executor/prepare/open_length.h"
#include "graph/traversal.h"
#include "ops/schema/definition.h"
#include "support/error.h"

namespace graphweld {
namespace {

// The inputs of a body that come before its states: the trip and the condition. Only the second is an output
// too.
int CountersOf(const Node& node) { return node.Is("Loop") ? 2 : 0; }

// The states to which each trip appends. They grow in place, as a decoder's caches do. A Scan of opset 8 runs
// each item of a batch apart, and reads its states in between.
std::vector<CacheLink> GrowingStates(const Node& node, const Model& body) {
  const bool is_loop = node.Is("Loop");
  if (!is_loop && !(node.Is("Scan") && node.opset > 8)) return {};
  const int64_t end = std::ssize(node.inputs) - (is_loop ? 0 : Op(node).Int("num_scan_inputs"));
  std::vector<CacheLink> links =
      CachesOfOpenLength(body).empty() ? std::vector<CacheLink>() : FindCacheLinks(body);
  std::erase_if(links, [&](const CacheLink& link) {
    return link.input < CountersOf(node) || link.input >= end || link.output != link.input - is_loop;
  });
  return links;
}

// The inputs of each subgraph's model are its own, and then the captured values that are not constant.
struct PlannedSubgraphs {
  std::vector<Datum> operator()(std::span<const Datum> operands, ThreadPool&) const {
    std::vector<Datum> arguments;
    const SubgraphRunner run = [&](const Graph& graph, std::span<const Datum> given) {
      Require(given.size() == graph.inputs.size(), "the graph '", graph.name, "' takes ", graph.inputs.size(),
              " inputs, not ", given.size());
      arguments.assign(given.begin(), given.end());
      for (const size_t operand : captured) arguments.push_back(operands[operand]);
      return sessions[std::ranges::find(graphs, &graph) - graphs.begin()]->Run(arguments, *inner);
    };
    const std::vector<Datum> inputs = InputsAmong(*node, operands);
    Evaluation evaluation(*node, inputs, run);
    FindOperator(*node)->evaluate(evaluation);
    std::vector<Datum>& outputs = evaluation.outputs();
    // A state that grows in its cache is handed from trip to trip as nothing.
    for (const CacheLink& link : sessions.front()->links()) {
      const size_t state = link.input - CountersOf(*node);
      if (state < outputs.size() && !outputs[state])
        outputs[state] = sessions.front()->CacheContents(link.input);
    }
    return std::move(outputs);
  }

  const Node* node = nullptr;
  std::vector<Graph*> graphs;
  std::shared_ptr<InnerSteps> inner;
  std::vector<NestedSession*> sessions;  // For each graph.
  std::vector<size_t> captured;          // Positions among the operands.
};

struct PlannedRegion {
  std::vector<Datum> operator()(std::span<const Datum> operands, ThreadPool&) const {
    if (lent.empty() && copied.empty()) return session->Run(operands, *inner);
    std::vector<Datum> arguments(operands.begin(), operands.end());
    for (const CacheLink& link : session->links()) arguments[link.input] = {};
    for (const auto& [operand, cache] : copied) arguments[operand] = cache->Contents();
    return session->Run(arguments, *inner, lent);
  }

  std::shared_ptr<InnerSteps> inner;
  NestedSession* session = nullptr;
  std::vector<GrowingCache*> lent;                       // For each of the session's links.
  std::vector<std::pair<size_t, GrowingCache*>> copied;  // Those that other steps read too, by operand.
};

// The nodes that read the value's elements, and not just its shape, in the region or outside it.
int64_t CountReaders(const Value& value, const OpenRegion& region, bool inside) {
  return std::ranges::count_if(value.uses, [&](const Use& use) {
    return !use.node->Is("Shape") && !use.node->Is("Size") &&
           (std::ranges::count(region.nodes, use.node) > 0) == inside;
  });
}

// Whether the region alone reads the cache, and gives the output that it grows into to the caller alone.
bool MayGrowWithin(const OpenRegion& region, const Value& past, const Value& present) {
  return CountReaders(past, region, /*inside=*/false) == 0 &&
         std::ranges::count(region.results, &present) > 0 && present.output_uses == 1 &&
         !std::ranges::count(region.read_later, &present);
}

template <typename Values>
int PositionIn(const Values& values, const Value* value) {
  return static_cast<int>(std::ranges::find(values, value) - values.begin());
}

}  // namespace

NestedSession* NestedKernels::Add(Model model, SessionRole role, std::vector<CacheLink> links) {
  sessions_.push_back(
      std::make_shared<NestedSession>(std::move(model), role, runtime_, weights_, std::move(links)));
  return sessions_.back().get();
}

DatumKernel NestedKernels::ForSubgraphs(const Node& node) {
  const char* name = node.Is("Loop") ? "loop" : node.Is("Scan") ? "scan" : node.Is("If") ? "if" : nullptr;
  if (!name) return {};
  PlannedSubgraphs planned{&node, node.Subgraphs(), std::make_shared<InnerSteps>()};
  const std::vector<const Value*> operands = OperandsOf(node);
  std::vector<const Value*> captures;
  for (size_t i = node.inputs.size() - std::ranges::count(node.inputs, nullptr); i < operands.size(); ++i) {
    if (operands[i]->is_constant()) continue;
    planned.captured.push_back(i);
    captures.push_back(operands[i]);
  }
  for (const Graph* graph : planned.graphs) {
    if (!graph->opaque_values.empty()) return {};
    std::vector<const Value*> inputs(graph->inputs.begin(), graph->inputs.end());
    inputs.insert(inputs.end(), captures.begin(), captures.end());
    Model body = ExtractModel(model_, inputs, SortedNodes(*graph), graph->outputs()).model;
    std::vector<CacheLink> links = GrowingStates(node, body);
    planned.sessions.push_back(Add(std::move(body), SessionRole::kSubgraph, std::move(links)));
  }
  return {.name = name, .evaluate = planned, .inner = planned.inner};
}

DatumKernel NestedKernels::ForRegion(const OpenRegion& region, std::deque<GrowingCache>* caches) {
  PlannedRegion planned{std::make_shared<InnerSteps>(/*shares_plans=*/true)};
  std::vector<CacheLink> links;
  for (size_t i = 0; caches && i < caches->size(); ++i) {
    GrowingCache& cache = (*caches)[i];
    const Value* past = model_.graph().inputs[cache.link().input];
    const Value* present = model_.graph().outputs()[cache.link().output];
    const int operand = PositionIn(region.inputs, past);
    if (operand == std::ssize(region.inputs) || IsPlannable(*past) ||
        CountReaders(*past, region, /*inside=*/true) == 0)
      continue;
    if (MayGrowWithin(region, *past, *present)) {
      links.push_back({operand, PositionIn(region.results, present), cache.link().axis});
      planned.lent.push_back(&cache);
    } else {
      planned.copied.emplace_back(operand, &cache);
    }
  }
  Model model = ExtractModel(model_, region.inputs, region.nodes, region.results).model;
  const auto same = std::ranges::find_if(sessions_, [&](const std::shared_ptr<NestedSession>& session) {
    return session->links() == links && ComputeTheSame(session->model(), model);
  });
  planned.session =
      same != sessions_.end() ? same->get() : Add(std::move(model), SessionRole::kRegion, std::move(links));
  return {.name = "region", .evaluate = planned, .makes_copies = true, .inner = planned.inner};
}

}  // namespace graphweld
