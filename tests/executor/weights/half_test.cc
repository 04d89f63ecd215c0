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

TEST_CASE("a recurrent layer's half weights stay half") {
  const Model model = ModelOf(R"((float16[2,1,64] x, float16[1,192,64] w, float16[1,192,64] w2) => (y) {
      y = GRU<hidden_size=64>(x, w, w2) })");
  const std::vector<Datum> inputs = SampleInputs(model);
  CHECK(CheckPlans(model, inputs, 4e-3).find("reference") == std::string::npos);
  CHECK(Plan(model, inputs).statistics().weight_bytes < 1.3 * 2 * 192 * 64 * sizeof(uint16_t));
}

TEST_CASE("Winograd's tiles that meet an infinity are recomputed from the half filters") {
  CheckWithElement(
      R"((float[1,32,16,16] x, float16[32,32,3,3] w) => (y) { f = Cast<to=1>(w) y = Conv(x, f) })", 100,
      {INFINITY});
}

TEST_CASE("a half result inside the graph is rounded only where that decides something") {
  using enum ElementType;
  const char* const sum = "(float16[1] x) => (y) { a = Mul(x, x) b = Add(a, x) y = Sub(b, a) }";
  const char* const overflowing = "(float16[1] x) => (y) { a = Mul(x, x) y = Sqrt(a) }";
  for (const int level : {0, 1, 2}) {
    CHECK(ResultFor(sum, kFloat16, 101, level) == 101);
    CHECK(ResultFor(overflowing, kFloat16, 3000, level) == 3000);
  }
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

TEST_CASE("the weights of a vocabulary are packed a strip at a time, whichever way they lie") {
  for (const char* graph :
       {"(float[2,3] x, float16[3,16500] w, float[16500] w2) => (y) { f = Cast<to=1>(w) y = Gemm(x, f, w2) }",
        "(float[2,3] x, float[16500,3] w) => (y) { p = Gemm<transB=1>(x, w) y = Relu(p) }"}) {
    const Model model = ModelOf(graph);
    CHECK(CheckPlans(model, SampleInputs(model)).find(' ') == std::string::npos);
  }
}

TEST_CASE("float weights that are all halves are held so for one row") {
  Model model = ModelOf("(float[1,256] x, float[256,256] w) => (y) { y = MatMul(x, w) }");
  Tensor& weights = model.Constants().front()->constant;
  weights = Tensor::FromDoubles(
      ElementType::kFloat32, weights.dims(),
      Tensor::FromDoubles(ElementType::kBfloat16, weights.dims(), weights.ToDoubles()).ToDoubles());
  CHECK(CheckPlans(model, SampleInputs(model)) == "linear.as_bfloat16");
  weights.SetDouble(weights.size() - 1, 0.1);
  CHECK(CheckPlans(model, SampleInputs(model)) == "linear");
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
