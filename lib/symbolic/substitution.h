// The variables of an expression, its symbols and unknowns, and putting other expressions in their place.
#pragma once

#include <functional>
#include <vector>

#include "symbolic/expr.h"

namespace graphweld {

// Each once, in the order in which they are met.
std::vector<Expr> VariablesOf(const Expr& expression);

// The expression built anew, and so simplified, from what `replace` gives for each variable.
Expr Substituted(const Expr& expression, const std::function<Expr(const Expr& variable)>& replace);

// Whether the last step of the expression is a sum or a product, which are the steps that can overflow.
bool IsSumOrProduct(const Expr& expression);

}  // namespace graphweld
