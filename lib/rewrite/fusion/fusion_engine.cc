#include "rewrite/fusion/fusion_engine.h"

#include <algorithm>
#include <utility>

#include "graph/traversal.h"
#include "ops/schema/schema.h"
#include "rewrite/fusion/replacement.h"
#include "rewrite/language/parser.h"
#include "support/error.h"

namespace graphweld {
namespace {

Opportunity PlaceOf(const Rule& rule, const Node& root, std::span<Node* const> nodes) {
  Opportunity place{rule.name, root.id, {root.id}};
  for (const Node* node : nodes) place.nodes.push_back(node->id);
  std::ranges::sort(place.nodes);
  place.nodes.erase(std::unique(place.nodes.begin(), place.nodes.end()), place.nodes.end());
  return place;
}

// The fewest operators that a match of the pattern has, not counting the other lines that it names.
int FewestOperators(const Term& pattern) {
  if (pattern.kind == Term::Kind::kChoice) {
    return std::min(FewestOperators(pattern.operands[0]), FewestOperators(pattern.operands[1]));
  }
  int count = pattern.kind == Term::Kind::kOperator;
  for (const Term& operand : pattern.operands) count += FewestOperators(operand);
  return count;
}

// More than half of the operators were there.
bool IsNear(const Rule& rule, const Miss& miss) {
  int operators = 0;
  for (const Statement& statement : rule.match) operators += FewestOperators(statement.term);
  return miss.whole_pattern || 2 * std::ssize(miss.nodes) > operators;
}

}  // namespace

// What keeps the rule from applying anywhere in this model.
std::string FusionEngine::Obstacle(const Rule& rule) const {
  if (!rewriter_.Allows(rule.exactness)) {
    return StrCat("the rule needs -O", static_cast<int>(rule.exactness) + 1);
  }
  if (rewriter_.limits().skipped_names.contains(rule.name)) return "the rule is skipped";
  const Model& model = rewriter_.model();
  const int opset = model.OpsetOf();
  for (const std::string& op : rule.writes) {
    const int first = FirstOpsetWith(op, opset);
    if (first == opset || (first != 0 && !model.portable)) continue;
    return StrCat("there is no ", op, " at opset ", opset, first ? StrCat("; use --opset ", first) : "");
  }
  return "";
}

void FusionEngine::add_pattern(const Rule& rule) {
  if (!Obstacle(rule).empty()) return;
  for (const std::string& op : rule.roots) by_root_[op].push_back(&rule);
}

void FusionEngine::add_pattern(std::string_view text, const std::string& path) {
  RuleFile file = ParseRules(text, path);
  for (const Rule& rule : file.rules) CheckOperators(rule, path);
  for (Rule& rule : file.rules) add_pattern(parsed_.emplace_back(std::move(rule)));
}

std::span<const Rule* const> FusionEngine::RulesFor(const Node& node) const {
  const auto found = node.is_standard() ? by_root_.find(node.op) : by_root_.end();
  return found == by_root_.end() ? std::span<const Rule* const>() : found->second;
}

bool FusionEngine::Offer(const Rule& rule, Node& root, const Taker& take, Miss* miss) {
  const auto take_if_safe = [&](const Recognition& found) {
    const std::string obstacle =
        rule.exactness == Exactness::kRounding ? guard_.Obstacle(root, found.nodes) : "";
    return obstacle.empty() ? take(found) : obstacle;
  };
  if (!rule.recognize) {
    const auto accept = [&](Match& match) {
      Recognition found{{}, [&](Builder& builder) { BuildReplacement(builder, rule, match); }};
      for (const MatchedNode& matched : match.nodes) found.nodes.push_back(matched.node);
      return take_if_safe(found);
    };
    return matcher_.Find(rule, root, std::ref(accept), miss);
  }
  Miss refused{{&root}, true};
  try {
    const std::optional<Recognition> found =
        root.output() ? rule.recognize(rewriter_.model(), root) : std::nullopt;
    if (!found) return false;
    refused = {found->nodes, true, take_if_safe(*found)};
  } catch (const Refusal& refusal) {
    refused.reason = refusal.reason;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    refused.reason = error.what();
  }
  if (miss) *miss = refused;
  return refused.reason.empty();
}

bool FusionEngine::Apply(const Rule& rule, Node& root) {
  const auto apply = [&](const Recognition& found) -> std::string {
    return rewriter_.Apply(rule.name, root, found.build) ? "" : "refused";
  };
  return Offer(rule, root, std::ref(apply));
}

std::vector<Opportunity> FusionEngine::analyze() {
  std::vector<Opportunity> opportunities;
  for (Node* root : AllNodes(rewriter_.model().graph())) {
    for (const Rule* rule : RulesFor(*root)) {
      Offer(*rule, *root, [&](const Recognition& found) {
        std::string refusal = rewriter_.Probe(*root, found.build);
        if (refusal.empty()) opportunities.push_back(PlaceOf(*rule, *root, found.nodes));
        return refusal;
      });
    }
  }
  return opportunities;
}

std::vector<NearMatch> FusionEngine::explain(const Rule& rule) {
  std::vector<NearMatch> near_matches;
  const std::string obstacle = Obstacle(rule);
  for (Node* root : AllNodes(rewriter_.model().graph())) {
    if (!root->is_standard() || !std::ranges::count(rule.roots, root->op)) continue;
    Miss miss;
    const auto probe = [&](const Recognition& found) {
      return obstacle.empty() ? rewriter_.Probe(*root, found.build) : obstacle;
    };
    if (Offer(rule, *root, probe, &miss) || miss.reason.empty() || !IsNear(rule, miss)) continue;
    near_matches.push_back({PlaceOf(rule, *root, miss.nodes), miss.reason});
  }
  return near_matches;
}

int64_t FusionEngine::fuse(std::span<const Opportunity> chosen) {
  int64_t applied = 0;
  for (const Opportunity& opportunity : chosen) {
    Node& root = rewriter_.model().node(opportunity.root);
    for (const Rule* rule : RulesFor(root)) {
      if (root.alive && rule->name == opportunity.pattern_name) applied += Apply(*rule, root);
    }
  }
  return applied;
}

int64_t FusionEngine::fuse() {
  int64_t applied = 0;
  if (by_root_.empty()) return applied;
  rewriter_.ForEachNode([&](Node& node) {
    applied += std::ranges::any_of(RulesFor(node), [&](const Rule* rule) { return Apply(*rule, node); });
  });
  return applied;
}

std::map<std::string, std::vector<std::string>> FusionEngine::fused_ops() const {
  std::map<std::string, std::vector<std::string>> fused;
  for (const Node* node : AllNodes(rewriter_.model().graph())) {
    for (const Node* origin : rewriter_.model().OriginsOf(*node))
      fused[node->Label()].push_back(origin->Label());
  }
  return fused;
}

}  // namespace graphweld
