#include "rewrite/rewriter.h"

#include <algorithm>
#include <random>
#include <utility>

#include "graph/traversal.h"
#include "ops/infer/inference.h"
#include "ops/schema/definition.h"
#include "ops/schema/runtime_dependence.h"
#include "ops/schema/schema.h"
#include "support/error.h"

namespace graphweld {
namespace {

// Honest rewrites keep consuming older nodes. This many in a row on their own products go round in a circle.
constexpr int kMaxGeneration = 40;
// A rule that multiplies nodes would fill the memory before that; its count gives it away.
constexpr int64_t kRewritesPerNode = 16, kSpareRewrites = 4096;
// The readers of a busier value wait for the next round, so that a rewrite costs the same on any fan-out.
constexpr size_t kMaxRevisitedReaders = 8;
// A node with more operands is not checked and inferred anew for each that changes, which would be quadratic.
constexpr size_t kMaxRecheckedOperands = 64;
// On a large graph, most passes only wait for the next node to arrive from memory.
constexpr int kPrefetchDistance = 16;

// Whether the rewrite replaces, makes or reaches past a node on which runtimes disagree. One that is reached
// past shows by its operand, which gains a reader. Inlining such a node, or dropping it unread, keeps its
// meaning.
bool TouchesDisputedNode(const Model& model, const Node& anchor, const Change& change) {
  if (!model.portable || !anchor.Subgraphs().empty() || model.FindFunction(anchor)) return false;
  if (change.added.empty() && change.modified.empty()) return false;
  const auto feeds_disputed = [](const Value* value) {
    if (!value || value->is_constant() || value->uses.size() > kMaxRevisitedReaders) return false;
    return std::ranges::any_of(
        value->uses, [](const Use& use) { return use.index == 0 && IsRuntimeDependent(*use.node); });
  };
  const auto is_disputed = [&](const Node* node) {
    return IsRuntimeDependent(*node) || std::ranges::any_of(node->inputs, feeds_disputed);
  };
  if (IsRuntimeDependent(anchor) || std::ranges::any_of(change.added, is_disputed)) return true;
  const Node* before = anchor.input(0) ? anchor.input(0)->producer : nullptr;
  return before && IsRuntimeDependent(*before) && before->input(0)->uses.back().node != before &&
         std::ranges::count(change.modified, before->input(0)->uses.back().node) > 0;
}

// Returns why the rewrite is refused; empty when it is ready to be committed.
std::string Build(Editor& editor, Node& anchor, const std::function<void(Builder&)>& build,
                  bool is_optional = true) {
  try {
    Builder builder(editor, anchor);
    build(builder);
  } catch (const Refusal& refusal) {
    return refusal.reason.empty() ? "refused" : refusal.reason;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal || error.kind() == ErrorKind::kUsage) throw;
    return error.what();
  }
  const Change& change = editor.pending();
  if (change.modified.empty() && change.erased.empty()) return "nothing changes";
  if (is_optional && TouchesDisputedNode(editor.model(), anchor, change))
    return "runtimes disagree on a node that it changes";
  const bool anchor_modified =
      anchor.alive && std::ranges::find(change.modified, &anchor) != change.modified.end();
  return anchor_modified && anchor.inputs.size() <= kMaxRecheckedOperands ? SchemaViolation(anchor) : "";
}

// Whether the anchor, a call or the owner of subgraphs, gave way to what it ran and not to a copy of itself.
bool IsInlining(const Model& model, const Node& anchor, const Change& change) {
  if (model.FindFunction(anchor)) return true;
  const auto owners = [](const std::vector<Node*>& nodes) {
    return std::ranges::count_if(nodes, [](const Node* node) { return !node->Subgraphs().empty(); });
  };
  return anchor.Is("If") && owners(change.added) < owners(change.erased);
}

// The node that now does the work of the erased ones, if any does.
Node* FusedNode(const Model& model, Node& anchor, const Change& change) {
  if (!anchor.Subgraphs().empty() || model.FindFunction(anchor)) return nullptr;  // Inlining fuses nothing.
  // A rewrite that rebuilds a region says itself which node stands for which.
  if (std::ranges::any_of(change.added, [](const Node* node) { return !node->absorbed.empty(); }))
    return nullptr;
  Node* best = nullptr;
  const auto weight = [](const Node& node) {
    return HasTrait(node, kView) ? 0 : HasTrait(node, kMovement) ? 1 : HasTrait(node, kElementwise) ? 2 : 3;
  };
  for (Node* node : change.added) {
    if (node->op != "Identity" && (!best || weight(*node) >= weight(*best))) best = node;
  }
  if (best) return best;
  return anchor.alive && std::ranges::find(change.modified, &anchor) != change.modified.end() ? &anchor
                                                                                              : nullptr;
}

}  // namespace

Rewriter::Rewriter(Model& model, RewriteLimits limits)
    : model_(model),
      limits_(std::move(limits)),
      count_limit_(std::min<int64_t>(CountOperations(model), kMaxDimension) * kRewritesPerNode +
                   kSpareRewrites) {}

Rewriter::NodeState& Rewriter::StateOf(const Node& node) {
  if (node.id >= std::ssize(states_)) states_.resize(model_.node_count());
  return states_[node.id];
}

bool Rewriter::Apply(const std::string& name, Node& anchor, const std::function<void(Builder&)>& build) {
  if (IsCapped() || !anchor.alive || limits_.skipped_names.contains(name) || runaways_.contains(name))
    return false;
  if (!limits_.skipped_names.empty() && limits_.skipped_names.contains(StrCat(name, ":", anchor.op)))
    return false;
  std::string site = StrCat(name, " at ", anchor.Label());
  if (limits_.skipped_sites.contains(site)) return false;
  Editor editor(model_);
  return Build(editor, anchor, build).empty() && CommitIfApproved(name, std::move(site), anchor, editor);
}

