// The loop of every layout pass.
#pragma once

#include <functional>

#include "passes/pipeline/pass.h"
#include "support/error.h"

namespace graphweld {

// Visits the standard nodes. One whose parameters cannot be read is passed over: it cannot run, but may lie
// in a branch that is never taken.
inline void ForEachStandardNode(const PassContext& context, const std::function<void(Node&)>& visit) {
  context.rewriter.ForEachNode([&](Node& node) {
    if (!node.is_standard() || !node.input(0) || !node.output()) return;
    try {
      visit(node);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kInput && error.kind() != ErrorKind::kLimit) throw;
    }
  });
}

// Replaces the node's first output with what `build` makes, which is equal to it whatever the shapes are.
inline bool ReplaceResult(const PassContext& context, Node& node,
                          const std::function<Value*(Builder&)>& build) {
  return context.rewriter.Apply(
      context.name, node, [&](Builder& builder) { builder.ReplaceEqual(*node.output(), build(builder)); });
}

}  // namespace graphweld
