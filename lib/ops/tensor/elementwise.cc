#include "ops/tensor/elementwise.h"

#include <algorithm>
#include <utility>

#include "ops/infer/tracking.h"
#include "ops/reference/blocks.h"
#include "ops/reference/broadcast.h"
#include "ops/reference/copy.h"
#include "support/error.h"

namespace graphweld {
namespace {

Expr Combine(const BinaryFunction& function, const Expr& a, const Expr& b, ElementType result) {
  if (a.is_constant() && b.is_constant()) return function.integer(*a.constant(), *b.constant(), false);
  const std::optional<Expr> value = function.symbolic ? function.symbolic(a, b) : std::nullopt;
  return value ? *value : AnyValueOf(result);
}

Type CombineTypes(const BinaryFunction& function, const Type& a, const Type& b) {
  const ElementType operands = a.element != ElementType::kUnknown ? a.element : b.element;
  Type type = Type::OfTensor(function.is_predicate ? ElementType::kBool : operands,
                             BroadcastShapes(a.shape, b.shape));
  if ((!a.elements && !b.elements) || !IsTrackable(type) || !IsTrackable(a) || !IsTrackable(b)) return type;
  std::vector<Expr> elements = BroadcastElements(a, type);
  const std::vector<Expr> right = BroadcastElements(b, type);
  for (size_t i = 0; i < elements.size(); ++i)
    elements[i] = Combine(function, elements[i], right[i], type.element);
  return WithElements(std::move(type), std::move(elements));
}

template <typename T, typename Function>
void FoldBlock(std::span<const T* const> operands, std::span<T> out, Function function) {
  std::copy_n(operands[0], out.size(), out.begin());
  for (const T* operand : operands.subspan(1))
    for (size_t i = 0; i < out.size(); ++i) out[i] = function(out[i], operand[i]);
}

}  // namespace

void InferBinary(Inference& op, const BinaryFunction& function) {
  Type type = op.input(0);
  for (int i = 1; i < op.input_count(); ++i) type = CombineTypes(function, type, op.input(i));
  op.Set(0, std::move(type));
}

Tensor Folded(const BinaryFunction& function, std::span<const Tensor> operands) {
  const ElementType type = operands[0].type();
  const ElementType result = function.is_predicate ? ElementType::kBool : type;
  if (std::ranges::any_of(operands, IsFloat, &Tensor::type)) {
    Require(function.real != nullptr, "the operator does not take floats");
    return MapDoubles(result, operands, [&](std::span<const double* const> in, std::span<double> out) {
      FoldBlock(in, out, function.real);
    });
  }
  const bool is_unsigned = IsUnsigned(type);
  return MapInts(result, operands, [&](std::span<const int64_t* const> in, std::span<int64_t> out) {
    FoldBlock(in, out, [&](int64_t a, int64_t b) { return function.integer(a, b, is_unsigned); });
  });
}

void EvaluateBinary(Evaluation& op, const BinaryFunction& function) {
  op.Set(0, Folded(function, InputsOf(op)));
}

void InferLikeInput(Inference& op) { op.Set(0, op.input(0).element, op.input(0).shape); }

std::vector<Expr> BroadcastElements(const Type& operand, const Type& result) {
  Type source = operand;
  source.elements = ElementsOf(operand);
  if (source.elements->size() == 1) return std::vector<Expr>(*result.StaticSize(), source.elements->front());
  if (source.shape == result.shape) return *std::move(source.elements);
  const auto broadcast = [&](const Tensor& positions) {
    return BroadcastTo(positions, *result.StaticDims());
  };
  return *Rearranged(source, *result.shape, broadcast).elements;
}

std::vector<Tensor> InputsOf(const Evaluation& op) {
  std::vector<Tensor> inputs;
  for (int i = 0; i < op.input_count(); ++i) inputs.push_back(op.input(i));
  return inputs;
}

}  // namespace graphweld
