// Evaluates the expressions of a rule: its conditions, and with a Builder its replacement.
#pragma once

#include <vector>

#include "rewrite/language/rule.h"
#include "rewrite/language/rule_value.h"

namespace graphweld {

// By slot. A variable that the match did not reach is absent.
using Bindings = std::vector<RuleValue>;

// Every method throws a Refusal, or an Error for constants that do not fit together.
class Evaluator {
 public:
  // `fallback` is the element type of a number that stands beside no tensor.
  Evaluator(const Model& model, const Rule& rule, Bindings& bindings, Builder* builder = nullptr,
            ElementType fallback = ElementType::kUnknown)
      : model_(model), rule_(rule), bindings_(bindings), builder_(builder), fallback_(fallback) {}

  RuleValue Evaluate(const Term& term);
  void Assign(const Statement& statement);
  // Null for an absent value.
  Value* Operand(const RuleValue& value, ElementType type, const Value* replaces = nullptr);

 private:
  std::vector<RuleValue> EvaluateAll(const std::vector<Term>& terms);
  RuleValue EvaluateList(const Term& term);
  std::vector<Value*> Operands(const Term& call, const Node* original);
  void SetParameters(const Term& call, const std::string& op, std::vector<Value*>& inputs,
                     std::vector<Attribute>& attributes);
  std::vector<Value*> Make(const Term& call, int output_count);
  Value* Remake(const Term& call);

  const Model& model_;
  const Rule& rule_;
  Bindings& bindings_;
  Builder* builder_;
  ElementType fallback_;
};

}  // namespace graphweld
