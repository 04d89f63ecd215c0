// What verification found.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "verify/inputs.h"

namespace graphweld {

enum class VerificationStatus { kSkipped, kUnverified, kFailed, kPassed };
std::string_view NameOf(VerificationStatus status);

// Two tensors of one name that should agree and do not.
struct Mismatch {
  std::string tensor;
  std::string detail;  // "element 3 is 0.73, not 0.46"
};

struct InputSetRecord {
  std::string description;  // "negative values"
  NamedShapes shapes;
};

struct UnvariedOutput {
  std::string name;
  std::string always;  // "0", "empty", "NaN or infinite" or "the same".
};

// What the comparison did and did not see.
struct Coverage {
  int64_t input_sets_refused = 0;
  // Compared where they stand. Between two files, these count the places where the graphs differ.
  int64_t rewrites_checked = 0, rewrites_unchecked = 0;
  std::vector<UnvariedOutput> unvaried_outputs;
  std::vector<std::string> untaken_branches;
};

struct Verification {
  VerificationStatus status = VerificationStatus::kSkipped;
  std::string reason;  // Why it failed, or why it is unverified and which flag would help.
  std::string method;  // "whole model", "regions" or "rewrites"; empty when nothing was compared.
  std::vector<InputSetRecord> input_sets;  // Those that were compared.
  // Over all outputs and input sets. The relative one is against the output's largest magnitude.
  std::optional<double> max_absolute_error, max_relative_error;
  std::optional<Mismatch> first_difference;
  std::optional<int> failed_set;   // See VerifyOptions::only_set.
  std::vector<std::string> notes;  // What the comparison did not reach.
  Coverage coverage;
  std::string too_costly;  // Why the original was given up on the inputs that timing would use, if it was.
};

// A rewrite that was rolled back, or a variant that was rejected.
struct FailedOptimization {
  std::string name;
  std::vector<std::string> nodes;
  std::string error;
};

}  // namespace graphweld
