// Loops, scans and the branches inside them, whose bodies run on plans of their own.
#include <algorithm>
#include <numeric>

#include "executor/cases.h"
#include "executor/session.h"
#include "ops/reference/interpreter.h"
#include "support/error.h"

namespace graphweld {
namespace {

TEST_CASE("a loop's body runs on kernels") {
  CheckSteps({
      {"loop linear+tanh", R"((float[3,16] x, float[16,16] w) => (y) <int64 n = {9}> {
         y = Loop<body = b (int64 i, bool c, a) => (d, z) { d = Identity(c) p = MatMul(a, w) z = Tanh(p) }>(n, , x) })"},
      {"scan linear+add", R"((float[2,8] h, float[11,2,8] x, float[8,8] w) => (y, s) {
         y, s = Scan<num_scan_inputs=1, body = b (a, e) => (z, o) {
           p = MatMul(e, w) z = Add(p, a) o = Identity(z) }>(h, x) })"},
  });
}

TEST_CASE("bodies may capture, branch, stop early, nest, slice by the trip and carry what grows") {
  for (
      const char* graph : {
          R"((float[4] x) => (y) <int64 n = {12}, int64 three = {3}, int64 zero = {0}> { t = Tanh(x)
              y = Loop<body = b (int64 i, bool c, a) => (d, z) { d = Identity(c) m = Mod(i, three) e = Equal(m, zero)
                z = If<then_branch = p () => (r) { r = Add(a, t) }, else_branch = q () => (s) { s = Sin(a) }>(e)
              }>(n, , x) })",
          R"((float[4] x) => (y, all) <int64 n = {50}, bool go = {1}, float most = {20}> {
              y, all = Loop<body = b (int64 i, bool c, a) => (d, z, o) { m = Abs(x) z = Add(a, m)
                s = ReduceSum<keepdims=0>(z) d = Less(s, most) o = Neg(z) }>(n, go, x) })",
          R"((float[4] x) => (y) <int64 n = {9}> {
              y = Loop<body = b (int64 i, bool c, a) => (d, z) { d = Identity(c)
                z = Loop<body = e (int64 j, bool f, g) => (h, k) { h = Identity(f) s = Sin(g) k = Add(s, x) }>(i, , a)
              }>(n, , x) })",
          R"((float[12,4] x, float[2,4] h) => (y) <int64 n = {10}, int64[1] zero = {0}, int64[1] two = {2}> {
              y = Loop<body = b (int64 i, bool c, a) => (d, z) { d = Identity(c) from = Unsqueeze(i, zero)
                to = Add(from, two) s = Slice(x, from, to, zero) z = Add(a, s) }>(n, , h) })",
          R"((float[1,8] x, float[8,8] w) => (y, all) <int64 n = {10}, int64[1] zero = {0}> {
              y, all = Loop<body = b (int64 i, bool c, a, past) => (d, z, present) { d = Identity(c)
                p = MatMul(a, w) t = Tanh(p) present = Concat<axis=0>(past, t) z = ReduceMean(present, zero)
              }>(n, , x, x) })",
          R"((float[2,0] e, float[40,2,2] x) => (y, sums) {
              y, sums = Scan<num_scan_inputs=1, body = b (past, a) => (present, s) {
                present = Concat<axis=1>(past, a) s = ReduceSum(present) }>(e, x) })",
          R"((float[3] x, int64[1] k) => (y) <int64 zero = {0}> { n = ReduceMin<keepdims=0>(k) m = Min(n, zero)
              y = Loop<body = b (int64 i, bool c, a) => (d, z) { d = Identity(c) z = Concat<axis=0>(a, x) }>(m, , x) })",
          R"((float[2,3] x) => (y) <int64 n = {10}> {
              y = Loop<body = b (int64 i, bool c, a) => (d, z) { d = Identity(c) s = Sin(a)
                z = Concat<axis=1>(x, s) }>(n, , x) })",
      }) {
    CHECK(CheckPlans(StrCat("g ", graph), 1e-4).find("reference") == std::string::npos);
  }
  CheckPlans(R"(g (float[3] x) => (y) <int64 n = {10}> { e = SequenceEmpty()
      s, l = Loop<body = b (int64 i, bool c, list, a) => (d, longer, z) { d = Identity(c) z = Sin(a)
        longer = SequenceInsert(list, z) }>(n, , e, x)
      y = ConcatFromSequence<axis=0>(s) })");
}

TEST_CASE(
    "a body's steps are listed after its loop, with the cost of all trips, and its weights are packed once") {
  const Model model = ModelOf(R"((float[r,64] x, int64 n, float[64,64] w) => (y) {
      y = Loop<body = b (int64 i, bool c, a) => (d, z) { d = Identity(c) z = MatMul(a, w) }>(n, , x) })");
  Session session(model);
  for (const int64_t rows : {2, 3}) {
    for (const int64_t trips : {9, 20}) {
      const std::vector<Datum> inputs = {Tensor(ElementType::kFloat32, {rows, 64}),
                                         Tensor::Scalar(ElementType::kInt64, static_cast<double>(trips))};
      Plan& plan = session.PlanFor(inputs);
      std::vector<double> step_ms;
      plan.Execute(inputs, &step_ms);
      CHECK(KernelsOf(plan) == "loop linear");
      CHECK(step_ms.size() == 2);
      CHECK(plan.statistics().flops == static_cast<double>(trips * rows * 2 * 64 * 64));
    }
  }
  CHECK(session.statistics().shared_weight_bytes / (64 * 64 * sizeof(float)) == 1);
}

TEST_CASE("bodies and branches in half precision run on kernels too") {
  const std::string kernels =
      CheckPlans(R"(g (float16[2,16] x, bool c0, float16[16,16] w) => (y) <int64 n = {9}> {
      y = Loop<body = b (int64 i, bool c, a) => (d, z) { d = Identity(c) p = MatMul(x, w)
        z = If<then_branch = t () => (r) { r = Add(p, a) }, else_branch = e () => (s) { s = Sub(a, p) }>(c0)
      }>(n, , x) })",
                 5e-3);
  CHECK(kernels.find("linear.float16") != std::string::npos);
  CHECK(kernels.find("reference") == std::string::npos);
}

TEST_CASE("an error in a body names the loop and the node") {
  const Model model = ModelOf(R"((float[5] x, float h) => (y) <int64 n = {9}> {
      ["outer"] y = Loop<body = b (int64 i, bool c, a) => (d, z) { d = Identity(c)
        ["inner"] e = Gather(x, i) z = Add(a, e) }>(n, , h) })");
  CHECK_THROWS_WITH_AS(Plan(model, SampleInputs(model)).Run(SampleInputs(model)),
                       doctest::Contains("node outer: node inner: the index 5"), Error);
}

}  // namespace
}  // namespace graphweld
