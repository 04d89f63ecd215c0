// The limits on local functions, with which a small file can describe a vast graph.
#pragma once

#include "graph/graph.h"

namespace graphweld {

inline constexpr int kMaxCallDepth = 100;
// The nodes that all calls together bring in, the calls among them too.
inline constexpr int64_t kMaxCalledNodes = 4'000'000;

// Throws kInput on recursion, and kLimit on too many functions, or calls that nest too deeply or expand too
// far.
void ValidateCalls(const Model& model);

}  // namespace graphweld