std::string Rewriter::ApplyRequired(const std::string& name, Node& anchor,
                                    const std::function<void(Builder&)>& build) {
  if (IsCapped()) return "";
  std::string site = StrCat(name, " at ", anchor.Label());
  Editor editor(model_);
  if (std::string why = Build(editor, anchor, build, /*is_optional=*/false); !why.empty()) return why;
  const bool agrees = !limits_.skipped_sites.contains(site) && CommitIfApproved(name, site, anchor, editor);
  return agrees ? "" : "what would replace it gives other values";
}

bool Rewriter::CommitIfApproved(const std::string& name, std::string site, Node& anchor, Editor& editor) {
  if (limits_.approves && !limits_.approves(name, anchor, editor)) {
    limits_.skipped_sites.insert(std::move(site));
    return false;
  }
  const Change change = editor.Commit();
  DetectRunaway(name, anchor, change);
  Record(name, std::move(site), anchor, change);
  for (Node* node : change.modified) MarkStale(*node);
  if (anchor.inputs.size() <= kMaxRecheckedOperands) Refresh(anchor);
  Revisit(change);
  return true;
}

std::string Rewriter::Probe(Node& anchor, const std::function<void(Builder&)>& build) {
  Editor editor(model_);
  return Build(editor, anchor, build);
}

void Rewriter::DetectRunaway(const std::string& name, Node& anchor, const Change& change) {
  // Each inlining uses up a level of nesting, so it ends, however many follow each other.
  if (!anchor.alive && IsInlining(model_, anchor, change)) return;
  const NodeState before = StateOf(anchor);
  int generation = before.generation;
  for (const Node* node : change.erased) generation = std::min(generation, StateOf(*node).generation);
  const auto mark = [&](const Node& node) {
    StateOf(node).generation = generation + 1;
    StateOf(node).maker = static_cast<int>(log_.size());
  };
  for (const Node* node : change.added) mark(*node);
  if (!change.added.empty()) mark(anchor);
  if (generation >= kMaxGeneration || ++counts_[name] > count_limit_) {
    runaways_.insert(name);
    if (before.maker >= 0) runaways_.insert(log_[before.maker].name);
  }
}

void Rewriter::Record(const std::string& name, std::string site, Node& anchor, const Change& change) {
  Rewrite& rewrite = log_.emplace_back(Rewrite{name, std::move(site)});
  Node* fused = FusedNode(model_, anchor, change);
  for (const Node* node : change.erased) {
    rewrite.erased.push_back(node->id);
    const bool shape_arithmetic = node->output() && node->output()->type.elements;
    if (fused && !shape_arithmetic) fused->absorbed.push_back(node->id);
  }
  for (const Node* node : change.added) rewrite.added.push_back(node->id);
}

void Rewriter::MarkStale(Node& node) {
  Node* reader = node.is_sink() ? node.graph->owner : &node;
  if (!reader) return;
  StateOf(*reader).stale = true;
  any_stale_ = true;
}

void Rewriter::Refresh(Node& node) {
  if (!node.alive || !std::exchange(StateOf(node).stale, false) || !TryInferNode(node)) return;
  for (const Value* output : node.outputs) {
    if (!output) continue;
    for (const Use& use : output->uses) MarkStale(*use.node);
  }
}

const std::vector<Node*>& Rewriter::Nodes() {
  if (std::exchange(sorted_at_, log_.size()) != log_.size()) {
    std::erase_if(model_.graph().node_pool, [](const Node* node) { return !node->alive; });
    nodes_ = AllNodes(model_.graph());
  }
  return nodes_;
}

void Rewriter::RefreshTypes() {
  touched_.clear();
  if (!any_stale_) return;
  for (Node* node : Nodes()) Refresh(*node);
  any_stale_ = false;
}

void Rewriter::Revisit(const Change& change) {
  const auto readers = [&](const Value* value) {
    if (!value || value->uses.size() > kMaxRevisitedReaders) return;
    for (const Use& use : value->uses) touched_.push_back(use.node);
  };
  for (const std::vector<Node*>* nodes : {&change.added, &change.modified}) {
    for (Node* node : *nodes) {
      touched_.push_back(node);
      if (node->outputs.size() <= kMaxRevisitedReaders) std::ranges::for_each(node->outputs, readers);
    }
  }
  for (const Value* value : change.released) {
    if (value->uses.size() == 1 && !value->is_constant()) readers(value);  // It no longer escapes a match.
  }
}

void Rewriter::ForEachNode(const std::function<void(Node&)>& visit) {
  if (limits_.shuffle_seed) RefreshTypes();
  std::vector<Node*> stack(Nodes().rbegin(), Nodes().rend());
  if (limits_.shuffle_seed) std::ranges::shuffle(stack, std::mt19937_64(limits_.shuffle_seed + log_.size()));
  states_.resize(model_.node_count());
  for (NodeState& state : states_) state.queued = true;
  touched_.clear();
  while (!stack.empty()) {
    if (stack.size() > kPrefetchDistance) __builtin_prefetch(stack.end()[-kPrefetchDistance]);
    Node& node = *stack.back();
    stack.pop_back();
    StateOf(node).queued = false;
    Refresh(node);
    if (node.alive) visit(node);
    // What a rewrite made comes next, before the nodes that read it.
    for (; !touched_.empty(); touched_.pop_back()) {
      Node* next = touched_.back();
      if (next->alive && !next->is_sink() && !std::exchange(StateOf(*next).queued, true))
        stack.push_back(next);
    }
  }
}

}  // namespace graphweld
