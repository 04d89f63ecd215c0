// The variables of an expression, its symbols and unknowns, and putting other expressions in their place.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "symbolic/expr.h"

namespace graphweld {

// Each once, in the order in which they are met.
std::vector<Expr> VariablesOf(const Expr& expression);

// The expression built anew, and so simplified, from what `replace` gives for each variable.
Expr Substituted(const Expr& expression, const std::function<Expr(const Expr& variable)>& replace);

struct ExprLess {
  bool operator()(const Expr& a, const Expr& b) const { return Expr::Order(a, b) < 0; }
};
using Bindings = std::map<Expr, int64_t, ExprLess>;  // Sizes, by variable.

// Empty when the value depends on a variable that is not bound, on a division by zero, and on overflow.
std::optional<int64_t> ValueOf(const Expr& expression, const Bindings& bindings);

// Whether the last step of the expression is a sum or a product, which are the steps that can overflow.
bool IsSumOrProduct(const Expr& expression);

}  // namespace graphweld
