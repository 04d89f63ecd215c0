#include "verify/blame.h"

#include <algorithm>

#include "support/text.h"

namespace graphweld {
namespace {

// A rule that is wrong in this many places is left out everywhere, as each place costs a bisection.
constexpr int kStrikes = 3;
constexpr size_t kMostBlamed = 60;

CheckedRewrite Replay(const Model& original, Pipeline pipeline, int64_t max_rewrites,
                      const std::function<void(const std::string&)>& on_pass = {}) {
  pipeline.limits.max_rewrites = max_rewrites;
  CheckedRewrite replay{original.Clone()};
  replay.result = RunPipeline(replay.model, pipeline, on_pass);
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

}  // namespace

CheckedRewrite RewriteAndVerify(const Model& original, Pipeline pipeline, const VerifyOptions& options,
                                const std::function<void(const std::string&)>& on_activity) {
  std::vector<FailedOptimization> left_out;
  for (;;) {
    CheckedRewrite attempt = Replay(original, pipeline, -1, on_activity);
    attempt.verification = Verify(original, attempt.model, options);
    attempt.left_out = left_out;
    if (!attempt.verification.failed_set || left_out.size() == kMostBlamed) return attempt;

    if (on_activity) on_activity("looking for the rewrite at fault");
    VerifyOptions focused = options;
    focused.only_set = attempt.verification.failed_set;
    focused.on_progress = nullptr;
    const int64_t count = Bisect(original, pipeline, std::ssize(attempt.result.rewrites), focused);
    if (count == 0) return attempt;  // Raising the opset is at fault, and cannot be left out.

    const CheckedRewrite wrong = Replay(original, pipeline, count);
    const Rewrite& culprit = wrong.result.rewrites.back();
    left_out.push_back(Describe(original, wrong, focused));
    pipeline.limits.skipped_sites.insert(culprit.site);
    if (std::ranges::count(left_out, culprit.name, &FailedOptimization::name) == kStrikes) {
      pipeline.limits.skipped_names.insert(culprit.name);
      left_out.back().error += "; left out everywhere";
    }
  }
}

}  // namespace graphweld
