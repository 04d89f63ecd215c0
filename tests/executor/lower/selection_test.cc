// Ranking, masks, running sums and integer arithmetic.
#include <cmath>

#include "executor/cases.h"
#include "support/error.h"

namespace graphweld {
namespace {

TEST_CASE("TopK keeps the earliest of equal elements, along any axis") {
  for (const char* type : {"float", "int64", "uint8"}) {
    for (const char* rest : {"{1}> { v, i = TopK(x, k) }", "{7}> { v, i = TopK<largest=0>(x, k) }",
                             "{300}> { v, i = TopK(x, k) }", "{2}> { v, i = TopK<axis=1>(x, k) }"}) {
      CheckSteps({{"topk", StrCat("(", type, "[2,3,300] x) => (v, i) <int64[1] k = ", rest).c_str()}});
    }
  }
  CheckPlans("g (float[40,5] x) => (v, i) <int64[1] k = {3}> { t = Transpose(x) v, i = TopK(t, k) }");
  CheckWithElement("(float[2,50] x) => (v, i) <int64[1] k = {4}> { v, i = TopK(x, k) }", 45,
                   {NAN, -NAN, INFINITY, -INFINITY, -0.0});
}

TEST_CASE("ArgMax and ArgMin take the first or the last of equal elements") {
  CheckSteps({
      {"argmax", "(float[3,70] x) => (y) { y = ArgMax<axis=1, keepdims=0>(x) }"},
      {"argmin", "(float[2,9,5] x) => (y) { y = ArgMin<axis=1>(x) }"},
      {"argmax", "(int32[20,6] x) => (y) { y = ArgMax<select_last_index=1>(x) }"},
      {"argmin", "(int64[4,1,20] x) => (y) { y = ArgMin<axis=-1, keepdims=0>(x) }"},
      {"argmax", "(float[4,1,3] x) => (y) { y = ArgMax<axis=1>(x) }"},
  });
  CheckWithElement("(float[2,9] x) => (a, b) { a = ArgMax<axis=1>(x) b = ArgMin<axis=1>(x) }", 4,
                   {NAN, INFINITY, -INFINITY});
}

TEST_CASE("masks select without the reference") {
  CheckSteps({
      {"nonzero", "(bool[3,1,7] x) => (y) { y = NonZero(x) }"},
      {"nonzero", "(int64[40] x) => (y) { y = NonZero(x) }"},
      {"compress", "(float[3,9,2] x, bool[7] c) => (y) { y = Compress<axis=1>(x, c) }"},
      {"compress", "(int32[2,3] x, bool[11] c) => (y) { y = Compress(x, c) }"},
  });
  CheckWithElement("(float[2,3] x) => (y) { y = NonZero(x) }", 4, {0.0, -0.0, NAN});
}

TEST_CASE("NonMaxSuppression chooses the boxes that the reference chooses") {
  for (const char* rest : {"float[1] t = {0.5}> { y = NonMaxSuppression(b, s, n, t) }",
                           "float[1] t = {0.1}> { y = NonMaxSuppression(b, s, n, t, t) }",
                           "float[1] t = {0.3}> { y = NonMaxSuppression<center_point_box=1>(b, s, n, t) }",
                           "float[1] t = {0}> { y = NonMaxSuppression(b, s, n) }"}) {
    for (const int limit : {5, 1000}) {
      const std::string graph =
          StrCat("(float[2,150,4] b, float[2,3,150] s) => (y) <int64[1] n = {", limit, "}, ", rest);
      CheckSteps({{"nms", graph.c_str()}});
    }
  }
  // Whole numbers give equal scores, and overlaps that equal the threshold.
  CheckPlans(R"(g (int32[1,90,4] i, int32[1,2,90] j) => (y) <int64[1] n = {99}, float[1] t = {0.5}> {
      b = Cast<to=1>(i) s = Cast<to=1>(j) y = NonMaxSuppression(b, s, n, t) })");
}

TEST_CASE("CumSum runs either way along any axis") {
  for (const char* type : {"float", "int64", "int32"}) {
    for (const char* rest :
         {"{1}> { y = CumSum(x, a) }", "{-1}> { y = CumSum<exclusive=1>(x, a) }",
          "{0}> { y = CumSum<reverse=1, exclusive=1>(x, a) }", "{2}> { y = CumSum<reverse=1>(x, a) }"}) {
      CheckSteps({{"cumsum", StrCat("(", type, "[3,5,70] x) => (y) <int64 a = ", rest).c_str()}});
    }
  }
}

TEST_CASE("integers are reduced") {
  CheckSteps({
      {"reduce.integer", "(int64[3,4,5] x) => (y) <int64[2] a = {0,1}> { y = ReduceSum(x, a) }"},
      {"reduce.integer", "(int32[3,4] x) => (y) <int64[1] a = {1}> { y = ReduceProd<keepdims=0>(x, a) }"},
      {"reduce.integer", "(bool[9,2] x) => (y) <int64[1] a = {1}> { y = ReduceMax(x, a) }"},
      {"neg reduce.integer", "(int64[6,2] x) => (y) <int64[1] a = {1}> { n = Neg(x) y = ReduceMin(n, a) }"},
  });
}

TEST_CASE("integer arithmetic keeps the signs that the reference gives") {
  for (const char* node :
       {"Div(a, b)", "Mod(a, b)", "Mod<fmod=1>(a, b)", "Abs(a)", "Neg(a)", "Sign(a)", "Relu(a)",
        "Clip(a, low, high)", "BitwiseAnd(a, b)", "BitwiseOr(a, b)", "BitwiseXor(a, b)", "BitwiseNot(a)"}) {
    INFO(std::string(node));
    for (const ElementType type : {ElementType::kInt8, ElementType::kInt64}) {
      const std::string name(NameOf(type));
      const Model model = ModelOf(StrCat("(", name, "[6,1] a, ", name, "[5] b) => (y) <", name,
                                         " low = {-3}, ", name, " high = {4}> { y = ", node, "}")
                                      .c_str());
      const int64_t lowest = type == ElementType::kInt8 ? INT8_MIN : INT64_MIN;
      const std::vector<Datum> inputs = {Tensor::FromInts(type, {6, 1}, Dims{-7, 7, 0, 6, lowest, 127}),
                                         Tensor::FromInts(type, {5}, Dims{3, -3, 1, -1, 100})};
      CHECK(!IsReferenceKernel(CheckPlans(model, inputs)));
    }
  }
  const Model model = ModelOf("(int64[20] a, int64[20] b) => (y) { y = Div(a, b) }");
  CHECK_THROWS_WITH_AS(Plan(model, SampleInputs(model)).Run(SampleInputs(model)),
                       doctest::Contains("divided by zero"), Error);
}

TEST_CASE("Atan and IsInf join elementwise chains") {
  constexpr const char* kGraph =
      "(float[37] x) => (y, a, b) { y = Atan(x) a = IsInf(x) b = IsInf<detect_positive=0>(x) }";
  CheckSteps({{"atan isinf isinf", kGraph}});
  CheckWithElement(kGraph, 3, {NAN, INFINITY, -INFINITY, 0, 1e30});
}

}  // namespace
}  // namespace graphweld
