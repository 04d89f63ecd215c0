#include "verify/blame.h"

#include <algorithm>

#include "support/text.h"
#include "verify/rewrite_checker.h"

namespace graphweld {
namespace {

// A rule that is wrong in this many places is left out everywhere.
constexpr int kStrikes = 3;
constexpr size_t kMostBlamed = 60;

CheckedRewrite Replay(const Model& original, Pipeline pipeline, int64_t max_rewrites) {
  pipeline.limits.max_rewrites = max_rewrites;
  CheckedRewrite replay{original.Clone()};
  replay.result = RunPipeline(replay.model, pipeline);
  return replay;
}

// The fewest rewrites after which the models differ, as they do after `count`.
int64_t Bisect(const Model& original, const Pipeline& pipeline, int64_t count, VerifyOptions options) {
  options.locates = false;
  int64_t good = -1, bad = count;
  while (bad - good > 1) {
    const int64_t middle = good + (bad - good) / 2;
    const Verification found = Verify(original, Replay(original, pipeline, middle).model, options);
    (found.status == VerificationStatus::kFailed ? bad : good) = middle;
  }
  return bad;
}

FailedOptimization Describe(const Model& original, const CheckedRewrite& wrong,
                            const VerifyOptions& options) {
  const Rewrite& rewrite = wrong.result.rewrites.back();
  FailedOptimization failure{rewrite.name, {}, Verify(original, wrong.model, options).reason};
  std::vector<int> ids = rewrite.erased;
  std::ranges::sort(ids);
  for (int id : ids) failure.nodes.push_back(wrong.model.node(id).Label());
  if (ids.empty()) failure.nodes.push_back(rewrite.site.substr(StrCat(rewrite.name, " at ").size()));
  return failure;
}

void LeaveOut(RefusedRewrite wrong, RewriteLimits& limits, std::vector<FailedOptimization>& left_out) {
  const std::string name = wrong.failure.name;
  if (limits.skipped_names.contains(name)) return;
  limits.skipped_sites.insert(std::move(wrong.site));
  left_out.push_back(std::move(wrong.failure));
  if (std::ranges::count(left_out, name, &FailedOptimization::name) < kStrikes) return;
  limits.skipped_names.insert(name);
  left_out.back().error += "; left out everywhere";
}

}  // namespace

CheckedRewrite RewriteAndVerify(const Model& original, Pipeline pipeline, const VerifyOptions& options,
                                const std::function<void(const std::string&)>& on_activity) {
  RewriteChecker checker(pipeline, options);
  std::vector<FailedOptimization> left_out;
  for (;;) {
    CheckedRewrite attempt{original.Clone()};
    RewriteChecks checks;
    attempt.result = checker.Run(attempt.model, pipeline, checks, on_activity);
    // The pipeline starts again without them, so that a replay needs no checks to make the same rewrites.
    for (RefusedRewrite& refused : checks.refused) LeaveOut(std::move(refused), pipeline.limits, left_out);
    if (!checks.refused.empty()) continue;

    attempt.verification = Verify(original, attempt.model, options);
    attempt.verification.coverage.rewrites_checked = checks.checked;
    attempt.verification.coverage.rewrites_unchecked = std::ssize(attempt.result.rewrites) - checks.checked;
    attempt.left_out = left_out;
    if (!attempt.verification.failed_set || left_out.size() >= kMostBlamed) return attempt;

    if (on_activity) on_activity("looking for the rewrite at fault");
    VerifyOptions focused = options;
    focused.only_set = attempt.verification.failed_set;
    focused.on_progress = nullptr;
    const int64_t count = Bisect(original, pipeline, std::ssize(attempt.result.rewrites), focused);
    if (count == 0) return attempt;  // Raising the opset is at fault, and cannot be left out.

    const CheckedRewrite wrong = Replay(original, pipeline, count);
    LeaveOut({wrong.result.rewrites.back().site, Describe(original, wrong, focused)}, pipeline.limits,
             left_out);
  }
}

}  // namespace graphweld
