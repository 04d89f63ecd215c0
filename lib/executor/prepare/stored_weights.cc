#include "executor/prepare/stored_weights.h"

#include <algorithm>

#include "ops/schema/op.h"

namespace graphweld {
namespace {

bool MultipliesByStoredForm(const Use& use) {
  const Node& node = *use.node;
  if (use.index != 1 || node.graph->owner) return false;
  const int rank = node.input(1)->type.rank();
  if (node.Is("MatMul")) return rank == 2;
  if (node.Is("Gemm"))
    return Op(node).FindFloat("alpha") == 1 && (!node.input(2) || Op(node).FindFloat("beta") == 1);
  // Folding a BatchNormalization into the filters saves a step, and needs them as floats.
  const Node* next = node.output() ? node.output()->SoleUser() : nullptr;
  return node.Is("Conv") && rank <= 4 && !(next && next->Is("BatchNormalization"));
}

}  // namespace

const Value* StoredFormOf(const Value& value) {
  const Node* cast = value.ProducedBy("Cast");
  if (!cast || value.type.element != ElementType::kFloat32) return nullptr;
  const Tensor& stored = cast->input(0)->constant;
  const bool is_half = stored.type() == ElementType::kFloat16 || stored.type() == ElementType::kBfloat16;
  return is_half && stored.size() > 0 && std::ranges::all_of(value.uses, MultipliesByStoredForm)
             ? cast->input(0)
             : nullptr;
}

Tensor Widened(const Tensor& stored) {
  if (stored.type() == ElementType::kFloat32) return stored;
  Tensor floats(ElementType::kFloat32, stored.dims());
  std::ranges::transform(stored.values<uint16_t>(), floats.mutable_values<float>().begin(),
                         stored.type() == ElementType::kFloat16 ? Float16ToFloat : Bfloat16ToFloat);
  return floats;
}

}  // namespace graphweld
