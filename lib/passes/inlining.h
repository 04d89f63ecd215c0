// What inlining a function, a branch and a loop's body have in common.
#pragma once

#include <span>
#include <vector>

#include "rewrite/builder.h"

namespace graphweld {

// Copies `body` next to the node `at`, checks and infers the copy, and gives the values of its outputs.
std::vector<Value*> InlineBody(Builder& builder, const Graph& body, const Node& at,
                               std::span<Value* const> arguments, std::span<const Attribute> attributes = {},
                               const std::string& name_prefix = "");

// Whether a default-domain operator has one definition at both opsets.
bool IsSameAtOpsets(std::string_view op, int a, int b);

}  // namespace graphweld
