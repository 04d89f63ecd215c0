// A Cast that loses nothing is not needed before another Cast, even with data movement between them.
#include <algorithm>

#include "passes/layout/rearrangement.h"
#include "passes/layout/visit.h"
#include "passes/pipeline/entry_points.h"

namespace graphweld {
namespace {

constexpr size_t kMostMoves = 8;

// The bits of a magnitude that are kept exactly.
int PrecisionOf(ElementType type) {
  switch (type) {
    case ElementType::kBool:
      return 1;
    case ElementType::kBfloat16:
      return 8;
    case ElementType::kFloat16:
      return 11;
    case ElementType::kFloat32:
      return 24;
    case ElementType::kFloat64:
      return 53;
    default:
      return BitsOf(type) - !IsUnsigned(type);
  }
}

bool HoldsAll(ElementType wide, ElementType narrow) {
  if (wide == narrow || narrow == ElementType::kBool) return true;
  if (IsFloat(narrow)) return IsFloat(wide) && BitsOf(wide) > BitsOf(narrow);
  return PrecisionOf(wide) >= PrecisionOf(narrow) && (IsUnsigned(narrow) || !IsUnsigned(wide));
}

bool CanSkip(ElementType from, ElementType middle, ElementType to) {
  if (!IsPlain(from) || !IsPlain(middle) || !IsPlain(to) || !HoldsAll(middle, from)) return false;
  // An integer that does not fit wraps, which it need not do once it has been a float.
  return !(IsInteger(from) && IsFloat(middle) && IsInteger(to)) || HoldsAll(to, from);
}

// Those that runtimes have for every element type.
bool MovesAnyType(const Node* node) {
  return node && (IsView(node) || node->Is("Transpose") || node->Is("Slice") || node->Is("Gather"));
}

void MergeCast(const PassContext& context, Node& second) {
  std::vector<const Node*> moves;  // Backwards.
  Value* value = second.input(0);
  for (; moves.size() < kMostMoves && value->SoleUser() && MovesAnyType(value->producer);
       value = moves.back()->input(0))
    moves.push_back(value->producer);
  const Node* first = value->ProducedBy("Cast");
  if (!first) return;
  const ElementType from = first->input(0)->type.element, to = second.output()->type.element;
  if (!CanSkip(from, value->type.element, to) || (!moves.empty() && from != to && !value->SoleUser())) return;
  ReplaceResult(context, second, [&](Builder& builder) {
    Value* result = first->input(0);
    for (auto move = moves.rbegin(); move != moves.rend(); ++move) {
      std::vector<Value*> inputs = (*move)->inputs;
      inputs[0] = result;
      result = builder.Remake(**move, std::move(inputs))->output();
    }
    return from == to ? result : builder.Remake(second, {result})->output();
  });
}

}  // namespace

void CastChainsPass(const PassContext& context) {
  ForEachStandardNode(context, [&](Node& node) {
    if (node.op == "Cast") MergeCast(context, node);
  });
}

}  // namespace graphweld
