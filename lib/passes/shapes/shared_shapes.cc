// Merges shape tensors whose elements are the same symbolic expressions, however they are computed.
#include <vector>

#include "graph/traversal.h"
#include "passes/cleanup/representatives.h"
#include "passes/pipeline/entry_points.h"

namespace graphweld {

void SharedShapesPass(const PassContext& context) {
  Representatives<Value> seen(context.rewriter.Nodes().size());
  // Strictly producers first: an earlier tensor cannot depend on the one that it replaces.
  for (Node* node : std::vector(context.rewriter.Nodes())) {
    for (Value* value : node->outputs) {
      if (!value || !value->alive || !value->type.elements || value->IsGraphOutput()) continue;
      uint64_t hash = value->type.rank();
      for (const Expr& element : *value->type.elements) hash = MixHash(hash, element.Hash());
      Value& first = seen.Find(*value, hash, [&](const Value& other) {
        return other.type == value->type && IsVisible(other, *node->graph);
      });
      if (&first == value) continue;
      context.rewriter.Apply(context.name, *node, [&](Builder& builder) { builder.Replace(*value, &first); });
    }
  }
}

}  // namespace graphweld
