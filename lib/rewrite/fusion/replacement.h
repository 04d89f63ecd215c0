// Builds the replacement for a match, and proves that it may stand in for the root.
#pragma once

#include "rewrite/builder.h"
#include "rewrite/fusion/matcher.h"

namespace graphweld {

// Throws a Refusal unless the result has the root's type and shape and the model's constants hardly grow.
void BuildReplacement(Builder& builder, const Rule& rule, Match& match);

}  // namespace graphweld
