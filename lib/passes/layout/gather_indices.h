// A Gather gives its result the shape of its indices, so it can do the work of a view as well.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "passes/pipeline/pass.h"

namespace graphweld {

// The shape of the indices with which a Gather along `axis` of `data` gives `result`, if there is a fixed
// one.
std::optional<Dims> IndexDimsFor(const Shape& data, int axis, const Shape& result);

// The same for a node; empty unless it is a Gather whose indices are a constant that is its own, or within
// the budget.
std::optional<Dims> IndexDimsFor(const Node& gather, const Shape& result, int64_t budget);
Value* GatherWithIndexDims(Builder& builder, const Node& gather, const Dims& dims);

// A Gather's constant indices into an axis of this length, none negative. Throws kInput on one out of range.
std::vector<int64_t> PositionsOf(const Node& gather, int64_t length);

// Whether a Gather of rows of this many elements is as fast as moving them in bulk.
bool MovesLongRows(const Expr& row, ElementType element);
// How many bytes of indices a pass may add: the allowance of folding, or half a percent of the weights.
int64_t IndexBudget(const PassContext& context);
// As int32 where that saves more than a few bytes.
Value* IndexConstant(Builder& builder, const Dims& dims, std::span<const int64_t> indices);

}  // namespace graphweld
