#include "report/figures.h"

#include <algorithm>
#include <vector>

#include "graph/saved_types.h"
#include "graph/traversal.h"
#include "ops/infer/inference.h"
#include "ops/reference/folding.h"
#include "ops/schema/definition.h"
#include "passes/pipeline/pipeline.h"
#include "report/work.h"
#include "support/integers.h"

namespace graphweld {
namespace {

using Histogram = std::map<std::string, int64_t>;

constexpr int64_t kMaxInlinedForCosts = 1'000'000;

// Each function's body is counted once, however often it is called.
void CountOperators(const Model& model, const Graph& graph, std::map<int, Histogram>& bodies,
                    Histogram& counts) {
  for (const Node* node : graph.node_pool) {
    if (!node->alive) continue;
    if (const Function* function = model.FindFunction(*node)) {
      const auto [body, is_new] = bodies.try_emplace(function->body->id);
      if (is_new) CountOperators(model, *function->body, bodies, body->second);
      for (const auto& [op, count] : body->second) counts[op] = CheckedAdd(counts[op], count);
    } else if (node->op != "Constant") {
      ++counts[node->domain.empty() ? node->op : StrCat(node->domain, ".", node->op)];
    }
    for (const Graph* body : node->Subgraphs()) CountOperators(model, *body, bodies, counts);
  }
}

// Inference follows sizes through integers only, but exporters compute some, such as "same" padding, in
// floats.
void EvaluateSizes(const Model& model) {
  const auto is_small = [](const Value* value) {
    return !value || value->type.StaticSize().value_or(INT64_MAX) <= kMaxTrackedElements;
  };
  bool learned = false;
  for (Node* node : SortedNodes(model.graph())) {
    if (learned) TryInferNode(*node);
    Value* result = node->output();
    if (node->outputs.size() != 1 || !result || !is_small(result) ||
        !std::ranges::all_of(node->inputs, is_small) || ValueFromType(result->type)) {
      continue;
    }
    try {
      const std::optional<std::vector<Datum>> results = EvaluateIfKnown(model, *node);
      if (!results) continue;
      result->constant = results->front().tensor;
    } catch (const Error&) {
      continue;
    }
    result->type = Type::Of(result->constant);
    learned = true;
  }
}

// Gives the model's values the types that they have at these input shapes.
void InferAt(const Model& model, const NamedShapes& shapes) {
  for (Value* input : model.graph().inputs) {
    input->type = input->declared;
    if (const auto shape = shapes.find(input->name); shape != shapes.end()) {
      input->type.shape = ToShape(shape->second);
    } else if (input->default_value) {
      input->type.shape = ToShape(input->default_value.dims());
    }
  }
  InferGraph(model.graph());
  EvaluateSizes(model);
}

std::optional<double> Total(const Graph& graph, std::optional<double> (*cost_of)(const Node&)) {
  const GraphCost of_body = [cost_of](const Graph& body) { return Total(body, cost_of); };
  double total = 0;
  for (const Node* node : graph.node_pool) {
    if (!node->alive) continue;
    const std::optional<double> cost =
        node->Subgraphs().empty() ? cost_of(*node) : ControlFlowCost(*node, of_body);
    if (!cost) return {};
    total += *cost;
  }
  return total;
}

// `buffer_of` has an entry for each value of the model: the index of its buffer in its own graph, or -1.
std::optional<double> PeakBytes(const Graph& graph, std::vector<int>& buffer_of) {
  struct Buffer {
    std::optional<double> bytes;
    size_t first, last;
  };
  const std::vector<Node*> nodes = SortedNodes(graph);
  std::vector<Buffer> buffers;
  buffers.reserve(graph.inputs.size() + nodes.size());
  const auto find = [&](const Value* value) {
    return value && value->graph == &graph ? buffer_of[value->id] : -1;
  };
  const GraphCost of_body = [&](const Graph& body) { return PeakBytes(body, buffer_of); };
  const auto allocate = [&](const Value* value, size_t step) {
    buffer_of[value->id] = static_cast<int>(buffers.size());
    buffers.push_back({value->uses.empty() ? 0 : BytesOf(*value), step, step});
  };
  const auto read = [&](const std::vector<Value*>& values, size_t step) {
    for (const Value* value : values) {
      if (const int buffer = find(value); buffer >= 0) buffers[buffer].last = step;
    }
  };
  for (const Value* input : graph.inputs) {
    if (!input->default_value) allocate(input, 0);
  }
  for (size_t step = 0; step < nodes.size(); ++step) {
    const Node& node = *nodes[step];
    if (!node.Is("Shape") && !node.Is("Size")) read(node.inputs, step);
    if (!node.Subgraphs().empty()) {
      read(Captures(node), step);
      buffers.push_back(
          {node.Is("If") ? ControlFlowCost(node, of_body) : of_body(*node.Subgraphs()[0]), step, step});
    }
    for (const Value* output : node.outputs) {
      if (!output) continue;
      if (output->output_index > 0 || !HasTrait(node, kView)) {
        allocate(output, step);
      } else {
        buffer_of[output->id] = find(node.input(0));
      }
    }
  }
  read(graph.outputs(), nodes.size());
  std::vector<double> change(nodes.size() + 2);
  for (const Buffer& buffer : buffers) {
    if (!buffer.bytes) return {};
    change[buffer.first] += *buffer.bytes;
    change[buffer.last + 1] -= *buffer.bytes;
  }
  double live = 0, peak = 0;
  for (double bytes : change) peak = std::max(peak, live += bytes);
  return peak;
}

}  // namespace

GraphFigures CountFigures(const Model& model) {
  GraphFigures figures{.operations = CountOperations(model), .opset = model.OpsetOf()};
  std::map<int, Histogram> bodies;
  CountOperators(model, model.graph(), bodies, figures.operators);
  const auto add = [&figures](const Tensor& tensor) {
    figures.weights += tensor.size();
    figures.weight_bytes += tensor.byte_size();
  };
  for (const Value* constant : model.Constants()) add(constant->constant);
  for (const Value* input : model.graph().inputs) {
    if (input->default_value) add(input->default_value);
  }
  return figures;
}

std::map<std::string, std::pair<int64_t, int64_t>> OperatorCounts(const GraphFigures& before,
                                                                  const GraphFigures& after) {
  std::map<std::string, std::pair<int64_t, int64_t>> counts;
  for (const auto& [op, count] : before.operators) counts[op].first = count;
  for (const auto& [op, count] : after.operators) counts[op].second = count;
  return counts;
}

void AtShapes(const Model& model, const NamedShapes& shapes, const std::function<void(const Model&)>& count) {
  std::optional<Model> inlined;
  if (!model.functions.empty() && CountOperations(model) <= kMaxInlinedForCosts) {
    inlined = model.Clone();
    inlined->portable = false;
    RunPipeline(*inlined, {.steps = {{"inline_functions"}}});
  }
  const Model& shaped = inlined ? *inlined : model;
  const SavedTypes saved(shaped);
  InferAt(shaped, shapes);
  count(shaped);
}

void AddCosts(const Model& shaped, GraphFigures& figures) {
  figures.flops = Total(shaped.graph(), CountFlops);
  figures.bytes_moved = Total(shaped.graph(), BytesMoved);
  std::vector<int> buffer_of(shaped.value_count(), -1);
  figures.peak_activation_bytes = PeakBytes(shaped.graph(), buffer_of);
}

std::optional<double> ShareSaved(std::optional<double> before, std::optional<double> after) {
  if (!before || !after) return std::nullopt;
  return *after < *before ? 1 - *after / *before : 0;
}

}  // namespace graphweld
