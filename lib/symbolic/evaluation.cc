#include "symbolic/evaluation.h"

#include <algorithm>

#include "symbolic/polynomial.h"

namespace graphweld {
namespace {

bool IsVariable(const Atom& atom) { return atom.kind == Atom::kSymbol || atom.kind == Atom::kUnknown; }
Expr AtomAsExpr(const AtomPointer& atom) { return Polynomial::Make({Summand{1, {atom}}}); }

void CollectVariables(const Expr& expression, std::vector<Expr>& variables) {
  for (const Summand& term : Polynomial::TermsOf(expression)) {
    for (const AtomPointer& atom : term.factors) {
      if (!IsVariable(*atom)) {
        CollectVariables(atom->left, variables);
        CollectVariables(atom->right, variables);
      } else if (const Expr variable = AtomAsExpr(atom); std::ranges::count(variables, variable) == 0) {
        variables.push_back(variable);
      }
    }
  }
}

std::optional<int64_t> AtomValue(const AtomPointer& atom, const Bindings& bindings) {
  if (IsVariable(*atom)) {
    const auto bound = bindings.find(AtomAsExpr(atom));
    return bound == bindings.end() ? std::nullopt : std::optional(bound->second);
  }
  const std::optional<int64_t> a = ValueOf(atom->left, bindings), b = ValueOf(atom->right, bindings);
  if (!a || !b) return std::nullopt;
  switch (atom->kind) {
    case Atom::kFloorDiv:
      return FloorDiv(*a, *b).constant();
    case Atom::kFloorMod:
      return FloorMod(*a, *b).constant();
    case Atom::kMin:
      return std::min(*a, *b);
    case Atom::kMax:
      return std::max(*a, *b);
    default:
      return *a == 1 ? b : a;
  }
}

}  // namespace

std::vector<Expr> VariablesOf(const Expr& expression) {
  std::vector<Expr> variables;
  CollectVariables(expression, variables);
  return variables;
}

std::optional<int64_t> ValueOf(const Expr& expression, const Bindings& bindings) {
  if (expression.is_constant()) return expression.constant();
  Expr sum = 0;
  for (const Summand& term : Polynomial::TermsOf(expression)) {
    Expr product = term.coefficient;
    for (const AtomPointer& atom : term.factors) {
      const std::optional<int64_t> factor = AtomValue(atom, bindings);
      if (!factor) return std::nullopt;
      product = product * *factor;
    }
    sum = sum + product;
  }
  return sum.constant();
}

}  // namespace graphweld
