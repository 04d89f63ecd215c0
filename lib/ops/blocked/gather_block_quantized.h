// com.microsoft's GatherBlockQuantized: a Gather from a blocked tensor. Unlike Gather, it gives zeros for an
// index that is out of range.
#pragma once

#include <optional>

#include "ops/blocked/blocked_tensor.h"
#include "ops/schema/definition.h"

namespace graphweld {

inline bool IsGatherBlockQuantized(const Node& node) {
  return node.op == "GatherBlockQuantized" && node.domain == "com.microsoft" && IsUnderstood(node);
}

// The table of a node that inference has accepted, without a copy of its values. Empty unless Op::Known gives
// its operands. It is the standard form too: DequantizeLinear of it, then Gather along `gather_axis`.
std::optional<BlockedTensor> TableOfGatherBlockQuantized(const Op& op);

void InferGatherBlockQuantized(Inference& op);
void EvaluateGatherBlockQuantized(Evaluation& op);

}  // namespace graphweld
