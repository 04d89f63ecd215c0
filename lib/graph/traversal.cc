#include "graph/traversal.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

// Visits the inputs of a graph's nodes and its outputs, at any depth.
template <typename Visit>
void ForEachRead(const Graph& graph, const Visit& visit) {
  for (const Node* node : graph.node_pool) {
    if (!node->alive) continue;
    for (Value* input : node->inputs) visit(input);
    for (const Graph* body : node->Subgraphs()) ForEachRead(*body, visit);
  }
  for (Value* output : graph.outputs()) visit(output);
}

void AppendAllNodes(const Graph& graph, std::vector<Node*>& nodes) {
  for (Node* node : SortedNodes(graph)) {
    for (const Graph* body : node->Subgraphs()) AppendAllNodes(*body, nodes);
    nodes.push_back(node);
  }
}

// `counts` holds each function's total, or -1 while it is being counted.
int64_t CountIn(const Model& model, const Graph& graph, std::map<int, int64_t>& counts) {
  int64_t count = 0;
  for (const Node* node : graph.node_pool) {
    if (!node->alive) continue;
    if (const Function* function = model.FindFunction(*node)) {
      const auto [entry, is_new] = counts.try_emplace(function->body->id, -1);
      if (is_new) entry->second = CountIn(model, *function->body, counts);
      Require(entry->second >= 0, "the function ", function->name, " calls itself");
      count = CheckedAdd(count, entry->second);
    } else {
      count += node->op != "Constant";
    }
    for (const Graph* body : node->Subgraphs()) count = CheckedAdd(count, CountIn(model, *body, counts));
  }
  return count;
}

void CheckReads(const Node& node) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value* input = node.inputs[i];
    if (!input) continue;
    const size_t slot = node.use_slots[i];
    const bool listed =
        slot < input->uses.size() && input->uses[slot].node == &node && input->uses[slot].index == i;
    if (!input->alive || !listed || !IsVisible(*input, *node.graph)) {
      Fail(ErrorKind::kInternal, "internal error: ", node.Label(), " reads '", input->name, "', which is ",
           !input->alive ? "erased"
           : listed      ? "out of scope"
                         : "missing that use");
    }
  }
}

}  // namespace

std::vector<Node*> SortedNodes(const Graph& graph) {
  if (graph.node_pool.empty()) return {};
  enum Mark : char { kUnseen, kOpen, kDone };
  struct Frame {
    Node* node;
    std::vector<Value*> captures;
    size_t next = 0;
  };
  const Node *first = graph.node_pool.front(), *last = graph.node_pool.back();
  std::vector<Mark> marks(last->id - first->id + 1, kUnseen);
  std::vector<Node*> sorted;
  std::vector<Frame> stack;
  const auto enter = [&](Node* node) {
    Mark& mark = marks[node->id - first->id];
    if (mark == kOpen) Fail(ErrorKind::kInput, "the graph has a cycle through the node ", node->Label());
    if (mark == kDone) return;
    mark = kOpen;
    stack.push_back({node, Captures(*node)});
  };
  const auto is_ready = [&](const Value* read) {
    return !read || !read->producer || read->graph != &graph ||
           marks[read->producer->id - first->id] == kDone;
  };
  sorted.reserve(graph.node_pool.size());
  for (Node* root : graph.node_pool) {
    if (!root->alive) continue;
    // Most nodes follow their producers already.
    if (marks[root->id - first->id] == kUnseen && std::ranges::all_of(root->inputs, is_ready) &&
        root->Subgraphs().empty()) {
      marks[root->id - first->id] = kDone;
      sorted.push_back(root);
      continue;
    }
    enter(root);
    while (!stack.empty()) {
      Frame& frame = stack.back();
      const size_t index = frame.next++, inputs = frame.node->inputs.size();
      if (index == inputs + frame.captures.size()) {
        marks[frame.node->id - first->id] = kDone;
        sorted.push_back(frame.node);
        stack.pop_back();
        continue;
      }
      const Value* read = index < inputs ? frame.node->inputs[index] : frame.captures[index - inputs];
      if (read && read->producer && read->graph == &graph) enter(read->producer);
    }
  }
  return sorted;
}

std::vector<Node*> AllNodes(const Graph& graph) {
  std::vector<Node*> nodes;
  AppendAllNodes(graph, nodes);
  return nodes;
}

std::vector<Graph*> AllGraphs(Graph& graph) {
  std::vector<Graph*> graphs = {&graph};
  for (size_t i = 0; i < graphs.size(); ++i) {
    for (const Node* node : graphs[i]->node_pool) {
      if (node->alive) std::ranges::copy(node->Subgraphs(), std::back_inserter(graphs));
    }
  }
  return graphs;
}

std::vector<Value*> Captures(const Node& node) {
  std::vector<Value*> captures;
  std::unordered_set<int> seen;
  for (const Graph* body : node.Subgraphs()) {
    ForEachRead(*body, [&](Value* value) {
      const bool outside = value && (!value->graph || !Encloses(*body, *value->graph));
      if (outside && seen.insert(value->id).second) captures.push_back(value);
    });
  }
  return captures;
}

bool Encloses(const Graph& outer, const Graph& inner) {
  const Graph* graph = &inner;
  while (graph && graph != &outer) graph = graph->parent();
  return graph != nullptr;
}

bool IsVisible(const Value& value, const Graph& graph) {
  return !value.graph || Encloses(*value.graph, graph);
}

bool IsUnused(const Node& node) {
  return std::ranges::all_of(node.outputs,
                             [](const Value* output) { return !output || output->uses.empty(); });
}

int64_t CountOperations(const Model& model) {
  std::map<int, int64_t> counts;
  return CountIn(model, model.graph(), counts);
}

void CheckStructure(const Model& model) {
  for (const Graph* graph : AllGraphs(model.graph())) {
    try {
      for (const Node* node : SortedNodes(*graph)) CheckReads(*node);
    } catch (const Error& error) {
      Fail(ErrorKind::kInternal, error.what());
    }
    CheckReads(*graph->sink);
  }
}

}  // namespace graphweld
