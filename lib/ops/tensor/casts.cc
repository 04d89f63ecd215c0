// Changes of element type, and Identity.
#include <algorithm>
#include <utility>

#include "ops/infer/tracking.h"
#include "ops/reference/blocks.h"
#include "ops/reference/copy.h"
#include "ops/schema/families.h"
#include "support/error.h"

namespace graphweld {
namespace {

ElementType TargetOf(const Op& op) {
  const std::optional<ElementType> type = ElementTypeFromNumber(op.Int("to"));
  Require(type.has_value(), "to is ", op.Int("to"), ", which names no element type");
  return *type;
}

Expr IsNonZero(const Expr& value) {
  if (value == 0) return 0;
  return ProvenDifferent(value, 0) ? 1 : AnyValueOf(ElementType::kBool);
}

void InferConversion(Inference& op, ElementType target) {
  const Type& x = op.input(0);
  Type type = Type::OfTensor(target, x.shape);
  if (!IsTrackable(type)) return op.Set(0, std::move(type));
  if (const Tensor known = op.Known(0); known && IsPlain(known.type()))
    return op.Set(0, Type::Of(Converted(known, target)));
  if (!x.elements) return op.Set(0, std::move(type));
  std::vector<Expr> elements = *x.elements;
  if (target == ElementType::kBool && x.element != target)
    std::ranges::transform(elements, elements.begin(), IsNonZero);
  op.Set(0, WithElements(std::move(type), std::move(elements)));
}

void EvaluateConversion(Evaluation& op, ElementType target) {
  const std::string mode = op.String("round_mode");
  Require(mode.empty() || mode == "up" || mode == "down" || mode == "nearest", "round_mode is \"", mode,
          "\", not up, down or nearest");
  const Narrowing::Direction direction = mode == "down"      ? Narrowing::kDown
                                         : mode == "nearest" ? Narrowing::kNearest
                                                             : Narrowing::kUp;
  op.Set(0, Converted(op.input(0), target, {op.FindInt("saturate").value_or(1) != 0, direction}));
}

void EvaluateBitCast(Evaluation& op) {
  const Tensor& x = op.input(0);
  const ElementType target = TargetOf(op);
  RequireNumeric(x.type());
  RequireNumeric(target);
  Require(BitsOf(x.type()) == BitsOf(target), NameOf(x.type()), " and ", NameOf(target), " differ in width");
  Tensor result(target, x.dims());
  std::ranges::copy(x.bytes(), result.mutable_bytes().begin());
  op.Set(0, std::move(result));
}

constexpr Operator kCastOperators[] = {
    {"Cast", kElementwise, [](Inference& op) { InferConversion(op, TargetOf(op)); },
     [](Evaluation& op) { EvaluateConversion(op, TargetOf(op)); }},
    {"CastLike", 0, [](Inference& op) { InferConversion(op, op.input(1).element); },
     [](Evaluation& op) { EvaluateConversion(op, op.input(1).type()); }},
    {"BitCast", kElementwise, [](Inference& op) { op.Set(0, TargetOf(op), op.input(0).shape); },
     EvaluateBitCast},
    {"Identity", kView | kMovement, [](Inference& op) { op.Set(0, op.input(0)); },
     [](Evaluation& op) { op.Set(0, op.datum(0)); }},
};

}  // namespace

OperatorFamily CastOperators() { return kCastOperators; }

}  // namespace graphweld
