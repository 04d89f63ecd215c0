// Following the elements of small integer tensors as expressions, which is how shapes are computed in a
// graph.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "graph/type.h"

namespace graphweld {

// Whether tensors of this type can have their elements tracked.
bool IsTrackable(const Type& type);

// A fresh unknown that may be any value of the type.
Expr AnyValueOf(ElementType type);

// The elements of a trackable tensor, as unknowns where nothing is known about them.
std::optional<std::vector<Expr>> ElementsOf(const Type& type);

// `type` with these elements, if it is trackable. One that may not fit the element type becomes an unknown.
// Sizes computed from dimensions are taken to fit 32 bits, as TensorFlow's exports need them to.
Type WithElements(Type type, std::vector<Expr> elements);

// The type of a result that only selects among the elements of `source`. To find which, `move` is applied to
// a tensor of their positions; it is called only where there is something to track.
Type Rearranged(const Type& source, Shape shape, const std::function<Tensor(const Tensor&)>& move);

// The shape that a rank-1 operand spells out. Empty when not even its length is known.
std::optional<Shape> ShapeSpelledBy(const Type& operand);

// `rank` unrelated dimensions; empty for a negative rank.
std::optional<Shape> UnknownShape(int rank);

}  // namespace graphweld
