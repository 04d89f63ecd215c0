// What the recognisers share: reading the nodes above a value, and building on it without repeating a node.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "passes/layout/rearrangement.h"
#include "rewrite/builder.h"

namespace graphweld {

// A float constant of one element.
std::optional<double> ScalarOf(const Value* value);

// value = operand * factor, by a Mul or a Div that does not change the shape.
struct Scaling {
  Value* operand;
  double factor;
};
std::optional<Scaling> ScalingOf(const Value& value);

// The operand of a Transpose with this permutation; otherwise null.
Value* TransposedFrom(const Value& value, const Permutation& permutation);
// Of the attribute `axis`, from the front.
int AxisOf(const Node& node);

// Each position of an operand along one axis, several times in a row, as in NumPy's repeat.
struct Repetition {
  Value* operand;  // It has the elements of `shape`, but perhaps further axes of size 1.
  Shape shape;
  int64_t times;
  std::vector<Node*> nodes;
};
std::optional<Repetition> RepetitionOf(const Value& value, int axis);

// The node that is there already, if one has this operator, these operands and these attributes.
Node* MakeOnce(Builder& builder, std::string op, std::vector<Value*> inputs,
               std::vector<Attribute> attributes = {}, int output_count = 1);
// `value` in another shape, from before any views that lead to it.
Value* ViewOnce(Builder& builder, Value* value, const Shape& shape);
// The inputs of a graph and of those around it. The shape of a computed tensor could close a cycle, and would
// keep that tensor from being fused.
std::vector<Value*> SizeSources(const Graph& graph);
// ViewAs for any shape without empty axes. Sizes that no constant target can say are read from `sources`.
Value* ViewWithSizes(Builder& builder, Value* value, const Shape& shape, std::span<Value* const> sources);
// A Transpose, merged with one that leads to `value`.
Value* PermuteOnce(Builder& builder, Value* value, Permutation permutation);
// Broadcasts `value` to `shape`, which has its rank. Sizes that are not constants are read from `sources`.
Value* ExpandOnce(Builder& builder, Value* value, const Shape& shape, std::span<Value* const> sources);

// With leading axes of size 1.
Shape WithRank(Shape shape, int rank);

}  // namespace graphweld
