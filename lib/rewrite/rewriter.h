// Runs rewrites one transaction at a time, and keeps the log that reports and blame are made from.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "rewrite/builder.h"

namespace graphweld {

// A promise about every input that the original accepts. -O1 allows the first, -O2 the second, -O3 all.
enum class Exactness {
  kExact,     // The same values, apart from the sign of zero and NaN payloads.
  kRounding,  // Equal over the reals, with no new overflow or NaN.
  kRelaxed,   // Approximates, or may change NaN and infinity.
};

// One committed rewrite.
struct Rewrite {
  std::string name;                // The rule's or the pass's.
  std::string site;                // The name and the anchor's label: the same in a replay.
  std::vector<int> erased, added;  // Node ids.
};

struct RewriteLimits {
  Exactness exactness = Exactness::kRounding;
  std::set<std::string> skipped_names;  // "NAME:OPERATOR" skips it only where the anchor is that operator.
  std::set<std::string> skipped_sites;
  int64_t max_rewrites = -1;  // Later ones are refused. Replaying with a cap bisects a wrong result.
  uint64_t shuffle_seed = 0;  // Not 0: visit nodes in a seeded random order, to test confluence.
  // Sees each rewrite between its building and its commit. One that it refuses is skipped at that site.
  std::function<bool(const std::string& name, const Node& anchor, const Editor& editor)> approves;
};

class Rewriter {
 public:
  // The model must have been inferred. Types stay current across rewrites.
  explicit Rewriter(Model& model, RewriteLimits limits = {});

  Model& model() const { return model_; }
  const RewriteLimits& limits() const { return limits_; }
  bool Allows(Exactness exactness) const { return exactness <= limits_.exactness; }
  bool IsCapped() const { return limits_.max_rewrites >= 0 && std::ssize(log_) >= limits_.max_rewrites; }

  // Builds and commits one rewrite, and erases what it leaves unused. Returns false, with the model as it
  // was, when `build` throws a Refusal or changes nothing, or when the limits forbid it.
  bool Apply(const std::string& name, Node& anchor, const std::function<void(Builder&)>& build);
  // Apply for a rewrite that the model cannot do without: its name is never skipped, and it may replace a
  // node on which runtimes disagree. Returns why it was refused; empty when it was made, or lies past the
  // cap.
  std::string ApplyRequired(const std::string& name, Node& anchor,
                            const std::function<void(Builder&)>& build);
  // Builds the rewrite and undoes it. Returns why it was refused; empty when it would apply.
  std::string Probe(Node& anchor, const std::function<void(Builder&)>& build);

  // Calls `visit` on every node, in subgraphs too, producers first, and again on the nodes near each rewrite
  // that it makes, until none is left. Each rewrite must lower a cost, so that this ends.
  void ForEachNode(const std::function<void(Node&)>& visit);

  // AllNodes of the model, kept until the next rewrite. Not for use within one.
  const std::vector<Node*>& Nodes();
  // A rewrite may make more known about the values after it. ForEachNode infers them again on its way; this
  // does so for all. Until then their types are still true.
  void RefreshTypes();

  const std::vector<Rewrite>& log() const { return log_; }
  // Names of rewrites that went on firing without end, as rules that undo each other do, and were stopped.
  const std::set<std::string>& runaways() const { return runaways_; }

 private:
  struct NodeState {
    int generation = 0;  // How many rewrites in a row, each on the products of the last, led to the node.
    int maker = -1;      // The index in the log of the rewrite that made the node.
    bool stale = false;  // An input's type has changed since the node was inferred.
    bool queued = false;
  };

  NodeState& StateOf(const Node& node);
  bool CommitIfApproved(const std::string& name, std::string site, Node& anchor, Editor& editor);
  void Record(const std::string& name, std::string site, Node& anchor, const Change& change);
  void DetectRunaway(const std::string& name, Node& anchor, const Change& change);
  void MarkStale(Node& node);
  void Refresh(Node& node);
  void Revisit(const Change& change);

  Model& model_;
  RewriteLimits limits_;
  std::vector<Rewrite> log_;
  std::set<std::string> runaways_;
  std::map<std::string, int64_t> counts_;  // How often each rule or pass has fired.
  int64_t count_limit_;
  std::vector<NodeState> states_;  // By node id.
  bool any_stale_ = false;
  std::vector<Node*> touched_;
  std::vector<Node*> nodes_;
  size_t sorted_at_ = -1;  // The length of the log when `nodes_` was made.
};

}  // namespace graphweld
