// Choosing the steps of a pipeline.
#include "passes/pipeline/pipeline.h"

#include <algorithm>

#include "ops/schema/schema.h"
#include "passes/rules/rule_passes.h"
#include "support/error.h"

namespace graphweld {
namespace {

// The passes that `keeps`, each after those of its `rules` that are wanted alone, in stages that add the late
// ones and then the last.
std::vector<PipelineStep> Stages(const std::function<bool(const Pass&)>& keeps,
                                 const std::vector<RuleSummary>& rules) {
  std::vector<PipelineStep> stages(3);
  for (const Pass& pass : AllPasses()) {
    const auto add = [&](std::string_view name) {
      const size_t first = pass.schedule == Schedule::kLast ? 2 : pass.schedule == Schedule::kLate ? 1 : 0;
      for (size_t stage = first; stage < stages.size(); ++stage)
        stages[stage].group.push_back({std::string(name)});
    };
    for (const RuleSummary& rule : rules) {
      if (rule.pass == pass.name) add(rule.name);
    }
    if (keeps(pass)) add(pass.name);
  }
  return stages;
}

// Gives the class of the pass or rule.
Exactness RequireKnown(const Pipeline& pipeline, const std::string& name) {
  if (const Pass* pass = FindPass(name)) return pass->exactness;
  std::vector<std::string> names;
  for (const Pass& pass : AllPasses()) names.emplace_back(pass.name);
  for (const RuleSummary& rule : ListRules(pipeline.options)) {
    if (rule.name == name) return rule.exactness;
    names.push_back(rule.name);
  }
  const std::string near = NearestName(name, names);
  Fail(ErrorKind::kUsage, "there is no pass or rule '", name, "'",
       near.empty() ? "" : StrCat("; did you mean '", near, "'?"), "\n'graphweld passes' lists them.");
}

}  // namespace

Pipeline DefaultPipeline(int level) {
  Pipeline pipeline;
  pipeline.limits.exactness = level <= 1   ? Exactness::kExact
                              : level == 2 ? Exactness::kRounding
                                           : Exactness::kRelaxed;
  if (level > 0)
    pipeline.steps = Stages([](const Pass& pass) { return pass.schedule != Schedule::kOnRequest; }, {});
  return pipeline;
}

void RequireRunnable(const Pipeline& pipeline, const std::string& name) {
  const Exactness exactness = RequireKnown(pipeline, name);
  if (exactness > pipeline.limits.exactness) {
    Fail(ErrorKind::kUsage, "'", name, "' needs -O", static_cast<int>(exactness) + 1, " or above");
  }
}

void KeepOnly(Pipeline& pipeline, const std::vector<std::string>& passes_and_rules) {
  for (const std::string& name : passes_and_rules) RequireRunnable(pipeline, name);
  const auto is_named = [&](std::string_view name) {
    return std::ranges::find(passes_and_rules, name) != passes_and_rules.end();
  };
  std::vector<RuleSummary> rules = ListRules(pipeline.options);
  std::erase_if(rules, [&](const RuleSummary& rule) { return !is_named(rule.name); });
  pipeline.steps = Stages([&](const Pass& pass) { return is_named(pass.name); }, rules);
}

void Skip(Pipeline& pipeline, const std::vector<std::string>& passes_and_rules) {
  for (const std::string& name : passes_and_rules) {
    const size_t colon = name.find(':');
    RequireKnown(pipeline, name.substr(0, colon));
    if (colon != std::string::npos && FirstOpsetWith(name.substr(colon + 1), kFirstOpset) == 0)
      Fail(ErrorKind::kUsage, "'", name, "' does not end in a standard operator, as no_ops:Dropout does");
    pipeline.limits.skipped_names.insert(name);
  }
}

}  // namespace graphweld
