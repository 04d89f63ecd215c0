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

// Whether every variable is a dimension, and none the value of an integer that the model is given.
bool IsMadeOfSizes(const Expr& value);

// Whether arithmetic in this type gives the expression's value. Data may be any number, but what is computed
// from sizes with modest factors is taken to fit int32 and int64, as TensorFlow's exports need it to.
bool FitsWithoutWrapping(const Expr& value, ElementType type);

// `type` with these elements, if it is trackable. One that may not fit the element type becomes an unknown.
Type WithElements(Type type, std::vector<Expr> elements);

// The type of a result that only selects among the elements of `source`. To find which, `move` is applied to
// a tensor of their positions; it is called only where there is something to track.
Type Rearranged(const Type& source, Shape shape, const std::function<Tensor(const Tensor&)>& move);

// The shape that a rank-1 operand spells out. Empty when not even its length is known.
std::optional<Shape> ShapeSpelledBy(const Type& operand);

// `rank` unrelated dimensions; empty for a negative rank.
std::optional<Shape> UnknownShape(int rank);

}  // namespace graphweld
