// What a variable or an expression of a rule stands for. Each conversion throws a Refusal where it has no
// answer, which refuses the match.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/graph.h"
#include "rewrite/builder.h"
#include "support/text.h"

namespace graphweld {

template <typename... Pieces>
[[noreturn]] void RefuseMatch(const Pieces&... pieces) {
  throw Refusal{StrCat(pieces...)};
}

// Numbers in double, so that arithmetic on constants rounds once, when its result becomes an operand.
struct Numbers {
  Dims dims;
  std::vector<double> values;
};

// Nothing (an omitted operand), an integer or a truth value, a list of integers, numbers, a string, a value
// of the graph, or a constant that is not in the graph yet.
using RuleValue = std::variant<std::monostate, Expr, std::vector<Expr>, Numbers, std::string, Value*, Tensor>;

inline bool IsAbsent(const RuleValue& value) { return std::holds_alternative<std::monostate>(value); }
inline RuleValue Truth(bool holds) { return Expr(holds); }
inline RuleValue Number(double number) { return Numbers{{}, {number}}; }
bool IsTrue(const RuleValue& value);

const Tensor* FindConstant(const RuleValue& value);
Value& AsGraphValue(const RuleValue& value);
const Node& AsNode(const RuleValue& value);  // The producer.
Shape ShapeOf(const RuleValue& value);
Expr AsExpr(const RuleValue& value);
int64_t AsInteger(const RuleValue& value);
std::vector<Expr> AsList(const RuleValue& value);
Numbers AsNumbers(const RuleValue& value);
double AsNumber(const RuleValue& value);  // Of one element.
// Refuses numbers that the type cannot hold: fractions in integers, overflow and underflow in floats.
Tensor AsTensor(const RuleValue& value, ElementType type);
AttributeValue AsAttribute(const RuleValue& value);

// Whether finite numbers up to this magnitude keep their precision in a float type.
bool FitsRange(double largest_magnitude, ElementType type);

// Elementwise, with broadcasting.
Numbers Combine(const Numbers& a, const Numbers& b, double (*operation)(double, double));
// Proven equal. A single number equals a tensor that holds nothing else, once rounded to the tensor's type.
bool Equal(const RuleValue& a, const RuleValue& b);
// Every element of `actual` is `wanted` to five digits, or as nearly as its type allows.
bool Near(const RuleValue& actual, double wanted);

// A node's attribute, its default, or the input of this name. Axes count from the front where the rank is
// known.
RuleValue ReadParameter(const Node& node, std::string_view name);
RuleValue FromAttribute(const AttributeValue* attribute);

std::string Describe(const RuleValue& value);

}  // namespace graphweld
