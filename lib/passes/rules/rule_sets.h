// The rules of each pass: those in passes/rules/NAME.rules, the recognizers in C++, and the user's.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "passes/pipeline/pass.h"
#include "rewrite/language/rule.h"

namespace graphweld {

// The first pass that runs rules.
inline constexpr std::string_view kUserRulesPass = "user_rules";

struct RuleSet {
  std::string pass;
  std::vector<Rule> rules;
};

// Parsed on first use.
std::span<const RuleSet> BuiltInRules();
// The rules of the pass "user_rules". Throws kInput on an error in a file, or on a name that is taken.
RuleSet ParseUserRules(const PassOptions& options);

}  // namespace graphweld
