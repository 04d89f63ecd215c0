// Skips the rows that no output needs. A classifier reads one token of its last layer, and a generator the
// last token's logits, so that Slice or Gather moves up through the row-wise operators before it.
#pragma once

#include <string>

#include "rewrite/rewriter.h"

namespace graphweld {

// The pass dead_rows. The executor calls it once it has bound the sizes, which lets it through more Reshapes.
void SkipDeadRows(Rewriter& rewriter, const std::string& name);

}  // namespace graphweld
