// Rules that a pattern cannot state, because they follow chains of any length. Each is defined in the file of
// its name and listed in recognizers.cc; the engine runs, lists and explains them like any other rule.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rewrite/rule.h"

namespace graphweld {

struct RecognizerRule {
  std::string pass;
  Rule rule;
};

std::vector<RecognizerRule> RecognizerRules();

}  // namespace graphweld
