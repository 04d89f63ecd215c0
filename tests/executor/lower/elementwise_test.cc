#include <cmath>
#include <random>

#include "executor/cases.h"

namespace graphweld {
namespace {

TEST_CASE("a chain of elementwise operators is one step") {
  CheckSteps({
      {"mul+add+tanh",
       "(float[3,700] x, float[700] a, float[3,1] b) => (y) { m = Mul(x, a) s = Add(m, b) y = Tanh(s) }"},
      {"exp+abs+sub", "(float[5,9] x, float[5,9] z) => (y) { a = Exp(x) b = Abs(z) y = Sub(a, b) }"},
      {"abs+sqrt", "(float[2500] x) => (a, y) { a = Abs(x) y = Sqrt(a) }"},
      {"less+where", "(float[4,6] x, float[4,6] z, float s) => (y) { c = Less(x, z) y = Where(c, x, s) }"},
      {"mul+cast+add",
       "(int64[7] i, int64[7] j, float[7] x) => (y) { m = Mul(i, j) f = Cast<to=1>(m) y = Add(f, x) }"},
      {"batchnormalization+sin",
       R"((float[2,3,5] x, float[3] wa, float[3] wb, float[3] wm, float[3] wp) => (y) {
         n = BatchNormalization(x, wa, wb, wm, wp) y = Sin(n) })"},
      {"quantizelinear+dequantizelinear",
       R"((float[4,3] x) => (y) <float[3] s = {0.01,0.1,1}, int8[3] z = {0,5,-7}> {
         q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) })"},
  });
}

TEST_CASE("a small operand is computed once, not for every element that it is broadcast to") {
  CheckSteps({{"exp mul", "(float[6,50] x, float[50] a) => (y) { e = Exp(a) y = Mul(x, e) }"}});
}

TEST_CASE("integers keep all their bits and wrap as their type does") {
  CheckPlans(
      R"(g (int64[5] i) => (y) <int64 big = {4611686018427387905}> { s = Add(i, big) y = Max(s, i) })");
  CheckPlans(R"(g (uint8[9] i) => (y) <uint8 k = {200}> { m = Mul(i, k) y = Greater(m, k) })");
  CheckPlans(R"(g (int32[9] i) => (y) <int32 k = {16777217}> { s = Add(i, k) y = Equal(s, k) })");
}

TEST_CASE("chains give NaN and infinity as the reference does") {
  for (const char* graph :
       {"(float[40] x, float[40] z) => (y) { m = Max(x, z) y = Relu(m) }",
        "(float[40] x) => (y) { l = Log(x) y = Exp(l) }",
        "(float[40] x, float[40] z) => (y) { d = Div(z, x) y = Sigmoid(d) }",
        "(float[40] x, float[40] z) => (y) { c = LessOrEqual(x, z) y = Where(c, z, x) }"}) {
    CheckWithElement(graph, 37, {NAN, INFINITY, -INFINITY, 0});
  }
}

TEST_CASE("random chains over broadcast and transposed operands agree with the reference") {
  constexpr const char* kUnary[] = {"Neg", "Abs", "Relu", "Tanh", "Sigmoid", "Softsign", "Erf", "Elu"};
  constexpr const char* kBinary[] = {"Add", "Sub", "Mul", "Min", "Max"};
  std::mt19937 random(5);
  for (int trial = 0; trial < 25; ++trial) {
    const unsigned a = 1 + random() % 3, b = 1 + random() % 20, c = 1 + random() % 130;
    std::string body = "v4 = Transpose(t)\n";
    for (int next = 5; next < 14; ++next) {
      const auto operand = [&] { return StrCat("v", random() % next); };
      body += StrCat("v", next, " = ");
      body += random() % 3 == 0
                  ? kUnary[random() % std::size(kUnary)] + ("(" + operand())
                  : StrCat(kBinary[random() % std::size(kBinary)], "(v", next - 1, ", ", operand());
      body += ")\n";
    }
    CheckPlans(StrCat("g (float[", a, ",", b, ",", c, "] v0, float[", c, "] v1, float[", a, ",", b,
                      ",1] v2, float v3, float[", c, ",", b, ",", a, "] t) => (v9, v13) {", body, "}"));
  }
}

}  // namespace
}  // namespace graphweld
