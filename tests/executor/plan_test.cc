// Plans as a whole: the fallback, stages, and what they refuse.
#include <algorithm>

#include "executor/cases.h"
#include "executor/profile.h"
#include "ops/reference/interpreter.h"
#include "support/error.h"

namespace graphweld {
namespace {

std::vector<Datum> Floats(const std::vector<double>& values) {
  return {Tensor::FromDoubles(ElementType::kFloat32, {std::ssize(values)}, values)};
}

// One plan must follow each input in turn, and each again from the stages that it has kept.
void CheckSequenceOfInputs(const char* graph, const std::vector<std::vector<double>>& inputs,
                           int64_t stages) {
  INFO(std::string(graph));
  const Model model = ModelOf(graph);
  for (const int level : {0, 2}) {
    Plan plan(model, Floats(inputs.front()), {.level = level});
    for (int pass = 0; pass < 2; ++pass) {
      for (const std::vector<double>& input : inputs)
        CheckAgreement(plan.Run(Floats(input)), EvaluateModel(model, Floats(input)));
    }
    CHECK(plan.statistics().stages == stages);
  }
}

TEST_CASE("what has no kernel is evaluated by the reference, between steps that have") {
  CheckSteps({
      {"neg reference:Det abs", "(float[3,4,4] x) => (y) { n = Neg(x) d = Det(n) y = Abs(d) }"},
      {"reference:MatMul", "(double[3,5] x, double[5,2] w) => (y) { y = MatMul(x, w) }"},
      {"reference:TopK", "(double[3,5] x) => (v, i) <int64[1] k = {2}> { v, i = TopK(x, k) }"},
  });
  CheckPlans("g (float[0,5] x, float[5,2] w) => (y) { p = MatMul(x, w) y = Relu(p) }");
  CheckPlans("g (float[3,4] x) => (s) { n = Neg(x) s = SplitToSequence(n) }");
}

TEST_CASE("shape arithmetic and decidable branches leave no step") {
  CheckSteps({{"relu", R"((float[2,6] x) => (y) <int64 one = {1}, int64 six = {6}> {
     s = Shape(x) d = Gather(s, one) c = Equal(d, six)
     y = If<then_branch = t () => (r) { r = Relu(x) }, else_branch = e () => (n) { n = Neg(x) }>(c) })"}});
}

TEST_CASE("shapes that depend on data start a stage") {
  const std::vector<std::vector<double>> inputs = {{1, 0, 2, 0, 3}, {0, 0, 0, 0, 0}, {0, 4, 0, 0, 0},
                                                   {1, 2, 3, 4, 5}, {1, 2, 0, 0, 0}, {0, 2, 3, 4, 5},
                                                   {0, 0, 7, 8, 9}};
  CheckSequenceOfInputs("(float[5] x) => (y) { i = NonZero(x) g = Gather(x, i) y = Tanh(g) }", inputs, 2);
  CheckSequenceOfInputs(R"((float[5] x) => (y) <int64[1] zero = {0}> {
      m = ReduceMin(x) n = Cast<to=7>(m) s = Slice(x, zero, n) y = Exp(s) })",
                        inputs, 2);
}

TEST_CASE("a branch that depends on data is planned when it is taken") {
  CheckSequenceOfInputs(R"((float[2] x) => (y) <float zero = {0}> {
      s = ReduceSum<keepdims=0>(x) c = Greater(s, zero)
      y = If<then_branch = t () => (r) { r = Relu(x) }, else_branch = e () => (n) { n = Neg(x) }>(c) })",
                        {{3, -1}, {-3, 1}, {5, -2}}, 2);
}

TEST_CASE("a stage is kept while the shapes stay, though the floats that decide them change") {
  const Model model = ModelOf(R"((float[3] x) => (y) <int64[1] zero = {0}> {
      i = NonZero(x) g = Gather(x, i) m = ReduceMin<keepdims=0>(g) a = Add(x, m) top = ReduceMax(a)
      n = Cast<to=7>(top) y = Slice(x, zero, n) })");
  Plan plan(model, Floats({1.1, 1.2, 1.3}));
  plan.Execute(Floats({1.1, 1.2, 1.3}));
  const double first_build = plan.statistics().compilation_time_ms;
  const std::vector<Datum> other = Floats({1.3, 1.1, 1.4});
  CheckAgreement(plan.Run(other), EvaluateModel(model, other));
  CHECK(plan.statistics().compilation_time_ms == first_build);
}

TEST_CASE("a loop reads what the steps before it computed") {
  CheckSequenceOfInputs(R"((float[2] x) => (y) <int64 n = {300}, bool go = {1}> {
      t = Tanh(x)
      y = Loop<body = b (int64 i, bool c, float[2] a) => (bool d, float[2] z) { d = Identity(c) z = Add(a, t) }>(n, go, x)
      })",
                        {{3, -1}, {-3, 1}}, 1);
}

TEST_CASE("an operator with no kernel is refused by name") {
  const Model model = ModelWithWeights(R"(<ir_version: 10, opset_import: ["": 20, "acme": 1]>
      g (float[2] x) => (float[2] y) { y = acme.Frobnicate(x) })");
  CHECK_THROWS_WITH_AS(Plan(model, SampleInputs(model)), doctest::Contains("Frobnicate"), Error);
}

TEST_CASE("a plan refuses inputs that it was not made for") {
  const Model model = ModelOf("(float[n] x) => (y) { y = Relu(x) }");
  Plan plan(model, Floats({1, 2}));
  CHECK_THROWS_WITH_AS(plan.Execute(Floats({1, 2, 3})), doctest::Contains("planned types and shapes"), Error);
  CHECK_THROWS_AS(plan.Execute({}), Error);
}

TEST_CASE("a fused kernel is measured against the steps that it replaces, and no others") {
  const Model model = ModelOf(R"((float[8,16] x, float[16,16] w) => (y) {
      p = MatMul(x, w) r = Relu(p) y = Softmax(r) })");
  const std::vector<Datum> inputs = SampleInputs(model);
  Plan plain(model, inputs, {.level = 0}), fused(model, inputs);
  CHECK(KernelsOf(plain) == "linear relu softmax");
  const std::vector<KernelImprovement> improvements = MeasureImprovements(plain, fused, inputs, 3);
  REQUIRE(improvements.size() == 1);
  CHECK(improvements[0].kernel_name.starts_with("linear+relu"));
  CHECK(fused.statistics().fusions_applied == 1);
  CHECK(fused.statistics().flops == plain.statistics().flops);
}

}  // namespace
}  // namespace graphweld
