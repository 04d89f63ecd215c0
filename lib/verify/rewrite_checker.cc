#include "verify/rewrite_checker.h"

#include <set>

#include "passes/rules/rule_passes.h"
#include "passes/rules/rule_sets.h"
#include "support/text.h"

namespace graphweld {
namespace {

// For each rule or pass. The built-in ones have tests of their own, and get about a tenth of a second.
constexpr SiteEffort kBuiltInEffort = {.runs = 400, .extremes_work = 3e9};
constexpr SiteEffort kUsersEffort = {.each_on_real = true, .runs = 4000, .extremes_work = 5e11};

// The labels of the older nodes that the rewrite replaces or edits.
std::vector<std::string> ReplacedNodes(const Site& site, const Node& anchor, const Editor& editor) {
  std::set<int> ids = {anchor.id};
  for (const Node* node : site.nodes) {
    if (!editor.IsNew(*node)) ids.insert(node->id);
  }
  std::vector<std::string> labels;
  for (const int id : ids) labels.push_back(editor.model().node(id).Label());
  return labels;
}

}  // namespace

RewriteChecker::RewriteChecker(const Pipeline& pipeline, const VerifyOptions& options) : options_(options) {
  // What may approximate, or change NaN and infinity, owes nothing on extreme values.
  const auto add = [&](std::string name, Exactness exactness, SiteEffort effort) {
    effort.extremes = exactness != Exactness::kRelaxed;
    efforts_[std::move(name)] = effort;
  };
  for (const Pass& pass : AllPasses()) add(std::string(pass.name), pass.exactness, kBuiltInEffort);
  if (pipeline.limits.exactness != Exactness::kRelaxed && pipeline.options.user_rules.empty()) return;
  for (const RuleSummary& rule : ListRules(pipeline.options))
    add(rule.name, rule.exactness, rule.pass == kUserRulesPass ? kUsersEffort : kBuiltInEffort);
}

PipelineResult RewriteChecker::Run(Model& model, Pipeline pipeline, RewriteChecks& checks,
                                   const std::function<void(const std::string&)>& on_pass) {
  if (options_.trial.tolerance.IsLoosened()) return RunPipeline(model, pipeline, on_pass);
  SiteChecker checker(model, options_, results_);
  pipeline.limits.approves = [&](const std::string& name, const Node& anchor, const Editor& editor) {
    // Inlining and unrolling move whole graphs, which only the comparison of the whole model can run.
    if (!anchor.Subgraphs().empty() || model.FindFunction(anchor)) return true;
    Site site = SiteOf(editor, checker.flow());
    const LocalResult result = checker.Check(site, efforts_.try_emplace(name, kBuiltInEffort).first->second);
    if (result.differs()) {
      const std::vector<std::string> nodes = ReplacedNodes(SiteOf(editor, checker.flow()), anchor, editor);
      checks.refused.push_back({StrCat(name, " at ", anchor.Label()), {name, nodes, result.Reason()}});
      return false;
    }
    checks.checked += result.outcome != LocalResult::kUnchecked;
    checker.Accept(site);
    return true;
  };
  return RunPipeline(model, pipeline, on_pass);
}

}  // namespace graphweld
