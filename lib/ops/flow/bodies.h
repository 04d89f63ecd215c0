// What the operators with subgraphs and those on sequences share.
#pragma once

#include <optional>
#include <span>

#include "ops/schema/definition.h"

namespace graphweld {

// The subgraph in this attribute, which the node must have.
Graph& BodyOf(const Op& op, std::string_view attribute);

// What holds for a value that has one of two types.
Type EitherType(const Type& a, const Type& b);

// Joins tensors of one shape along a new axis. Without any, the result has the static dimensions of `each`,
// and zero for the others.
Tensor Stacked(std::span<const Tensor> parts, int64_t axis, const Type& each);

// The floating-point operations of one run of the graph; empty when some node's count is unknown.
std::optional<double> GraphFlops(const Graph& graph);

}  // namespace graphweld
