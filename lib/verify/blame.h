// Optimizes and verifies. A rewrite that differs where it stands is left out, and so is one that bisection
// finds to change the outputs.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "passes/pipeline/pipeline.h"
#include "verify/verifier.h"

namespace graphweld {

struct CheckedRewrite {
  Model model;
  PipelineResult result;
  Verification verification;  // Failed only when no rewrite could be blamed; the model is then wrong.
  std::vector<FailedOptimization> left_out;
};

CheckedRewrite RewriteAndVerify(const Model& original, Pipeline pipeline, const VerifyOptions& options,
                                const std::function<void(const std::string& activity)>& on_activity = {});

}  // namespace graphweld
