// Finds and applies rules in a model. Rules are indexed by the operator of their last node.
//
//   FusionEngine engine(rewriter);
//   engine.add_pattern("rule my_ratio rounding { match y = Div(Sinh(x), Cosh(x)) replace y = Tanh(x) }");
//   engine.fuse(engine.analyze());
#pragma once

#include <list>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "rewrite/fusion/matcher.h"
#include "rewrite/fusion/rounding_guard.h"
#include "rewrite/language/rule.h"
#include "rewrite/rewriter.h"

namespace graphweld {

// A place where a rule applies.
struct Opportunity {
  std::string pattern_name;
  int root = 0;            // Node ids.
  std::vector<int> nodes;  // With the root, ascending.
};

// A place where a rule almost applies.
struct NearMatch {
  Opportunity place;
  std::string reason;
};

class FusionEngine {
 public:
  explicit FusionEngine(Rewriter& rewriter)
      : rewriter_(rewriter), matcher_(rewriter.model()), guard_(rewriter.model()) {}

  // Where several rules match one node, the one added first applies.
  void add_pattern(const Rule& rule);  // It must outlive the engine.
  // Adds the rules in a text. Throws kInput, as "path:line:column: cause".
  void add_pattern(std::string_view text, const std::string& path = "rules");

  // Changes nothing. Opportunities may overlap.
  std::vector<Opportunity> analyze();
  // Why each near match of this rule is refused.
  std::vector<NearMatch> explain(const Rule& rule);

  // Applies those that still match, in order, and returns how many.
  int64_t fuse(std::span<const Opportunity> chosen);
  // Applies every rule, to what the rules make too, until none matches.
  int64_t fuse();

  // For each fused node in the model, its label and those of the loaded nodes that it stands for.
  std::map<std::string, std::vector<std::string>> fused_ops() const;

 private:
  // Takes what was found at a root, and returns why that is refused; empty to accept it.
  using Taker = std::function<std::string(const Recognition&)>;
  bool Offer(const Rule& rule, Node& root, const Taker& take, Miss* miss = nullptr);
  bool Apply(const Rule& rule, Node& root);
  std::span<const Rule* const> RulesFor(const Node& node) const;
  std::string Obstacle(const Rule& rule) const;

  Rewriter& rewriter_;
  Matcher matcher_;
  RoundingGuard guard_;
  std::list<Rule> parsed_;
  std::unordered_map<std::string_view, std::vector<const Rule*>> by_root_;
};

}  // namespace graphweld
