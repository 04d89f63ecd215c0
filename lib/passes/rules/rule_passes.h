// The rules, built-in and the user's, as the pipeline sees them. Each file in passes/rules is one pass.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "passes/pipeline/pass.h"

namespace graphweld {

struct RuleSummary {
  std::string name;  // As in Rewrite::name and RewriteLimits::skipped_names. No pass has it.
  Exactness exactness;
  std::string summary;
  std::string pass;  // The pass that runs it; "user_rules" for the user's.
};

// The built-in rules, then the user's. Throws kInput, with file, line and column, on an error in the latter.
std::vector<RuleSummary> ListRules(const PassOptions& options);

// Applies one of those rules wherever it matches.
void RunRule(const PassContext& context, std::string_view rule);

}  // namespace graphweld
