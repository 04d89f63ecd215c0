// Merges constants that have the same type, shape and bytes.
#include <algorithm>
#include <vector>

#include "ops/schema/definition.h"
#include "passes/cleanup/representatives.h"
#include "passes/pipeline/entry_points.h"

namespace graphweld {
namespace {

// To avoid saturation on CPUs without VNNI, ONNX Runtime can turn each node's int8 weights and zero point
// into uint8. It then fails to load a model in which two nodes share one.
bool IsSignedQuantized(const Value& constant) {
  return constant.type.element == ElementType::kInt8 &&
         std::ranges::any_of(constant.uses, [](const Use& use) {
           return !use.node->is_standard() || HasTrait(*use.node, kQuantization) ||
                  HasTrait(*use.node, kMovement);
         });
}

}  // namespace

void DuplicateWeightsPass(const PassContext& context) {
  const std::vector<Value*> constants = context.model().Constants();
  Representatives<Value> seen(constants.size());
  for (Value* value : constants) {
    if (value->uses.empty() || value->IsGraphOutput() || IsSignedQuantized(*value)) continue;
    const Tensor tensor = value->constant;
    Value& first = seen.Find(*value, tensor.Hash(), [&](const Value& other) {
      const bool equal = other.constant == tensor;
      other.constant.ReleasePages();
      return equal;
    });
    tensor.ReleasePages();
    if (&first == value) continue;
    context.rewriter.Apply(context.name, *value->uses.front().node,
                           [&](Builder& builder) { builder.ReplaceEqual(*value, &first); });
  }
}

}  // namespace graphweld
