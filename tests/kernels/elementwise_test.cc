#include "kernels/rows/elementwise.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "harness/samples.h"
#include "kernels/rows/reduce.h"
#include "kernels/rows/transpose.h"

namespace graphweld::kernels {
namespace {

const std::vector<float> kEdges = {kNan,  kInfinity, -kInfinity, 0,    -0.0f, 1,      -1,
                                   0.5f,  2,         3,          2.5f, -1.5f, 1e-41f, 1e-20f,
                                   1e30f, -1e30f,    88.7f,      200,  -100,  -200,   1e5f};

std::vector<float> Arguments() {
  std::vector<float> arguments = kEdges;
  for (float deviation : {0.01f, 1.0f, 4.0f, 30.0f}) {
    for (float x : NormalSamples(1000, arguments.size(), 0, deviation)) arguments.push_back(x);
  }
  return arguments;
}

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double Softplus(double x) { return x > 40 ? x : std::log1p(std::exp(x)); }

// Errors are relative to |expected| + floor; a floor of 1 admits absolute error where the function cancels.
template <typename Op>
struct Function {
  Op op;
  double (*reference)(double);
  double floor = 1e-30;
};

template <typename Op, typename Kernel>
void CheckFunctions(std::initializer_list<Function<Op>> functions, Kernel ElementwiseKernels::* kernel) {
  const std::vector<float> arguments = Arguments();
  for (const Function<Op>& function : functions) {
    CAPTURE(&function - functions.begin());
    std::vector<double> expected;
    for (float x : arguments) expected.push_back(function.reference(x));
    for (Target target : SupportedTargets()) {
      CAPTURE(target);
      std::vector<float> actual = arguments;
      (ElementwiseKernelsFor(target).*kernel)(function.op, actual.data(), actual.data(), actual.size());
      CHECK_LT(WorstError(actual, expected, function.floor), 1e-6);
    }
  }
}

TEST_CASE("activations agree with double on all arguments") {
  using enum ActivationKind;
  using std::numbers::pi;
  CheckFunctions<Activation>(
      {{Activation::Relu(), [](double x) { return x < 0 ? 0 : x; }},
       {Activation::Clamp(-1, 6), [](double x) { return std::clamp(x, -1.0, 6.0); }},
       {{kLeakyRelu, 0.25f}, [](double x) { return x < 0 ? x / 4 : x; }},
       {{kSigmoid}, Sigmoid},
       {{kTanh}, [](double x) { return std::tanh(x); }},
       {Activation::Silu(), [](double x) { return x * Sigmoid(x); }},
       {{kHardSigmoid, 0.2f, 0.5f}, [](double x) { return std::clamp(x / 5 + 0.5, 0.0, 1.0); }, 1},
       {Activation::HardSwish(), [](double x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); }, 1},
       {{kGeluErf}, [](double x) { return x / 2 * (1 + std::erf(x / std::sqrt(2.0))); }, 2},
       {{kGeluTanh},
        [](double x) { return x / 2 * (1 + std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x))); },
        1}},
      &ElementwiseKernels::activate);
}

TEST_CASE("unary functions agree with double on all arguments") {
  using enum UnaryOp;
  CheckFunctions<UnaryOp>({{kAbs, [](double x) { return std::abs(x); }},
                           {kNeg, [](double x) { return -x; }},
                           {kSqrt, [](double x) { return std::sqrt(x); }},
                           {kReciprocal, [](double x) { return 1 / x; }},
                           {kExp, [](double x) { return std::exp(x); }, 1e-38},
                           {kLog, [](double x) { return std::log(x); }},
                           {kErf, [](double x) { return std::erf(x); }},
                           {kSin, [](double x) { return std::sin(x); }, 1e-4},
                           {kCos, [](double x) { return std::cos(x); }, 1e-4},
                           {kFloor, [](double x) { return std::floor(x); }},
                           {kCeil, [](double x) { return std::ceil(x); }},
                           {kRound, [](double x) { return std::nearbyint(x); }},
                           {kSign, [](double x) { return x > 0   ? 1
                                                         : x < 0 ? -1
                                                                 : x; }},
                           {kSoftplus, Softplus},
                           {kSoftsign, [](double x) { return x / (1 + std::abs(x)); }},
                           {kMish, [](double x) { return x * std::tanh(Softplus(x)); }},
                           {kNot, [](double x) -> double { return x == 0; }},
                           {kIsNaN, [](double x) -> double { return std::isnan(x); }}},
                          &ElementwiseKernels::unary);
}

