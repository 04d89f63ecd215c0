// The functions that rules may call. Infix operators are functions named by their symbols.
#pragma once

#include <span>
#include <string_view>

#include "rewrite/language/rule_value.h"

namespace graphweld {

struct RuleCall {
  const Model& model;
  Builder* builder;  // Null outside `replace`.
  std::span<const RuleValue> arguments;
  const RuleValue& operator[](size_t index) const { return arguments[index]; }
};

struct RuleFunction {
  std::string_view name;
  std::string_view signature;  // As docs/rules.md lists it.
  int fewest_arguments, most_arguments;
  RuleValue (*call)(const RuleCall&);
  bool builds = false;  // Makes nodes.
};

std::span<const RuleFunction> AllRuleFunctions();
const RuleFunction* FindRuleFunction(std::string_view name);

}  // namespace graphweld
