// What the readers of a value tell about it, where its producer tells nothing.
#pragma once

#include "graph/graph.h"

namespace graphweld {

// The element type that a reader's schema ties to another of its operands, as a Conv's input is tied to its
// weights; also through readers that keep the type. Unknown if there is none.
ElementType ElementTypeImpliedByReaders(const Value& value);

}  // namespace graphweld
