// Small questions about a node's operands that several families ask.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ops/schema/definition.h"

namespace graphweld {

// The shape of an input that must have this rank; unknowns where even that is not known.
Shape ShapeOfRank(const Inference& op, int index, int rank);

// Unifies two dimensions. Throws kInput, naming `what`, when they are proven to differ.
Expr Agree(const Expr& a, const Expr& b, std::string_view what);

// The dimensions of each input; none for an omitted one.
std::vector<Dims> OperandDims(const Evaluation& op);
// The same from the IR's types; empty unless all are static.
std::optional<std::vector<Dims>> StaticOperandDims(const Op& op);

// The elements of an input, which must be `count`; for an omitted input, `count` zeros.
std::vector<double> DoublesOrZeros(const Evaluation& op, int index, int64_t count);

// `factor` operations for each element of output 0.
std::optional<double> FlopsPerOutput(const Op& op, double factor);
template <int kFactor>
std::optional<double> FlopsPerElement(const Op& op) {
  return FlopsPerOutput(op, kFactor);
}

}  // namespace graphweld
