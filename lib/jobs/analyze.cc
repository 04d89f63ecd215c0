#include "jobs/analyze.h"

#include <algorithm>
#include <optional>
#include <set>
#include <span>
#include <utility>

#include "passes/rules/rule_sets.h"
#include "report/rewrites.h"
#include "report/roofline.h"
#include "rewrite/fusion/fusion_engine.h"
#include "support/error.h"

namespace graphweld {
namespace {

// The passes before the first rules.
Pipeline CleanUp(Pipeline pipeline) {
  PipelineStep round;
  for (const Pass& pass : AllPasses()) {
    if (pass.name == kUserRulesPass) break;
    round.group.push_back({std::string(pass.name)});
  }
  pipeline.steps = {std::move(round)};
  return pipeline;
}

bool Runs(std::span<const PipelineStep> steps, const std::string& name) {
  return std::ranges::any_of(
      steps, [&](const PipelineStep& step) { return step.name == name || Runs(step.group, name); });
}

std::vector<const Rule*> RulesNamed(std::span<const RuleSet> rule_sets, const std::string& name) {
  std::vector<const Rule*> rules;
  std::vector<std::string> names;
  for (const RuleSet& rule_set : rule_sets) {
    for (const Rule& rule : rule_set.rules) {
      if (rule.name == name || rule_set.pass == name) rules.push_back(&rule);
      names.push_back(rule.name);
    }
  }
  if (!rules.empty()) return rules;
  if (FindPass(name)) Fail(ErrorKind::kUsage, "the pass '", name, "' has no rules to explain");
  const std::string near = NearestName(name, names);
  Fail(ErrorKind::kUsage, "there is no rule '", name, "'",
       near.empty() ? "" : StrCat("; did you mean '", near, "'?"), "\n'graphweld passes' lists them.");
}

std::vector<std::string> Labels(const Model& model, std::span<const int> ids) {
  std::vector<std::string> labels;
  for (const int id : ids) labels.push_back(model.node(id).Label());
  return labels;
}

// Of one kernel over a kernel for each of these nodes.
std::optional<double> EstimateSpeedup(const Model& shaped, std::span<const int> ids) {
  std::vector<const Node*> nodes;
  double apart = 0;
  for (const int id : ids) {
    const std::optional<double> seconds = EstimateSeconds(*nodes.emplace_back(&shaped.node(id)));
    if (!seconds) return std::nullopt;
    apart += *seconds;
  }
  const std::optional<double> fused = EstimateFusedSeconds(nodes);
  return fused > 0 ? std::optional(std::max(apart / *fused, 1.0)) : std::nullopt;
}

// A place where the rule applies after all, once other rewrites have run, is not refused.
void Explain(FusionEngine& engine, const Model& model, const Rule& rule, const PipelineResult& whole,
             Report& report) {
  std::set<int> rewritten;
  for (const Rewrite& rewrite : whole.rewrites) {
    if (rewrite.name == rule.name) rewritten.insert(rewrite.erased.begin(), rewrite.erased.end());
  }
  for (NearMatch& near : engine.explain(rule)) {
    if (rewritten.contains(near.place.root)) continue;
    report.refusals.push_back({rule.name, Labels(model, near.place.nodes), std::move(near.reason)});
  }
}

}  // namespace

Report Analyze(const AnalyzeSettings& settings) {
  const Pipeline pipeline = MakePipeline(settings.pipeline);
  std::vector<RuleSet> rule_sets = {ParseUserRules(pipeline.options)};
  rule_sets.insert(rule_sets.end(), BuiltInRules().begin(), BuiltInRules().end());
  std::vector<const Rule*> explained;
  for (const std::string& name : settings.explained) {
    for (const Rule* rule : RulesNamed(rule_sets, name)) explained.push_back(rule);
  }

  Model model = LoadWithInterface(settings.model, InterfaceFor(settings.interface, pipeline));
  Report report{.command = "analyze", .original_graph = settings.model};
  report.level = settings.pipeline.level.value_or(kDefaultLevel);
  const InputRequest request = MakeInputRequest(model, settings.inputs);
  DropContradictedNames(model, request);
  report.test_shapes = ChooseShapes(model, request);
  report.original = CountFigures(model);
  NoteDefaults(model, report.notes);

  RunPipeline(model, CleanUp(pipeline));
  Model optimized = model.Clone();
  const PipelineResult whole = RunPipeline(optimized, pipeline);
  AddRewrites(optimized, whole, report);
  report.optimized = CountFigures(optimized);

  Rewriter rewriter(model, pipeline.limits);
  FusionEngine engine(rewriter);
  for (const RuleSet& rule_set : rule_sets) {
    const bool runs =
        Runs(pipeline.steps, rule_set.pass) && !pipeline.limits.skipped_names.contains(rule_set.pass);
    for (const Rule& rule : rule_set.rules) {
      if (runs || Runs(pipeline.steps, rule.name)) engine.add_pattern(rule);
    }
  }
  const Model shaped = WithShapes(model, report.test_shapes);
  for (const Opportunity& found : engine.analyze()) {
    report.opportunities.push_back(
        {found.pattern_name, Labels(model, found.nodes), EstimateSpeedup(shaped, found.nodes)});
  }
  for (const Rule* rule : explained) Explain(engine, model, *rule, whole, report);
  return report;
}

}  // namespace graphweld
