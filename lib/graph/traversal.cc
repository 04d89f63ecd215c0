#include "graph/traversal.h"

#include <algorithm>
#include <map>
#include <optional>
#include <unordered_set>

#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

// Visits what a graph's nodes and its outputs read from other graphs, constants too, at any depth.
template <typename Visit>
void ForEachOuterRead(const Graph& graph, const Visit& visit) {
  const auto read = [&](Value* value) {
    if (value && value->graph != &graph) visit(*value);
  };
  for (const Node* node : graph.node_pool) {
    if (!node->alive) continue;
    std::ranges::for_each(node->inputs, read);
    for (const Graph* body : node->Subgraphs()) ForEachOuterRead(*body, visit);
  }
  std::ranges::for_each(graph.outputs(), read);
}

// The node of `graph` that is `reader` or holds it in a subgraph; null if there is none.
const Node* HolderIn(const Graph& graph, const Node* reader) {
  while (reader && reader->graph != &graph) reader = reader->graph->owner;
  return reader;
}

// A depth-first search from each node in stored order, which is the order of the ids.
class Sorter {
 public:
  explicit Sorter(const Graph& graph) : graph_(graph), pool_(graph.node_pool), first_id_(pool_.front()->id) {
    // A small subgraph that was edited late spans the ids of the whole model.
    const size_t span = pool_.back()->id - first_id_ + 1;
    is_sparse_ = span > kMaxIdsPerNode * pool_.size();
    marks_.resize(is_sparse_ ? pool_.size() : span, kUnseen);
    sorted_.reserve(pool_.size());
  }

  std::vector<Node*> Run() && {
    for (Node* root : pool_) {
      if (!root->alive || MarkOf(*root) == kDone) continue;
      IsReady(*root) ? Finish(*root) : Search(*root);
    }
    return std::move(sorted_);
  }

 private:
  static constexpr size_t kMaxIdsPerNode = 256;
  enum Mark : uint8_t { kUnseen, kOpen, kDone };
  struct Frame {
    Node* node;
    std::vector<Value*> captures;
    size_t next = 0;
  };

  Mark& MarkOf(const Node& node) {
    return marks_[is_sparse_ ? std::ranges::lower_bound(pool_, node.id, {}, &Node::id) - pool_.begin()
                             : node.id - first_id_];
  }

  bool IsComputedHere(const Value* value) const {
    return value && value->producer && value->graph == &graph_;
  }

  // Most nodes follow their producers already.
  bool IsReady(const Node& root) {
    const auto is_done = [&](const Value* read) {
      return !IsComputedHere(read) || MarkOf(*read->producer) == kDone;
    };
    return std::ranges::all_of(root.inputs, is_done) && (root.Subgraphs().empty() || !CapturesAhead(root));
  }

  // Whether a subgraph reads the result of a node that is not stored before its owner. This follows the uses
  // of this graph's values, since a walk of the subgraphs would be repeated at each level of nesting.
  bool CapturesAhead(const Node& owner) {
    if (!capturing_ahead_) {
      capturing_ahead_.emplace();
      for (const Node* node : pool_) {
        for (const Value* output : node->outputs) {
          if (!output) continue;
          for (const Use& use : output->uses) {
            const Node* holder = use.node->graph == &graph_ ? nullptr : HolderIn(graph_, use.node);
            if (holder && holder->id <= node->id) capturing_ahead_->insert(holder);
          }
        }
      }
    }
    return capturing_ahead_->contains(&owner);
  }

  void Finish(Node& node) {
    MarkOf(node) = kDone;
    sorted_.push_back(&node);
  }

  void Enter(Node& node) {
    Mark& mark = MarkOf(node);
    if (mark == kOpen) Fail(ErrorKind::kInput, "the graph has a cycle through the node ", node.Label());
    if (mark == kDone) return;
    mark = kOpen;
    stack_.push_back({&node, Captures(node)});
  }

  void Search(Node& root) {
    for (Enter(root); !stack_.empty();) {
      Frame& frame = stack_.back();
      const size_t index = frame.next++, inputs = frame.node->inputs.size();
      if (index == inputs + frame.captures.size()) {
        Finish(*frame.node);
        stack_.pop_back();
        continue;
      }
      const Value* read = index < inputs ? frame.node->inputs[index] : frame.captures[index - inputs];
      if (IsComputedHere(read)) Enter(*read->producer);
    }
  }

  const Graph& graph_;
  const std::vector<Node*>& pool_;
  int first_id_;
  bool is_sparse_ = false;
  std::vector<Mark> marks_;  // By id; by position in the pool where the ids are sparse.
  std::vector<Node*> sorted_;
  std::vector<Frame> stack_;
  std::optional<std::unordered_set<const Node*>> capturing_ahead_;
};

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
  return graph.node_pool.empty() ? std::vector<Node*>() : Sorter(graph).Run();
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
    ForEachOuterRead(*body, [&](Value& value) {
      const bool outside = !value.graph || !Encloses(*body, *value.graph);
      if (outside && seen.insert(value.id).second) captures.push_back(&value);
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
