// The rules of each pass: those in passes/rules/NAME.rules, the recognisers in C++, and the user's.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "passes/pass.h"
#include "rewrite/rule.h"

namespace graphweld {

// The first pass that runs rules.
inline constexpr std::string_view kUserRulesPass = "user_rules";

struct RuleChapter {
  std::string pass;
  std::vector<Rule> rules;
};

// Parsed on first use.
std::span<const RuleChapter> BuiltInRules();
// The pass "user_rules". Throws kInput on an error in a file, or on a name that is taken.
RuleChapter ParseUserRules(const PassOptions& options);

}  // namespace graphweld
