// Reads files in the rule language.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rewrite/language/rule.h"

namespace graphweld {

struct RuleFile {
  std::vector<NamedPattern> patterns;
  std::vector<Rule> rules;
};

// The file may call the patterns in `library` as well as its own. Throws kInput, as "path:line:column:
// cause".
RuleFile ParseRules(std::string_view text, const std::string& path,
                    std::span<const NamedPattern> library = {});

// Checks the names of operators and of their parameters against ONNX's schemas. Throws like ParseRules.
void CheckOperators(const Rule& rule, const std::string& path);

}  // namespace graphweld
