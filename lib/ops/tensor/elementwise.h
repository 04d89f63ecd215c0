// What the families of elementwise operators share.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ops/schema/definition.h"

namespace graphweld {

// Signed overflow is undefined in C++, while ONNX's runtimes wrap: integer arithmetic is done on the bits.
constexpr uint64_t Bits(int64_t value) { return static_cast<uint64_t>(value); }
constexpr bool IsBelow(int64_t a, int64_t b, bool is_unsigned) {
  return is_unsigned ? Bits(a) < Bits(b) : a < b;
}

using MaybeExpr = std::optional<Expr>;

// A function of two elements, in each domain where the operator is defined.
struct BinaryFunction {
  double (*real)(double, double) = nullptr;
  // Narrow types are widened and the result wraps; uint64 comes as its bits, with `is_unsigned`.
  int64_t (*integer)(int64_t, int64_t, bool is_unsigned) = nullptr;
  // Empty where nothing can be said. Constants are left to `integer`.
  MaybeExpr (*symbolic)(const Expr&, const Expr&) = nullptr;
  bool is_predicate = false;  // The result is bool.
};

// The binary functions that reductions and scatters also use.
extern const BinaryFunction kAdd, kMultiply, kMinimum, kMaximum;

// These fold the function over all inputs, from the left.
Tensor Folded(const BinaryFunction& function, std::span<const Tensor> operands);
void InferBinary(Inference& op, const BinaryFunction& function);
void EvaluateBinary(Evaluation& op, const BinaryFunction& function);

template <const BinaryFunction& kFunction>
constexpr Operator Binary(std::string_view name, unsigned traits = 0) {
  return {name, kElementwise | traits, [](Inference& op) { InferBinary(op, kFunction); },
          [](Evaluation& op) { EvaluateBinary(op, kFunction); }};
}

// Gives output 0 the element type and shape of input 0.
void InferLikeInput(Inference& op);

// The elements of a trackable operand as they are broadcast to a trackable result.
std::vector<Expr> BroadcastElements(const Type& operand, const Type& result);

std::vector<Tensor> InputsOf(const Evaluation& op);

// The `flops` of an operator that does no arithmetic but lacks the trait kMovement.
inline std::optional<double> NoFlops(const Op&) { return 0; }

}  // namespace graphweld
