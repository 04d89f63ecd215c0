// If and Loop, where the symbolic values decide them.
#include <algorithm>
#include <unordered_map>

#include "graph/traversal.h"
#include "ops/infer/inference.h"
#include "ops/schema/definition.h"
#include "passes/cleanup/inline_functions.h"
#include "passes/pipeline/entry_points.h"
#include "support/error.h"

namespace graphweld {
namespace {

// Unrolling trades nodes for the loop's overhead, so a written graph takes only a few.
constexpr int64_t kMaxUnrolledNodes = 32, kMaxUnrolledNodesInExecutor = 2048;
// Each infers the rest of a graph, so their number is bounded to keep the pass linear.
constexpr int kMaxBranchSearches = 64;

std::optional<int64_t> KnownScalar(const Value* value) {
  if (!value || !value->type.elements || value->type.elements->size() != 1) return std::nullopt;
  return value->type.elements->front().constant();
}

Graph& Branch(const Node& node, bool taken) {
  return *Op(node).Subgraph(taken ? "then_branch" : "else_branch");
}

// The value from outside that a branch passes on as this output, if it does.
Value* PassedThrough(const Graph& branch, size_t index) {
  Value* value = branch.outputs()[index];
  while (value->graph == &branch && value->ProducedBy("Identity")) value = value->producer->input(0);
  return value->graph == &branch ? nullptr : value;
}

// A copy of an If with only the outputs that are read.
void DropUnreadOutputs(Builder& builder, Node& node) {
  Editor& editor = builder.editor();
  std::vector<int> kept;
  for (const Value* output : node.outputs) {
    if (output && !output->uses.empty()) kept.push_back(output->output_index);
  }
  NodeSpec spec{"If", node.inputs, {}, static_cast<int>(kept.size()), "", node.opset, node.name};
  Node& copy = *editor.AddNode(*node.graph, std::move(spec));
  for (const bool taken : {true, false}) {
    const Graph& branch = Branch(node, taken);
    Graph& body = builder.model().NewGraph();
    body.name = branch.name;
    body.extras = branch.extras;
    Model::AddAttribute(copy, {taken ? "then_branch" : "else_branch", &body});
    const std::vector<Value*> outputs = editor.Inline(branch, body, {});
    for (int i = 0; i < std::ssize(kept); ++i) {
      editor.SetInput(*body.sink, i, outputs[kept[i]]);
      body.output_declarations.push_back(branch.output_declarations[kept[i]]);
    }
  }
  InferNode(copy);
  for (size_t i = 0; i < kept.size(); ++i) builder.ReplaceEqual(*node.output(kept[i]), copy.output(i));
}

// Gives values other types, and puts the old ones back in the end.
class BranchAssumption {
 public:
  BranchAssumption() = default;
  BranchAssumption(const BranchAssumption&) = delete;
  ~BranchAssumption() {
    for (auto& [value, type] : saved_) value->type = std::move(type);
  }

  // Infers the rest of the graph as if the If took this branch. Returns false if a node cannot run.
  bool Holds(const Node& node, const Graph& branch) {
    for (Value* output : node.outputs) {
      Save(output);
      output->type = branch.outputs()[output->output_index]->type;
    }
    const std::vector<Node*> nodes = SortedNodes(*node.graph);
    return std::all_of(std::ranges::find(nodes, &node) + 1, nodes.end(),
                       [&](Node* next) { return Runs(*next); });
  }

 private:
  void Save(Value* value) {
    if (value) saved_.try_emplace(value, value->type);
  }

  bool Runs(Node& node) {
    const auto is_supposed = [&](Value* value) { return saved_.contains(value); };
    if (std::ranges::none_of(node.inputs, is_supposed) && std::ranges::none_of(Captures(node), is_supposed))
      return true;
    for (Value* output : node.outputs) Save(output);
    for (Graph* body : node.Subgraphs()) {
      for (const Graph* graph : AllGraphs(*body)) {
        for (Value* input : graph->inputs) Save(input);
      }
      for (const Node* inner : AllNodes(*body)) {
        for (Value* output : inner->outputs) Save(output);
      }
    }
    try {
      InferNode(node);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kInternal) throw;
      return error.kind() != ErrorKind::kInput || !node.Subgraphs().empty() || IsUnused(node);
    }
    return true;
  }

