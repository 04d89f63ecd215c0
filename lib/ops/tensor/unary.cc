// Functions of one element: mathematics, activations and tests.
#include <cmath>
#include <numbers>
#include <utility>

#include "ops/infer/tracking.h"
#include "ops/reference/blocks.h"
#include "ops/schema/families.h"
#include "ops/tensor/elementwise.h"
#include "support/error.h"

namespace graphweld {
namespace {

// The values of an operator's attributes, in the order in which its entry names them.
struct Coefficients {
  double alpha = 0, beta = 0;
};
using RealFunction = double (*)(double, Coefficients);
using IntegerFunction = int64_t (*)(int64_t, bool is_unsigned);

void MapReal(Evaluation& op, RealFunction function, Coefficients coefficients = {},
             ElementType result = ElementType::kUnknown) {
  const Tensor& x = op.input(0);
  op.Set(0, MapDoubles(result == ElementType::kUnknown ? x.type() : result, {&x, 1},
                       [&](std::span<const double* const> in, std::span<double> out) {
                         for (size_t i = 0; i < out.size(); ++i) out[i] = function(in[0][i], coefficients);
                       }));
}

void MapInteger(Evaluation& op, IntegerFunction function) {
  const Tensor& x = op.input(0);
  const bool is_unsigned = IsUnsigned(x.type());
  op.Set(0, MapInts(x.type(), {&x, 1}, [&](std::span<const int64_t* const> in, std::span<int64_t> out) {
           for (size_t i = 0; i < out.size(); ++i) out[i] = function(in[0][i], is_unsigned);
         }));
}

// Each keeps a NaN, as a comparison with it is false.
double Rectify(double x) { return x < 0 ? 0 : x; }
double ClampToUnit(double x) { return x > 1 ? 1 : Rectify(x); }
double Sign(double x) { return x > 0 ? 1 : (x < 0 ? -1 : x); }

double Negate(double x) { return -x; }
double Reciprocal(double x) { return 1 / x; }
double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double Softplus(double x) { return Rectify(x) + std::log1p(std::exp(-std::abs(x))); }
double Softsign(double x) { return x / (1 + std::abs(x)); }
double Mish(double x) { return x * std::tanh(Softplus(x)); }
double HardSwish(double x) { return x * ClampToUnit(x / 6 + 0.5); }

double LeakyRelu(double x, Coefficients c) { return x < 0 ? c.alpha * x : x; }
double ThresholdedRelu(double x, Coefficients c) { return x > c.alpha ? x : 0; }
double Elu(double x, Coefficients c) { return x < 0 ? c.alpha * std::expm1(x) : x; }
double Selu(double x, Coefficients c) { return c.beta * Elu(x, c); }
double Celu(double x, Coefficients c) { return Rectify(x) - Rectify(-c.alpha * std::expm1(x / c.alpha)); }
double HardSigmoid(double x, Coefficients c) { return ClampToUnit(c.alpha * x + c.beta); }
double Swish(double x, Coefficients c) { return x * Sigmoid(c.alpha * x); }
double Shrink(double x, Coefficients c) { return x < -c.alpha ? x + c.beta : (x > c.alpha ? x - c.beta : 0); }
double ErfGelu(double x, Coefficients) { return 0.5 * x * std::erfc(-x / std::numbers::sqrt2); }
double TanhGelu(double x, Coefficients) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}
double IsNan(double x, Coefficients) { return std::isnan(x); }
double IsInf(double x, Coefficients c) { return std::isinf(x) ? (x > 0 ? c.alpha : c.beta) : 0; }

int64_t NegateInteger(int64_t x, bool) { return -Bits(x); }
int64_t AbsInteger(int64_t x, bool is_unsigned) { return x < 0 && !is_unsigned ? -Bits(x) : Bits(x); }
int64_t RectifyInteger(int64_t x, bool) { return x < 0 ? 0 : x; }

template <double (*kFunction)(double)>
void EvaluateMath(Evaluation& op) {
  MapReal(op, [](double x, Coefficients) { return kFunction(x); });
}

template <double (*kFunction)(double)>
constexpr Operator Math(std::string_view name) {
  return {name, kElementwise, InferLikeInput, EvaluateMath<kFunction>};
}

// For a function whose integer results a double cannot hold.
template <double (*kReal)(double), IntegerFunction kInteger>
void EvaluateExact(Evaluation& op) {
  IsFloat(op.input(0).type()) ? EvaluateMath<kReal>(op) : MapInteger(op, kInteger);
}

template <RealFunction kFunction>
constexpr Operator WithAlpha(std::string_view name) {
  return {name, kElementwise, InferLikeInput,
          [](Evaluation& op) { MapReal(op, kFunction, {op.Float("alpha")}); }};
}

void EvaluateGelu(Evaluation& op) {
  const std::string form = op.String("approximate");
  Require(form == "none" || form == "tanh", "approximate is \"", form, "\", not none or tanh");
  MapReal(op, form == "tanh" ? TanhGelu : ErfGelu);
}

void EvaluateIsInf(Evaluation& op) {
  const Coefficients detected = {op.Int("detect_positive") ? 1.0 : 0.0,
                                 op.Int("detect_negative") ? 1.0 : 0.0};
  MapReal(op, IsInf, detected, ElementType::kBool);
}

void InferTest(Inference& op) { op.Set(0, ElementType::kBool, op.input(0).shape); }

void InferTracked(Inference& op, Expr (*function)(const Expr&)) {
  const Type& x = op.input(0);
  if (!x.elements) return InferLikeInput(op);
  std::vector<Expr> elements;
  for (const Expr& element : *x.elements) elements.push_back(function(element));
  op.Set(0, WithElements(Type::OfTensor(x.element, x.shape), std::move(elements)));
}

void InferNeg(Inference& op) {
  InferTracked(op, [](const Expr& x) { return -x; });
}
void InferAbs(Inference& op) {
  InferTracked(op, [](const Expr& x) { return Max(x, -x); });
}
void InferRelu(Inference& op) {
  InferTracked(op, [](const Expr& x) { return Max(x, 0); });
}
void InferNot(Inference& op) {
  InferTracked(op, [](const Expr& x) { return 1 - x; });
}

constexpr Operator kUnaryOperators[] = {
    {"Neg", kElementwise, InferNeg, EvaluateExact<Negate, NegateInteger>},
    {"Abs", kElementwise, InferAbs, EvaluateExact<::fabs, AbsInteger>},
    {"Relu", kElementwise, InferRelu, EvaluateExact<Rectify, RectifyInteger>},
    Math<Sign>("Sign"),
    Math<::floor>("Floor"),
    Math<::ceil>("Ceil"),
    Math<::nearbyint>("Round"),
    Math<Reciprocal>("Reciprocal"),
    Math<::sqrt>("Sqrt"),
    Math<::exp>("Exp"),
    Math<::log>("Log"),
    Math<::erf>("Erf"),
    Math<::sin>("Sin"),
    Math<::cos>("Cos"),
    Math<::tan>("Tan"),
    Math<::asin>("Asin"),
    Math<::acos>("Acos"),
    Math<::atan>("Atan"),
    Math<::sinh>("Sinh"),
    Math<::cosh>("Cosh"),
    Math<::tanh>("Tanh"),
    Math<::asinh>("Asinh"),
    Math<::acosh>("Acosh"),
    Math<::atanh>("Atanh"),

    Math<Sigmoid>("Sigmoid"),
    Math<Softplus>("Softplus"),
    Math<Softsign>("Softsign"),
    Math<Mish>("Mish"),
    Math<HardSwish>("HardSwish"),
    WithAlpha<LeakyRelu>("LeakyRelu"),
    WithAlpha<ThresholdedRelu>("ThresholdedRelu"),
    WithAlpha<Elu>("Elu"),
    WithAlpha<Celu>("Celu"),
    WithAlpha<Swish>("Swish"),
    {"Selu", kElementwise, InferLikeInput,
     [](Evaluation& op) { MapReal(op, Selu, {op.Float("alpha"), op.Float("gamma")}); }},
    {"HardSigmoid", kElementwise, InferLikeInput,
     [](Evaluation& op) { MapReal(op, HardSigmoid, {op.Float("alpha"), op.Float("beta")}); }},
    {"Shrink", kElementwise, InferLikeInput,
     [](Evaluation& op) { MapReal(op, Shrink, {op.Float("lambd"), op.Float("bias")}); }},
    {"Gelu", kElementwise, InferLikeInput, EvaluateGelu},

    {"IsNaN", kElementwise, InferTest, [](Evaluation& op) { MapReal(op, IsNan, {}, ElementType::kBool); }},
    {"IsInf", kElementwise, InferTest, EvaluateIsInf},
    {"Not", kElementwise, InferNot,
     [](Evaluation& op) { MapInteger(op, [](int64_t x, bool) -> int64_t { return x == 0; }); }},
    {"BitwiseNot", kElementwise, InferLikeInput,
     [](Evaluation& op) { MapInteger(op, [](int64_t x, bool) { return ~x; }); }},
};

}  // namespace

OperatorFamily UnaryOperators() { return kUnaryOperators; }

}  // namespace graphweld
