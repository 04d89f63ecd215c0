#include "passes/rules/rule_passes.h"

#include <functional>

#include "passes/pipeline/entry_points.h"
#include "passes/rules/rule_sets.h"
#include "rewrite/fusion/fusion_engine.h"

namespace graphweld {
namespace {

void ForEachRule(const RuleSet& users,
                 const std::function<void(const std::string& pass, const Rule&)>& visit) {
  for (const RuleSet& rule_set : BuiltInRules()) {
    for (const Rule& rule : rule_set.rules) visit(rule_set.pass, rule);
  }
  for (const Rule& rule : users.rules) visit(users.pass, rule);
}

// No rule has the name of a pass.
void Fuse(const PassContext& context, std::string_view pass_or_rule, const RuleSet& users) {
  FusionEngine engine(context.rewriter);
  ForEachRule(users, [&](const std::string& pass, const Rule& rule) {
    if (pass == pass_or_rule || rule.name == pass_or_rule) engine.add_pattern(rule);
  });
  engine.fuse();
}

}  // namespace

std::vector<RuleSummary> ListRules(const PassOptions& options) {
  std::vector<RuleSummary> summaries;
  ForEachRule(ParseUserRules(options), [&](const std::string& pass, const Rule& rule) {
    summaries.push_back({rule.name, rule.exactness, rule.summary, pass});
  });
  return summaries;
}

void RunRule(const PassContext& context, std::string_view rule) {
  Fuse(context, rule, ParseUserRules(context.options));
}

void BuiltInRulesPass(const PassContext& context) { Fuse(context, context.name, {}); }

void UserRulesPass(const PassContext& context) { RunRule(context, context.name); }

}  // namespace graphweld
