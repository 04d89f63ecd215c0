#include "precision/measure/stepped_run.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "graph/traversal.h"
#include "ops/schema/definition.h"
#include "verify/excerpt.h"

namespace graphweld::precision {
namespace {

// Samples come in many lengths, and a piece is cheap to plan again.
constexpr SessionLimits kPieceLimits = {.plans = 2};

std::vector<Datum> ReadValues(std::span<const Value* const> values, const SteppedRun::State& state) {
  std::vector<Datum> data;
  for (const Value* value : values) {
    const auto found = state.values.find(value);
    data.push_back(found != state.values.end() ? found->second : value ? Datum(value->constant) : Datum());
  }
  return data;
}

// The node of `graph` that is `node` or has it in a subgraph.
const Node& OuterNode(const Node& node, const Graph& graph) {
  const Node* outer = &node;
  while (outer->graph != &graph) outer = outer->graph->owner;
  return *outer;
}

}  // namespace

Piece::Piece(const Model& model, std::span<const Value* const> outputs,
             const std::function<bool(const Value&)>& is_cut, const Session& host) {
  Model part;
  const GraphState unchanged;
  Excerpt excerpt(model, unchanged, part, is_cut);
  for (const Value* output : outputs) excerpt.AddOutput(*output);
  inputs_ = excerpt.cuts();
  // Two runs must differ by their rounding alone.
  for (Node* node : AllNodes(part.graph())) {
    if (HasTrait(*node, kRandom) && !node->Is("Dropout") && !node->FindAttribute("seed"))
      Model::AddAttribute(*node, {"seed", 1.0f});
  }
  session_.emplace(part, host, kPieceLimits);
}

SteppedRun::SteppedRun(const Model& model, const NodeIds& watched, PlanOptions options)
    : model_(model), host_(Model(), std::move(options)) {
  NodeIds holders;
  for (const Node* node : AllNodes(model.graph())) {
    if (watched.contains(node->id)) {
      for (const Node* owner = node->graph->owner; owner; owner = owner->graph->owner)
        holders.insert(owner->id);
    } else if (node->Subgraphs().empty() && IsDeterministic(*node) &&
               std::ranges::all_of(node->inputs,
                                   [&](const Value* input) { return !input || IsFixed(*input); })) {
      for (const Value* output : node->outputs) fixed_.insert(output ? output->id : -1);
    }
  }
  for (const Graph* graph : AllGraphs(model.graph())) {
    if (!graph->owner || holders.contains(graph->owner->id)) steps_[graph] = Divide(*graph, watched, holders);
  }
}

std::deque<SteppedRun::Step> SteppedRun::Divide(const Graph& graph, const NodeIds& watched,
                                                const NodeIds& holders) {
  // The first step computes the fixed values that no piece can: those of control flow and of the outputs.
  std::deque<Step> steps(1);
  const auto compute_first = [&](const std::vector<Value*>& values) {
    std::ranges::copy_if(values, std::back_inserter(steps.front().outputs),
                         [&](const Value* value) { return value && fixed_.contains(value->id); });
  };
  compute_first(graph.outputs());
  std::vector<Node*> nodes = SortedNodes(graph);
  std::erase_if(nodes, [&](const Node* node) { return node->output() && IsFixed(*node->output()); });
  for (const Node* node : nodes) {
    const bool stands_alone = watched.contains(node->id) || holders.contains(node->id);
    if (stands_alone || steps.back().node) steps.emplace_back().node = stands_alone ? node : nullptr;
    if (holders.contains(node->id)) compute_first(node->inputs);
    positions_[node] = steps.size() - 1;
  }
  for (const Node* node : nodes) {
    const size_t position = positions_[node];
    const auto is_elsewhere = [&](const Use& use) {
      const Node& reader = OuterNode(*use.node, graph);
      return reader.is_sink() || positions_.at(&reader) != position;
    };
    for (const Value* output : node->outputs) {
      if (output && (steps[position].node || std::ranges::any_of(output->uses, is_elsewhere)))
        steps[position].outputs.push_back(output);
    }
  }
  std::unordered_set<const Value*> needed(graph.outputs().begin(), graph.outputs().end());
  for (size_t position = steps.size(); position-- > 0;) {
    Step& step = steps[position];
    std::vector<const Value*> touched = step.outputs;
    if (step.node && holders.contains(step.node->id)) {
      std::ranges::copy(step.node->inputs, std::back_inserter(touched));
      std::ranges::copy(Captures(*step.node), std::back_inserter(touched));
    } else if (!step.outputs.empty()) {
      const auto is_cut = [&](const Value& value) {
        return !IsFixed(value) && (value.graph != &graph || positions_.at(value.producer) != position);
      };
      std::ranges::copy(step.piece.emplace(model_, step.outputs, is_cut, host_).inputs(),
                        std::back_inserter(touched));
    }
    std::ranges::copy_if(touched, std::back_inserter(step.last_reads), [&](const Value* value) {
      return value && value->graph == &graph && needed.insert(value).second;
    });
  }
  return steps;
}

SteppedRun::State SteppedRun::Start(const Inputs& inputs) const {
  State state;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value* input = model_.graph().inputs[i];
    state.values[input] = inputs[i] ? inputs[i] : Datum(input->default_value);
  }
  return state;
}

