// What inlining a function, a branch and a loop's body have in common: graph/inlining.h, with checks.
#pragma once

#include <span>
#include <vector>

#include "rewrite/builder.h"

namespace graphweld {

// Copies `body` next to the node `at`, checks and infers the copy, and gives the values of its outputs.
std::vector<Value*> InlineBody(Builder& builder, const Graph& body, const Node& at,
                               std::span<Value* const> arguments, std::span<const Attribute> attributes = {},
                               const std::string& name_prefix = "");

// Whether the node has an attribute that is kept as bytes, and may hold graphs whose references are not seen.
bool HidesGraphs(const Node& node);

// Whether a default-domain operator has one definition at both opsets.
bool IsSameAtOpsets(std::string_view op, int a, int b);

}  // namespace graphweld
