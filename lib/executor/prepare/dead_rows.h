// Skips the rows that no output needs. A classifier reads one token of its last layer, and a generator the
// last token's logits, so that Slice or Gather moves up through the row-wise operators before it.
#pragma once

#include "graph/graph.h"

namespace graphweld {

// For the plan's own copy of a model: only values with static shapes are narrowed, and nodes are added.
void SkipDeadRows(Model& model);

}  // namespace graphweld