void SteppedRun::RunUpTo(std::span<Node* const> nodes, State& state) {
  std::deque<Step>& steps = steps_.at(&model_.graph());
  size_t end = steps.size();
  for (const Node* node : nodes) end = std::min(end, positions_.at(&OuterNode(*node, model_.graph())));
  for (; state.next < end; ++state.next) RunStep(steps[state.next], state, {});
}

std::vector<Datum> SteppedRun::Finish(State state, const Interceptor& intercept) {
  std::deque<Step>& steps = steps_.at(&model_.graph());
  for (; state.next < steps.size(); ++state.next) RunStep(steps[state.next], state, intercept);
  return ReadValues(model_.graph().outputs(), state);
}

void SteppedRun::RunStep(Step& step, State& state, const Interceptor& intercept) {
  const Node* node = step.node;
  std::vector<Datum> results;
  if (!step.piece) {
    if (node) results = RunControlFlow(*node, state, intercept);
  } else if (!node || !intercept) {
    results = step.piece->Run(ReadValues(step.piece->inputs(), state));
  } else {
    results = intercept(*node, ReadValues(node->inputs, state), [&](std::span<const Datum> operands) {
      std::vector<Datum> inputs;
      for (const Value* input : step.piece->inputs())
        inputs.push_back(operands[std::ranges::find(node->inputs, input) - node->inputs.begin()]);
      return step.piece->Run(inputs);
    });
  }
  for (size_t i = 0; i < step.outputs.size(); ++i) state.values[step.outputs[i]] = std::move(results.at(i));
  for (const Value* value : step.last_reads) state.values.erase(value);
}

std::vector<Datum> SteppedRun::RunControlFlow(const Node& node, State& state, const Interceptor& intercept) {
  const Operator* definition = FindOperator(node);
  if (!definition || !definition->evaluate) Fail(ErrorKind::kUnsupported, "there is no kernel for ", node.op);
  const SubgraphRunner run_body = [&](const Graph& body, std::span<const Datum> arguments) {
    Require(arguments.size() == body.inputs.size(), "the graph '", body.name, "' takes ", body.inputs.size(),
            " inputs, not ", arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) state.values[body.inputs[i]] = arguments[i];
    for (Step& step : steps_.at(&body)) RunStep(step, state, intercept);
    return ReadValues(body.outputs(), state);
  };
  const std::vector<Datum> operands = ReadValues(node.inputs, state);
  Evaluation evaluation(node, operands, run_body);
  definition->evaluate(evaluation);
  std::vector<Datum> results;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i]) results.push_back(std::move(evaluation.outputs()[i]));
  }
  return results;
}

}  // namespace graphweld::precision
