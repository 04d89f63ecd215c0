// Lowering a model's opset. It is not a pass, since no part of it can be skipped, but each node that it
// replaces is a rewrite, which is logged and checked like any other.
#pragma once

#include <string>
#include <vector>

#include "rewrite/rewriter.h"

namespace graphweld {

inline constexpr int kLowestOpset = 11;

// Local functions must have been inlined. Also lowers the IR version. Returns warnings. Throws kUsage, or
// kUnsupported with a node that cannot be lowered and the least opset that holds the model.
std::vector<std::string> LowerOpset(Rewriter& rewriter, int opset);

// Lowers only the nodes that are newer than the model's opset. Returns why one cannot be; empty if all were.
std::string LowerNewerNodes(Rewriter& rewriter);

}  // namespace graphweld