TEST_CASE("binary functions agree with double, with a scalar on either side") {
  using enum BinaryOp;
  const std::pair<BinaryOp, double (*)(double, double)> functions[] = {
      {kAdd, [](double a, double b) { return a + b; }},
      {kSub, [](double a, double b) { return a - b; }},
      {kMul, [](double a, double b) { return a * b; }},
      {kDiv, [](double a, double b) { return a / b; }},
      {kMin, [](double a, double b) { return std::isnan(b) || b < a ? b : a; }},
      {kMax, [](double a, double b) { return std::isnan(b) || b > a ? b : a; }},
      {kPow, [](double a, double b) { return std::pow(a, b); }},
      {kPRelu, [](double a, double b) { return a < 0 ? a * b : a; }},
      {kElu, [](double a, double b) { return a < 0 ? b * std::expm1(a) : a; }},
      {kLess, [](double a, double b) -> double { return a < b; }},
      {kLessOrEqual, [](double a, double b) -> double { return a <= b; }},
      {kGreater, [](double a, double b) -> double { return a > b; }},
      {kGreaterOrEqual, [](double a, double b) -> double { return a >= b; }},
      {kEqual, [](double a, double b) -> double { return a == b; }},
      {kAnd, [](double a, double b) -> double { return a != 0 && b != 0; }},
      {kOr, [](double a, double b) -> double { return a != 0 || b != 0; }},
      {kXor, [](double a, double b) -> double { return (a != 0) != (b != 0); }}};
  for (Target target : SupportedTargets()) {
    for (const auto& function : functions) {
      for (const float& scalar : kEdges) {
        INFO(target, " op ", function.first, " scalar ", scalar);
        std::vector<double> left, right;
        for (float x : kEdges)
          left.push_back(function.second(scalar, x)), right.push_back(function.second(x, scalar));
        std::vector<float> actual(kEdges.size());
        const auto binary = ElementwiseKernelsFor(target).binary;
        binary(function.first, {&scalar, true}, {kEdges.data()}, actual.data(), actual.size());
        CHECK_LT(WorstError(actual, left, 1e-30), 1e-6);
        binary(function.first, {kEdges.data()}, {&scalar, true}, actual.data(), actual.size());
        CHECK_LT(WorstError(actual, right, 1e-30), 1e-6);
      }
    }
  }
}

TEST_CASE("select, fill and booleans write exactly their block") {
  for (Target target : SupportedTargets()) {
    const ElementwiseKernels& kernels = ElementwiseKernelsFor(target);
    for (int count : {0, 1, 8, 15, 33, 70}) {
      std::vector<uint8_t> bytes(count), back(count + 1, 9), expected_back(count + 1, 9);
      const std::vector<float> a = NormalSamples(count, 1);
      std::vector<float> truth(count), out(count + 1, 9), expected = out;
      const float b = -7;
      for (int i = 0; i < count; ++i) {
        bytes[i] = i % 3 * 100;
        expected_back[i] = i % 3 != 0;
        expected[i] = i % 3 != 0 ? a[i] : b;
      }
      kernels.from_bool(bytes.data(), truth.data(), count);
      kernels.select({truth.data()}, {a.data()}, {&b, true}, out.data(), count);
      CHECK(out == expected);
      kernels.to_bool(truth.data(), back.data(), count);
      CHECK(back == expected_back);
      kernels.fill(b, out.data(), count);
      CHECK_EQ(std::ranges::count(out, b), count);
    }
  }
}

double Reduced(ReduceOp op, const float* in, int64_t length, int64_t stride) {
  using enum ReduceOp;
  double total = op == kProd ? 1 : op == kMax ? -kInfinity : op == kMin ? kInfinity : 0;
  for (int64_t i = 0; i < length; ++i) {
    const double x = in[i * stride];
    if (op == kSum || op == kMean) total += x;
    if (op == kSumSquare || op == kL2) total += x * x;
    if (op == kL1) total += std::abs(x);
    if (op == kProd) total *= x;
    if ((op == kMax && x > total) || (op == kMin && x < total) || std::isnan(x)) total = x;
  }
  return op == kMean ? total / length : op == kL2 ? std::sqrt(total) : total;
}

TEST_CASE("reductions agree with double along both axes and keep NaN") {
  using enum ReduceOp;
  for (const auto& [rows, columns] : {std::pair{1, 1}, {3, 0}, {5, 7}, {70, 67}, {3, 9001}, {700, 35}}) {
    std::vector<float> in = NormalSamples(rows * columns, rows, -1, 0.01f);
    if (in.size() > 1) in[in.size() / 2] = kNan;
    for (ReduceOp op : {kSum, kMean, kMax, kMin, kProd, kSumSquare, kL1, kL2}) {
      std::vector<double> by_row, by_column;
      for (int r = 0; r < rows; ++r) by_row.push_back(Reduced(op, in.data() + r * columns, columns, 1));
      for (int c = 0; c < columns; ++c) by_column.push_back(Reduced(op, in.data() + c, rows, columns));
      for (Target target : SupportedTargets()) {
        INFO(target, " op ", op, " of ", in.size());
        const double tolerance = op == kProd ? 2e-5 : 1e-6;
        std::vector<float> out(by_row.size());
        ReduceKernelsFor(target).inner(op, in.data(), rows, columns, out.data());
        CHECK_LT(WorstError(out, by_row, 0), tolerance);
        out.resize(columns);
        ReduceKernelsFor(target).outer(op, in.data(), rows, columns, columns, out.data());
        CHECK_LT(WorstError(out, by_column, 0), tolerance);
      }
    }
  }
}

TEST_CASE("transposing moves every element and leaves the gaps between rows") {
  for (Target target : SupportedTargets()) {
    for (int rows : {1, 4, 8, 9, 33, 70}) {
      for (int columns : {1, 3, 4, 13, 65}) {
        const std::vector<float> in = NormalSamples(rows * (columns + 2), 2);
        std::vector<float> out(columns * (rows + 1)), expected = out;
        for (int i = 0; i < rows * columns; ++i) {
          expected[i % columns * (rows + 1) + i / columns] = in[i / columns * (columns + 2) + i % columns];
        }
        TransposeKernelsFor(target).transpose(in.data(), columns + 2, rows, columns, out.data(), rows + 1);
        CHECK(out == expected);
      }
    }
  }
}

}  // namespace
}  // namespace graphweld::kernels
