#include "verify/site_checker.h"

#include <algorithm>

#include "ops/reference/interpreter.h"
#include "ops/schema/definition.h"
#include "support/error.h"
#include "verify/memory.h"

namespace graphweld {
namespace {

// A larger site is a change of layout across many layers. Extreme values would only saturate it.
constexpr size_t kMostNodesForExtremes = 96;
constexpr double kBytesWorthThreads = 1 << 20;

// The user's inputs are the most real ones. Otherwise small sizes show as much as large ones.
Inputs InputsForSites(const Model& model, const InputRequest& request) {
  try {
    return GenerateInputs(model, request, {Sizing::kDistinct, Filling::kNormal, 1});
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    return {};
  }
}

double BytesToRunOn(const Model& model, const Inputs& operands) {
  Model shaped = model.Clone();
  BindShapes(shaped, operands);
  return BytesToRun(shaped);
}

}  // namespace

LocalResult SiteChecker::Check(Site& site, SiteEffort& effort) {
  if (site.claims.empty()) return {LocalResult::kAgrees};
  const bool extremes =
      effort.extremes && site.nodes.size() <= kMostNodesForExtremes && AddContext(site, flow_);
  if (std::ranges::any_of(site.nodes, [](const Node* node) { return !node->Subgraphs().empty(); })) return {};
  const Fragment fragment = CutOut(model_, site, flow_);
  if (SameGraph(fragment.pair.expected.graph(), fragment.pair.actual.graph())) return {LocalResult::kAgrees};
  for (const Model* side : {&fragment.pair.expected, &fragment.pair.actual}) {
    for (const Node* node : side->graph().node_pool) {
      if (!IsDeterministic(*node) || !MissingKernel(*side, *node).empty()) return {};
    }
  }
  const uint64_t signature = fragment.signature + extremes;
  const auto entry = results_.find(signature);
  const LocalResult* known = entry == results_.end() ? nullptr : &entry->second;
  if (effort.runs == 0 || (known && !effort.each_on_real)) return known ? *known : LocalResult();
  --effort.runs;
  double no_work = 0;
  const bool tries_extremes = extremes && !(known && known->outcome == LocalResult::kAgrees);
  try {
    return results_[signature] = Run(fragment, site.before, tries_extremes ? effort.extremes_work : no_work);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    return results_[signature] = {};
  }
}

LocalResult SiteChecker::Run(const Fragment& fragment, const GraphState& before, double& extremes_work) {
  if (!real_) {
    real_.emplace(model_, InputsForSites(model_, options_.request), options_.trial.plan,
                  options_.memory_budget);
  }
  const Inputs real = real_->Of(fragment.operands, before);
  const double bytes = BytesToRunOn(fragment.pair.expected, real) + BytesToRunOn(fragment.pair.actual, real);
  if (bytes > static_cast<double>(options_.memory_budget)) return {};
  TrialOptions trial = options_.trial;
  trial.tolerance.rtol = trial.tolerance.atol = std::nullopt;  // The user's bounds are about the outputs.
  if (bytes < kBytesWorthThreads) trial.plan.threads = 1;
  trial.tips_quantizers = false;  // That much noise would excuse a wrong scale.
  const LocalResult on_real = CompareOnReal(fragment, real, trial);
  if (on_real.outcome == LocalResult::kUnchecked || on_real.differs()) return on_real;
  const LocalResult on_extremes =
      CompareOnExtremes(fragment, real, real_->sizes(), trial, options_.request.seed, extremes_work);
  return on_extremes.differs() ? on_extremes : on_real;
}

void SiteChecker::Accept(const Site& site) {
  if (!real_) return;
  for (const Value* value : site.changed) real_->Forget(*value);
  for (const auto& [old, replacement] : site.claims) real_->Share(*old, *replacement);
}

}  // namespace graphweld
