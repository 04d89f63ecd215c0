#include "ops/reference/folding.h"

#include "ops/reference/interpreter.h"
#include "ops/schema/definition.h"

namespace graphweld {

Tensor ValueFromType(const Type& type) {
  if (!type.elements && type.StaticSize() != 0) return {};
  const std::optional<Dims> dims = type.StaticDims();
  const auto values = type.elements ? ToConstants(*type.elements) : Dims();
  return dims && values && IsPlain(type.element) ? Tensor::FromInts(type.element, *dims, *values) : Tensor();
}

std::optional<std::vector<Datum>> EvaluateIfKnown(const Model& model, const Node& node) {
  std::vector<Datum> operands;
  for (const Value* input : node.inputs) {
    Tensor known = !input ? Tensor() : input->is_constant() ? input->constant : ValueFromType(input->type);
    if (input && !known) return std::nullopt;
    operands.emplace_back(std::move(known));
  }
  if (!node.Subgraphs().empty() || !IsDeterministic(node)) return std::nullopt;
  return EvaluateNode(model, node, operands);
}

}  // namespace graphweld
