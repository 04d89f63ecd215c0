// Decision trees, in one form for TreeEnsemble and for the two older operators.
#pragma once

#include <span>
#include <vector>

#include "ops/schema/op.h"

namespace graphweld {

class Forest {
 public:
  // These throw kInput on lists that do not describe trees.
  static Forest OfTreeEnsemble(const Op& op, int64_t targets);
  // `prefix` begins the names of the leaves' attributes: "class" or "target".
  static Forest OfNodeLists(const Op& op, const std::string& prefix, int64_t targets);

  // The aggregate of the leaves that the sample reaches, for each target.
  std::vector<double> Predict(std::span<const double> sample) const;

 private:
  // Both are in the order of TreeEnsemble's numbers for them.
  enum Test { kLessOrEqual, kLess, kGreaterOrEqual, kGreater, kEqual, kNotEqual, kMember, kLeaf };
  enum Aggregate { kAverage, kSum, kMin, kMax };

  struct Vote {
    int64_t target;
    double weight;
  };
  struct TreeNode {
    bool Holds(double value) const;

    Test test = kLeaf;
    int64_t feature = 0;
    double threshold = 0;
    bool missing_is_true = false;
    int64_t if_true = 0, if_false = 0;  // Indices of nodes.
    std::vector<double> members;
    std::vector<Vote> votes;
  };

  void ReadTests(const Op& op, const std::string& thresholds);
  void AddVote(int64_t node, int64_t target, double weight);
  const TreeNode& LeafFor(std::span<const double> sample, int64_t root) const;

  std::vector<TreeNode> nodes_;
  Dims roots_;
  int64_t targets_ = 0;
  Aggregate aggregate_ = kSum;
};

}  // namespace graphweld
