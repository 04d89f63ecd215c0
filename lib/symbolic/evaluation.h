// The value of an expression once its symbols and unknowns have sizes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "symbolic/expr.h"

namespace graphweld {

struct ExprLess {
  bool operator()(const Expr& a, const Expr& b) const { return Expr::Order(a, b) < 0; }
};
// Each key is a variable: a single symbol or unknown.
using Bindings = std::map<Expr, int64_t, ExprLess>;

std::vector<Expr> VariablesOf(const Expr& expression);  // Each once.

// Empty when a variable is not bound, on a division by zero, and on overflow.
std::optional<int64_t> ValueOf(const Expr& expression, const Bindings& bindings);

}  // namespace graphweld
