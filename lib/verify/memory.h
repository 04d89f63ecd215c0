// How much memory running a model takes, and how much there is.
#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace graphweld {

// Half of what the machine, the container and the process's own limit allow.
int64_t DefaultMemoryBudget();

// Zero when its shape is open.
double BytesOfStatic(const Value& value);

// A generous estimate for one plan, from static shapes (see WithShapes).
double BytesToRun(const Model& shaped);

}  // namespace graphweld