  std::unordered_map<Value*, Type> saved_;
};

// PyTorch writes squeeze(x, axis) on an open dimension as an If whose branches differ in rank. Where the
// nodes after it run with only one of the ranks, that branch is taken for every input that the model accepts.
std::optional<int64_t> OnlyViableBranch(const Node& node, int& searches_left) {
  const auto same_rank = [](const Value* a, const Value* b) {
    return !a->type.shape || !b->type.shape || a->type.rank() == b->type.rank();
  };
  if (std::ranges::equal(Branch(node, true).outputs(), Branch(node, false).outputs(), same_rank) ||
      std::ranges::count(node.outputs, nullptr) > 0 || --searches_left < 0)
    return std::nullopt;
  const bool then_runs = BranchAssumption().Holds(node, Branch(node, true));
  const bool else_runs = BranchAssumption().Holds(node, Branch(node, false));
  return then_runs != else_runs ? std::optional<int64_t>(then_runs) : std::nullopt;
}

void SimplifyIf(Builder& builder, Node& node, int& searches_left) {
  Graph &then_branch = Branch(node, true), &else_branch = Branch(node, false);
  if (then_branch.outputs().size() != node.outputs.size() ||
      else_branch.outputs().size() != node.outputs.size())
    return;
  std::optional<int64_t> condition = KnownScalar(node.input(0));
  if (!condition) condition = OnlyViableBranch(node, searches_left);
  if (condition) {
    return builder.ReplaceNode(node, InlineBody(builder, Branch(node, *condition != 0), node, {}));
  }
  if (const Node* negation = node.input(0)->ProducedBy("Not"); negation && node.input(0)->SoleUser()) {
    builder.editor().SetInput(node, 0, negation->input(0));
    builder.editor().SetAttribute(node, "then_branch", &else_branch);
    builder.editor().SetAttribute(node, "else_branch", &then_branch);
    return;
  }
  const auto is_unread = [](const Value* output) { return !output || output->uses.empty(); };
  if (std::ranges::any_of(node.outputs, is_unread) && !IsUnused(node))
    return DropUnreadOutputs(builder, node);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    Value* same = PassedThrough(then_branch, i);
    if (same && node.outputs[i] && same == PassedThrough(else_branch, i))
      builder.ReplaceEqual(*node.outputs[i], same);
  }
}

Value* Stack(Builder& builder, std::vector<Value*> pieces) {
  for (Value*& piece : pieces) piece = builder.Make("Unsqueeze", {piece}, {{"axes", IntList({0})}});
  return builder.Make("Concat", std::move(pieces), {{"axis", int64_t{0}}});
}

// The body takes the iteration, the condition and the state, and gives the condition, the state and the
// pieces of the scan outputs. Each copy's condition must come out known.
void Unroll(Builder& builder, Node& loop, int64_t limit) {
  const Graph& body = *Op(loop).Subgraph("body");
  const size_t states = std::max<size_t>(loop.inputs.size(), 2) - 2;
  if (body.inputs.size() != states + 2 || loop.outputs.size() < states ||
      body.outputs().size() != loop.outputs.size() + 1)
    return;
  const auto trips = KnownScalar(loop.input(0));
  auto goes_on = loop.input(1) ? KnownScalar(loop.input(1)) : 1;
  if (!trips || !goes_on || (*trips > limit && *goes_on) || !IsDeterministic(loop)) return;
  const int64_t budget = builder.model().portable ? kMaxUnrolledNodes : kMaxUnrolledNodesInExecutor;
  if (*goes_on && *trips > 1 && std::ssize(AllNodes(body)) > budget / *trips) return;

  std::vector<Value*> arguments = loop.inputs;
  arguments.resize(states + 2);
  std::vector<std::vector<Value*>> scans(loop.outputs.size() - states);
  const auto scalar = [&](int index, ElementType element, int64_t value) {
    // Runtimes give these the rank that the body declares.
    const Dims dims(body.inputs[index]->declared.rank() == 1 ? 1 : 0, 1);
    return builder.Constant(Tensor::FromInts(element, dims, Dims{value}));
  };
  for (int64_t trip = 0; trip < *trips && *goes_on; ++trip) {
    arguments[0] = scalar(0, ElementType::kInt64, trip);
    arguments[1] = scalar(1, ElementType::kBool, 1);
    const std::vector<Value*> results = InlineBody(builder, body, loop, arguments);
    std::copy_n(results.begin() + 1, states, arguments.begin() + 2);
    for (size_t i = 0; i < scans.size(); ++i) scans[i].push_back(results[1 + states + i]);
    if (trip + 1 == *trips) break;
    goes_on = KnownScalar(results[0]);
    // Without a condition input, runtimes differ on whether the body can stop the loop.
    if (!goes_on || (!*goes_on && !loop.input(1))) throw Refusal{"the loop may stop early"};
  }
  std::vector<Value*> outputs(arguments.begin() + 2, arguments.end());
  for (const std::vector<Value*>& pieces : scans)
    outputs.push_back(pieces.empty() ? nullptr : Stack(builder, pieces));
  builder.ReplaceNode(loop, outputs);
}

}  // namespace

void ControlFlowPass(const PassContext& context) {
  int searches_left = kMaxBranchSearches;
  context.rewriter.ForEachNode([&](Node& node) {
    if (node.Is("If")) {
      context.rewriter.Apply(context.name, node,
                             [&](Builder& builder) { SimplifyIf(builder, node, searches_left); });
    } else if (node.Is("Loop")) {
      context.rewriter.Apply(context.name, node,
                             [&](Builder& builder) { Unroll(builder, node, context.options.unroll_limit); });
    }
  });
}

}  // namespace graphweld
