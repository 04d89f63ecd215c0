#include "symbolic/substitution.h"

#include <algorithm>

#include "symbolic/polynomial.h"

namespace graphweld {
namespace {

Expr ExprOfAtom(const AtomPointer& atom) { return Polynomial::Make({Summand{1, {atom}}}); }

void CollectVariables(const Expr& expression, std::vector<Expr>& variables) {
  for (const Summand& term : Polynomial::TermsOf(expression)) {
    for (const AtomPointer& atom : term.factors) {
      if (atom->kind != Atom::kSymbol && atom->kind != Atom::kUnknown) {
        CollectVariables(atom->left, variables);
        CollectVariables(atom->right, variables);
      } else if (const Expr variable = ExprOfAtom(atom); std::ranges::count(variables, variable) == 0) {
        variables.push_back(variable);
      }
    }
  }
}

Expr SubstitutedAtom(const AtomPointer& atom, const std::function<Expr(const Expr&)>& replace) {
  if (atom->kind == Atom::kSymbol || atom->kind == Atom::kUnknown) return replace(ExprOfAtom(atom));
  const Expr left = Substituted(atom->left, replace), right = Substituted(atom->right, replace);
  switch (atom->kind) {
    case Atom::kFloorDiv:
      return FloorDiv(left, right);
    case Atom::kFloorMod:
      return FloorMod(left, right);
    case Atom::kMin:
      return Min(left, right);
    case Atom::kMax:
      return Max(left, right);
    default:
      return Broadcast(left, right);
  }
}

}  // namespace

std::vector<Expr> VariablesOf(const Expr& expression) {
  std::vector<Expr> variables;
  CollectVariables(expression, variables);
  return variables;
}

Expr Substituted(const Expr& expression, const std::function<Expr(const Expr&)>& replace) {
  Expr sum = 0;
  for (const Summand& term : Polynomial::TermsOf(expression)) {
    Expr product = term.coefficient;
    for (const AtomPointer& atom : term.factors) product = product * SubstitutedAtom(atom, replace);
    sum = sum + product;
  }
  return sum;
}

std::optional<int64_t> ValueOf(const Expr& expression, const Bindings& bindings) {
  const auto size_of = [&](const Expr& variable) {
    const auto bound = bindings.find(variable);
    return bound == bindings.end() ? variable : Expr(bound->second);
  };
  return Substituted(expression, size_of).constant();
}

bool IsSumOrProduct(const Expr& expression) {
  if (expression.is_constant()) return false;
  const std::vector<Summand> terms = Polynomial::TermsOf(expression);
  return terms.size() > 1 || terms[0].coefficient != 1 || terms[0].factors.size() > 1;
}

}  // namespace graphweld
