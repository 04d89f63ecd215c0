#include "ops/ml/forest.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "ops/ml/common.h"
#include "support/error.h"

namespace graphweld {
namespace {

Dims IntegersOfLength(const Op& op, const std::string& name, size_t length) {
  const Tensor list = ListAttribute(op, {name});
  Dims values = list ? list.ToInts() : Dims();
  Require(values.size() == length, name, " has ", values.size(), " entries, not ", length);
  return values;
}

int64_t PositionAmong(std::initializer_list<std::string_view> names, const std::string& name) {
  const auto* found = std::ranges::find(names, name);
  Require(found != names.end(), "'", name, "' is none of the known modes");
  return found - names.begin();
}

}  // namespace

bool Forest::TreeNode::Holds(double value) const {
  if (missing_is_true && std::isnan(value)) return true;
  switch (test) {
    case kLessOrEqual:
      return value <= threshold;
    case kLess:
      return value < threshold;
    case kGreaterOrEqual:
      return value >= threshold;
    case kGreater:
      return value > threshold;
    case kEqual:
      return value == threshold;
    case kNotEqual:
      return value != threshold;
    default:
      return std::ranges::count(members, value) > 0;
  }
}

void Forest::ReadTests(const Op& op, const std::string& thresholds) {
  const std::vector<double> values = NumbersAttribute(op, thresholds);
  const Dims features = IntegersOfLength(op, "nodes_featureids", values.size());
  Dims missing = op.FindInts("nodes_missing_value_tracks_true").value_or(Dims());
  missing.resize(values.size());
  for (size_t i = 0; i < values.size(); ++i)
    nodes_.push_back({.feature = features[i], .threshold = values[i], .missing_is_true = missing[i] != 0});
}

void Forest::AddVote(int64_t node, int64_t target, double weight) {
  Require(target >= 0 && target < targets_, "a leaf names target ", target, " of ", targets_);
  nodes_[node].votes.push_back({target, weight});
}

// The leaves have lists of their own, and go after the other nodes.
Forest Forest::OfTreeEnsemble(const Op& op, int64_t targets) {
  Forest forest;
  forest.targets_ = targets;
  const int64_t aggregate = op.Int("aggregate_function");
  Require(aggregate >= kAverage && aggregate <= kMax, "aggregate_function is ", aggregate);
  forest.aggregate_ = static_cast<Aggregate>(aggregate);
  forest.ReadTests(op, "nodes_splits");
  const std::vector<double> weights = NumbersAttribute(op, "leaf_weights"),
                            members = NumbersAttribute(op, "membership_values");
  const int64_t inner = std::ssize(forest.nodes_), leaves = std::ssize(weights);
  const Dims leaf_targets = IntegersOfLength(op, "leaf_targetids", leaves);
  forest.nodes_.resize(inner + leaves);
  for (int64_t i = 0; i < leaves; ++i) forest.AddVote(inner + i, leaf_targets[i], weights[i]);

  const auto index_of = [&](int64_t id, bool is_leaf) {
    Require(id >= 0 && id < (is_leaf ? leaves : inner), "there is no ", is_leaf ? "leaf " : "node ", id);
    return is_leaf ? inner + id : id;
  };
  const auto list = [&](const char* name) { return IntegersOfLength(op, name, inner); };
  const Dims modes = list("nodes_modes"), true_ids = list("nodes_truenodeids"),
             true_leaves = list("nodes_trueleafs"), false_ids = list("nodes_falsenodeids"),
             false_leaves = list("nodes_falseleafs");
  auto member = members.begin();  // Each set ends with a NaN.
  for (int64_t i = 0; i < inner; ++i) {
    TreeNode& node = forest.nodes_[i];
    Require(modes[i] >= 0 && modes[i] <= kMember, "a node has the mode ", modes[i]);
    node.test = static_cast<Test>(modes[i]);
    node.if_true = index_of(true_ids[i], true_leaves[i] != 0);
    node.if_false = index_of(false_ids[i], false_leaves[i] != 0);
    while (node.test == kMember && member != members.end()) {
      const double value = *member++;
      if (std::isnan(value)) break;
      node.members.push_back(value);
    }
  }
  for (const int64_t root : op.Ints("tree_roots")) forest.roots_.push_back(index_of(root, false));
  return forest;
}

// Nodes are named by their tree and an id. The first node of a tree is its root.
Forest Forest::OfNodeLists(const Op& op, const std::string& prefix, int64_t targets) {
  Forest forest;
  forest.targets_ = targets;
  if (op.Has("aggregate_function"))
    forest.aggregate_ = static_cast<Aggregate>(
        PositionAmong({"AVERAGE", "SUM", "MIN", "MAX"}, op.String("aggregate_function")));
  forest.ReadTests(op, "nodes_values");
  const size_t count = forest.nodes_.size();
  const auto list = [&](const char* name) { return IntegersOfLength(op, name, count); };
  const Dims trees = list("nodes_treeids"), ids = list("nodes_nodeids"), true_ids = list("nodes_truenodeids"),
             false_ids = list("nodes_falsenodeids");
  const std::vector<std::string> modes = op.Strings("nodes_modes");
  Require(modes.size() == count, "nodes_modes has ", modes.size(), " entries, not ", count);

  std::map<std::pair<int64_t, int64_t>, int64_t> indices;
  std::set<int64_t> rooted;
  for (int64_t i = 0; i < std::ssize(trees); ++i) {
    indices.try_emplace(indices.end(), {trees[i], ids[i]}, i);
    if (rooted.insert(trees[i]).second) forest.roots_.push_back(i);
  }
  const auto index_of = [&](int64_t tree, int64_t id) {
    const auto found = indices.find({tree, id});
    Require(found != indices.end(), "tree ", tree, " has no node ", id);
    return found->second;
  };
  for (size_t i = 0; i < count; ++i) {
    if (modes[i] == "LEAF") continue;
    TreeNode& node = forest.nodes_[i];
    node.test = static_cast<Test>(PositionAmong(
        {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"}, modes[i]));
    node.if_true = index_of(trees[i], true_ids[i]);
    node.if_false = index_of(trees[i], false_ids[i]);
  }
  const std::vector<double> weights = NumbersAttribute(op, prefix + "_weights");
  const auto leaf_list = [&](const char* name) {
    return IntegersOfLength(op, prefix + name, weights.size());
  };
  const Dims leaf_trees = leaf_list("_treeids"), leaves = leaf_list("_nodeids"),
             leaf_targets = leaf_list("_ids");
  for (size_t i = 0; i < weights.size(); ++i)
    forest.AddVote(index_of(leaf_trees[i], leaves[i]), leaf_targets[i], weights[i]);
  return forest;
}

const Forest::TreeNode& Forest::LeafFor(std::span<const double> sample, int64_t root) const {
  const TreeNode* node = &nodes_[root];
  for (size_t depth = 0; node->test != kLeaf; ++depth) {
    Require(depth < nodes_.size(), "a tree has a cycle");
    Require(node->feature >= 0 && node->feature < std::ssize(sample), "a tree reads feature ", node->feature,
            " of ", sample.size());
    node = &nodes_[node->Holds(sample[node->feature]) ? node->if_true : node->if_false];
  }
  return *node;
}

std::vector<double> Forest::Predict(std::span<const double> sample) const {
  std::vector<double> scores(targets_);
  std::vector<bool> has_vote(targets_);
  for (const int64_t root : roots_) {
    for (const auto [target, weight] : LeafFor(sample, root).votes) {
      double& score = scores[target];
      score = !has_vote[target]    ? weight
              : aggregate_ == kMin ? std::min(score, weight)
              : aggregate_ == kMax ? std::max(score, weight)
                                   : score + weight;
      has_vote[target] = true;
    }
  }
  if (aggregate_ == kAverage && !roots_.empty()) {
    for (double& score : scores) score /= static_cast<double>(roots_.size());
  }
  return scores;
}

}  // namespace graphweld
