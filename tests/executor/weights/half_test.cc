// Models of float16 and bfloat16.
#include <doctest/doctest.h>

#include <cmath>

#include "executor/cases.h"
#include "executor/session.h"
#include "ops/reference/interpreter.h"

namespace graphweld {
namespace {

void CheckHalfSteps(const std::string& steps, const char* graph, double tolerance = 4e-3) {
  INFO(std::string(graph));
  const Model model = ModelOf(graph);
  const std::vector<Datum> inputs = SampleInputs(model);
  CHECK(CheckPlans(model, inputs, tolerance) == steps);
  CHECK(Plan(model, inputs, {.level = 0}).statistics().reference_steps == 0);
}

double ResultFor(const char* graph, ElementType type, double x, int level) {
  const std::vector<Datum> inputs = {Tensor::Scalar(type, x).Reshaped({1})};
  return Plan(ModelOf(graph), inputs, {.level = level}).Run(inputs)[0].tensor.DoubleAt(0);
}

TEST_CASE("a model in half precision runs on the float kernels, and converts only at its ends") {
  CheckHalfSteps("cast linear.float16 cast",
                 "(float16[9,40] x, float16[40,30] w) => (y) { y = MatMul(x, w) }");
  CheckHalfSteps("linear.float16+gelu layernorm softmax",
                 R"((float[9,40] x, float16[40,30] w, float16[30] w2) => (y) {
      h = Cast<to=10>(x) p = MatMul(h, w) b = Add(p, w2) g = Gelu(b) n = LayerNormalization(g, w2)
      f = Cast<to=1>(n) y = Softmax(f) })",
                 1e-2);
  CheckHalfSteps("gather cast rmsnorm linear.bfloat16 cast",
                 R"((int64[2,3] i, bfloat16[9,40] w, bfloat16[40] w2) => (y) {
      e = Gather(w, i) n = RMSNormalization(e, w2) m = Constant<value = int64[2] {6,40}>() r = Reshape(n, m)
      y = Gemm<transB=1>(r, w) })",
                 3e-2);
  const Model image =
      ModelOf(R"((float16[1,32,16,16] x, float16[32,32,3,3] w, float16[32,1,3,3] w2, float16[32] wp) => (y) {
      a = Conv(x, w) n = BatchNormalization(a, wp, wp, wp, wp) r = Relu(n) b = Conv<group=32>(r, w2)
      y = MaxPool<kernel_shape=[2,2]>(b) })");
  const std::string steps = CheckPlans(image, SampleInputs(image), 4e-3);
  CHECK(steps.find("winograd") != std::string::npos);
  CHECK(steps.find("reference") == std::string::npos);
  CHECK(steps.find("batchnorm") == std::string::npos);
}

TEST_CASE("Winograd's tiles that meet an infinity are recomputed from the half filters") {
  CheckWithElement(
      R"((float[1,32,16,16] x, float16[32,32,3,3] w) => (y) { f = Cast<to=1>(w) y = Conv(x, f) })", 100,
      {INFINITY});
}

TEST_CASE("half results are rounded up to level 1, and from then on only where that decides something") {
  using enum ElementType;
  const char* const sum = "(float16[1] x) => (y) { a = Mul(x, x) b = Add(a, x) y = Sub(b, a) }";
  for (const int level : {0, 1}) CHECK(ResultFor(sum, kFloat16, 101, level) == 104);
  CHECK(ResultFor(sum, kFloat16, 101, 2) == 101);
  CHECK(ResultFor("(float[1] x) => (y) { h = Cast<to=10>(x) y = Cast<to=1>(h) }", kFloat32, 2049, 2) == 2048);
  CHECK(ResultFor("(float[1] x) => (y) { h = Cast<to=10>(x) n = Abs(h) y = Floor(n) }", kFloat32, 2.9999,
                  2) == 3);
  CHECK(ResultFor("(float16[1] x) => (y) { a = Mul(x, x) y = IsInf(a) }", kFloat16, 300, 2) == 1);
}

TEST_CASE("Casts from and to half precision give the bits of the reference") {
  CheckHalfSteps("cast cast cast cast+cast",
                 R"((float[5,33] x, int64[7] i, bfloat16[3,70] b, float16[9] h) => (s, t, u, v) {
      s = Cast<to=10>(x) t = Cast<to=16>(i) u = Cast<to=10>(b) v = Cast<to=6>(h) })",
                 0);
}

TEST_CASE("a half cache grows in place") {
  const Model model = ModelOf(R"((float16[1,n,8] past, float16[1,1,8] x) => (present, y) {
      k = Relu(x) present = Concat<axis=1>(past, k) axes = Constant<value_ints=[1]>() y = ReduceSum(present, axes) })");
  Session session(model);
  const Tensor token = Tensor::FromDoubles(ElementType::kFloat16, {1, 1, 8}, std::vector<double>(8, 2));
  session.Decode(std::vector<Datum>{token, token});
  CHECK(session.Decode(std::vector<Datum>{{}, token})[1].tensor.DoubleAt(7) == 6);
  CHECK(session.CacheContents(0).dims() == Dims{1, 3, 8});
}

TEST_CASE("a table that is also a product's weights is read across, not copied") {
  CheckHalfSteps("gather cast linear.float16 cast", R"((int64[1,2] i, float16[70,24] w) => (y) {
      e = Gather(w, i) t = Transpose(w) y = MatMul(e, t) })");
}

}  // namespace
}  // namespace graphweld
