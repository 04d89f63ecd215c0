// Lowers the precision of a float model, and says what that cost.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "executor/plan.h"
#include "precision/precision_report.h"
#include "verify/verdict.h"

namespace graphweld {

struct PrecisionContext {
  PlanOptions plan;        // The threads and the target. The number of threads does not change the result.
  InputRequest request;    // For generated inputs.
  std::string unrunnable;  // Why the model must not be run on generated inputs; empty if it may.
  std::function<void(std::string_view activity, int64_t done, int64_t total)> progress;
};

struct PrecisionOutcome {
  Model model;
  PrecisionReport report;
  std::vector<FailedOptimization> left_out;  // Layers past their bounds stay in float32.
  std::vector<std::string> notes;
  std::string refusal;  // Why the model must not be written: it breaks `max_error`, or gives NaN.
};

// The model is inferred, and has at least the opset that LeastOpsetFor gives. Throws kInput if no sample can
// be used, and kUnsupported if int8 is asked of a model that cannot be run.
PrecisionOutcome LowerPrecision(Model model, const PrecisionOptions& options,
                                const PrecisionContext& context);

}  // namespace graphweld
