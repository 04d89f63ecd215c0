// Finds misspelt operators and attributes in a rule, which would otherwise just never match.
#include <algorithm>
#include <string>
#include <vector>

#include "ops/schema/definition.h"
#include "ops/schema/schema.h"
#include "rewrite/language/lexer.h"
#include "rewrite/language/parser.h"
#include "rewrite/language/resolver.h"
#include "support/text.h"

namespace graphweld {
namespace {

void CheckOperator(const Term& term, const std::string& path) {
  if (FirstOpsetWith(term.text, kFirstOpset) == 0) {
    std::vector<std::string> names;
    for (const Operator* op : AllOperators()) names.emplace_back(op->name);
    FailAt(path, term.position,
           StrCat(term.text, " is not a standard operator", Suggestion(term.text, names)));
  }
  std::vector<std::string> known;
  for (int opset = kFirstOpset; opset <= kLastOpset && !term.parameters.empty(); ++opset) {
    const Schema* schema = FindSchema(term.text, opset);
    if (!schema) continue;
    known.insert(known.end(), schema->attributes.begin(), schema->attributes.end());
    known.insert(known.end(), schema->inputs.begin(), schema->inputs.end());
  }
  for (const Term& parameter : term.parameters) {
    const std::string& name = parameter.parameter_name;
    if (std::ranges::find(known, name) != known.end()) continue;
    FailAt(path, parameter.position, StrCat(term.text, " has no attribute ", name, Suggestion(name, known)));
  }
}

void CheckTerm(const Term& term, const std::string& path) {
  if (term.kind == Term::Kind::kOperator) CheckOperator(term, path);
  for (const Term& operand : term.operands) CheckTerm(operand, path);
  for (const Term& parameter : term.parameters) CheckTerm(parameter, path);
}

}  // namespace

void CheckOperators(const Rule& rule, const std::string& path) {
  for (const auto* section : {&rule.match, &rule.conditions, &rule.replace}) {
    for (const Statement& statement : *section) CheckTerm(statement.term, path);
  }
}

}  // namespace graphweld
