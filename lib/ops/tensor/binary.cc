// Arithmetic on two or more operands that are broadcast together.
#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/reference/blocks.h"
#include "ops/reference/broadcast.h"
#include "ops/schema/families.h"
#include "ops/tensor/elementwise.h"
#include "support/error.h"

namespace graphweld {

const BinaryFunction kAdd = {
    [](double a, double b) { return a + b; },
    [](int64_t a, int64_t b, bool) -> int64_t { return Bits(a) + Bits(b); },
    [](const Expr& a, const Expr& b) -> MaybeExpr { return a + b; },
};
const BinaryFunction kMultiply = {
    [](double a, double b) { return a * b; },
    [](int64_t a, int64_t b, bool) -> int64_t { return Bits(a) * Bits(b); },
    [](const Expr& a, const Expr& b) -> MaybeExpr { return a * b; },
};
const BinaryFunction kMinimum = {
    [](double a, double b) { return a < b || std::isnan(a) ? a : b; },
    [](int64_t a, int64_t b, bool is_unsigned) { return IsBelow(a, b, is_unsigned) ? a : b; },
    [](const Expr& a, const Expr& b) -> MaybeExpr { return Min(a, b); },
};
const BinaryFunction kMaximum = {
    [](double a, double b) { return a > b || std::isnan(a) ? a : b; },
    [](int64_t a, int64_t b, bool is_unsigned) { return IsBelow(a, b, is_unsigned) ? b : a; },
    [](const Expr& a, const Expr& b) -> MaybeExpr { return Max(a, b); },
};

namespace {

bool AreNatural(const Expr& a, const Expr& b) { return ProvenLessEqual(0, a) && ProvenLessEqual(0, b); }

int64_t Quotient(int64_t a, int64_t b, bool is_unsigned) {
  Require(b != 0, "an integer is divided by zero");
  if (is_unsigned) return Bits(a) / Bits(b);
  return b == -1 ? static_cast<int64_t>(-Bits(a)) : a / b;
}

int64_t Remainder(int64_t a, int64_t b, bool is_unsigned) {
  return Bits(a) - Bits(Quotient(a, b, is_unsigned)) * Bits(b);
}

int64_t Power(int64_t base, int64_t exponent, bool is_unsigned) {
  // The reciprocal truncates to 0 unless the base is 1 or -1, whose powers depend on the lowest bit alone.
  if (exponent < 0 && base != 1 && (base != -1 || is_unsigned)) return 0;
  uint64_t power = 1;
  for (uint64_t square = Bits(base), rest = Bits(exponent); rest != 0; rest >>= 1, square *= square)
    if (rest & 1) power *= square;
  return power;
}

constexpr BinaryFunction kSubtract = {
    [](double a, double b) { return a - b; },
    [](int64_t a, int64_t b, bool) -> int64_t { return Bits(a) - Bits(b); },
    [](const Expr& a, const Expr& b) -> MaybeExpr { return a - b; },
};
constexpr BinaryFunction kDivide = {
    [](double a, double b) { return a / b; },
    Quotient,
    // Integer division truncates, which is the floor only for a quotient that is not negative.
    [](const Expr& a, const Expr& b) -> MaybeExpr {
      if (AreNatural(a, b)) return FloorDiv(a, b);
      if (AreNatural(-a, b)) return -FloorDiv(-a, b);
      if (AreNatural(a, -b)) return -FloorDiv(a, -b);
      return ExactDiv(a, b);
    },
};
// With the sign of the dividend.
constexpr BinaryFunction kRemainder = {
    [](double a, double b) { return std::fmod(a, b); },
    Remainder,
    [](const Expr& a, const Expr& b) { return AreNatural(a, b) ? MaybeExpr(FloorMod(a, b)) : std::nullopt; },
};
// With the sign of the divisor.
constexpr BinaryFunction kModulo = {
    [](double a, double b) {
      const double rest = std::fmod(a, b);
      return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    },
    [](int64_t a, int64_t b, bool is_unsigned) {
      const int64_t rest = Remainder(a, b, is_unsigned);
      return !is_unsigned && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    },
    [](const Expr& a, const Expr& b) -> MaybeExpr { return FloorMod(a, b); },
};
constexpr BinaryFunction kPower = {
    [](double a, double b) { return b == 2 ? a * a : std::pow(a, b); },
    Power,
    [](const Expr& a, const Expr& b) { return b == 2 ? MaybeExpr(a * a) : std::nullopt; },
};
constexpr BinaryFunction kLeakyScale = {
    [](double x, double slope) { return x < 0 ? x * slope : x; },
    [](int64_t x, int64_t slope, bool is_unsigned) -> int64_t {
      return x < 0 && !is_unsigned ? Bits(x) * Bits(slope) : Bits(x);
    },
};

const BinaryFunction& ModFunction(const Op& op) { return op.Int("fmod") ? kRemainder : kModulo; }

// The exponent has a type of its own.
void InferPow(Inference& op) {
  if (op.input(0).element != ElementType::kUnknown) return InferBinary(op, kPower);
  op.Set(0, ElementType::kUnknown, BroadcastShapes(op.input(0).shape, op.input(1).shape));
}

// The standard lets only the slope broadcast, but runtimes broadcast both operands.
void InferPRelu(Inference& op) {
  op.Set(0, op.input(0).element, BroadcastShapes(op.input(0).shape, op.input(1).shape));
}

void EvaluateMean(Evaluation& op) {
  const auto mean = [](std::span<const double* const> operands, std::span<double> out) {
    for (size_t i = 0; i < out.size(); ++i) {
      double sum = 0;
      for (const double* operand : operands) sum += operand[i];
      out[i] = sum / static_cast<double>(operands.size());
    }
  };
  op.Set(0, MapDoubles(op.input(0).type(), InputsOf(op), mean));
}

// min(max(x, low), high), so that the upper bound wins where the two cross.
void EvaluateClip(Evaluation& op) {
  Tensor result = op.input(0);
  for (const auto& [name, function] : {std::pair("min", &kMaximum), std::pair("max", &kMinimum)}) {
    if (!op.Has(name)) continue;
    const int index = op.InputIndex(name);
    const Tensor bound = index < 0 ? Tensor::Scalar(result.type(), op.Float(name)) : op.input(index);
    Require(bound.size() == 1, "a Clip's ", name, " must be one number");
    const Tensor operands[] = {result, bound.Reshaped({})};
    result = Folded(*function, operands);
  }
  op.Set(0, std::move(result));
}

void InferClip(Inference& op) {
  for (const int i : {1, 2})
    Require(op.input(i).StaticSize().value_or(1) == 1, "a Clip's bound must be one number");
  Type type = op.input(0);
  for (int i = 1; i <= 2 && type.elements; ++i) {
    if (!op.HasInput(i)) continue;
    const auto& bound = op.input(i).elements;
    if (!bound || bound->size() != 1) return InferLikeInput(op);
    for (Expr& element : *type.elements)
      element = i == 1 ? Max(element, bound->front()) : Min(element, bound->front());
  }
  op.Set(0, std::move(type));
}

constexpr Operator kBinaryOperators[] = {
    Binary<kAdd>("Add", kCommutative),
    Binary<kSubtract>("Sub"),
    Binary<kMultiply>("Mul", kCommutative),
    Binary<kDivide>("Div"),
    Binary<kAdd>("Sum", kCommutative),
    Binary<kMinimum>("Min", kCommutative),
    Binary<kMaximum>("Max", kCommutative),
    {"Mean", kElementwise | kCommutative, [](Inference& op) { InferBinary(op, kAdd); }, EvaluateMean},
    {"Mod", kElementwise, [](Inference& op) { InferBinary(op, ModFunction(op)); },
     [](Evaluation& op) { EvaluateBinary(op, ModFunction(op)); }},
    {"Pow", kElementwise, InferPow, [](Evaluation& op) { EvaluateBinary(op, kPower); }},
    {"PRelu", kElementwise, InferPRelu, [](Evaluation& op) { EvaluateBinary(op, kLeakyScale); }},
    {"Clip", kElementwise, InferClip, EvaluateClip},
};

}  // namespace

OperatorFamily BinaryOperators() { return kBinaryOperators; }

}  // namespace graphweld
