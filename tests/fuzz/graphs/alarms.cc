#include "fuzz/graphs/alarms.h"

#include "support/error.h"
#include "verify/blame.h"

namespace graphweld::fuzz {

std::string FindAlarm(const RandomGraph& graph, uint64_t seed) {
  // Spelt out in half precision, a norm or an attention overflows where its fused form does not.
  if (BitsOf(ToleranceFor(graph.model).precision) == 16) return "";
  Pipeline pipeline = DefaultPipeline(2);
  if (seed % 3 == 0 && graph.model.OpsetOf() < 23) pipeline.opset = 23;
  VerifyOptions options{.request = {.seed = seed}, .memory_budget = int64_t{1} << 30};
  options.trial.tolerance.ignores_infinities = true;
  try {
    const CheckedRewrite result = RewriteAndVerify(graph.model, pipeline, options);
    if (!result.left_out.empty()) return StrCat(result.left_out[0].name, ": ", result.left_out[0].error);
    if (result.verification.status == VerificationStatus::kFailed) return result.verification.reason;
    options.compares_tensors = true;
    const Verification files = Verify(graph.model, result.model, options);
    return files.status == VerificationStatus::kFailed ? "verify: " + files.reason : "";
  } catch (const Error& error) {
    if (pipeline.opset != 0 && error.kind() != ErrorKind::kInternal) return "";  // It cannot be raised.
    throw;
  }
}

}  // namespace graphweld::fuzz
