// Faults that the outputs hide, and right rewrites that rely on their surroundings.
#include <doctest/doctest.h>

#include "harness/sketch.h"
#include "verify/blame.h"
#include "verify/models.h"

namespace graphweld {
namespace {

// The nodes compute `t` from `a`. Whatever `t` holds, it cannot be seen in the output.
Model Hidden(const std::string& nodes) {
  return TestModel(
      SketchText("T[N,8] x", StrCat("a = MatMul(x, T[8,8]) ", nodes, " y = Add(x, Mul(Tanh(t), 1e-9))")));
}

CheckedRewrite WithRule(const Model& model, const std::string& match, const std::string& replacement,
                        const std::string& exactness = "rounding", Tolerance tolerance = {}) {
  Pipeline pipeline = DefaultPipeline(exactness == "relaxed" ? 3 : 2);
  pipeline.options.user_rules = {{"test", StrCat("rule mine ", exactness, " {\n match t = ", match,
                                                 "\n replace t = ", replacement, "\n}")}};
  KeepOnly(pipeline, {"mine"});
  return RewriteAndVerify(model, pipeline, {.trial = {tolerance}, .memory_budget = kAmple});
}

struct HiddenFault {
  std::string right, wrong, shown_by;
};

const HiddenFault kHiddenFaults[] = {
    {"Sin(a)", "Cos(a)", "the model's own values"},
    {"Mul(a, 3)", "Mul(a, 3.003)", "the model's own values"},
    {"Min(a, 50000)", "Identity(a)", "values near 1e6"},
    {"Div(a, Sqrt(Add(Mul(a, a), 1e-12)))", "Div(a, Sqrt(Mul(a, a)))", "values near 1e-6"},
    {"Softmax(a)", "Div(Exp(a), ReduceSum<axes = [1]>(Exp(a)))", "values near 1e6"},
    {"Cast<to = 1>(Greater(a, 0.25))", "Cast<to = 1>(GreaterOrEqual(a, 0.25))", "ties"},
    {"Cast<to = 1>(Not(Less(a, 0)))", "Cast<to = 1>(GreaterOrEqual(a, 0))", "NaN"},
};

TEST_CASE("a wrong rule is left out although the outputs hide it") {
  for (const HiddenFault& fault : kHiddenFaults) {
    CAPTURE(fault.wrong);
    const Model model = Hidden("t = " + fault.right);
    const CheckedRewrite result = WithRule(model, fault.right, fault.wrong);
    REQUIRE(result.left_out.size() == 1);
    CHECK(result.left_out[0].error.find(fault.shown_by + ":") != std::string::npos);
    CHECK(CanonicalText(result.model) == CanonicalText(model));
    CHECK(result.verification.status == VerificationStatus::kPassed);
  }
}

TEST_CASE("two files that differ behind such outputs have failed") {
  for (const HiddenFault& fault : kHiddenFaults) {
    CAPTURE(fault.wrong);
    if (fault.shown_by == "the model's own values") continue;  // One name may stand for two honest tensors.
    const auto model = [](const std::string& t) {
      return TestModel(SketchText("T[N,8] x", StrCat("a = MatMul(x, T[8,8]) t = ", t, " y = Neg(t)")));
    };
    const Verification found =
        Verify(model(fault.right), model(fault.wrong), {.memory_budget = kAmple, .compares_tensors = true});
    CHECK(found.status == VerificationStatus::kFailed);
  }
}

TEST_CASE("a difference that the next node removes is none") {
  const std::string head = "(float[N,8] x) => (float[N,8] y) <float wide = {500}, float narrow = {100}>";
  const Verification found =
      Check(head, "t = Min(x, wide) y = Min(t, narrow)", "t = Identity(x) y = Min(t, narrow)");
  CHECK((found.status == VerificationStatus::kPassed && found.coverage.rewrites_checked == 1));
}

TEST_CASE("a rewrite may rely on what limits or ties its operands") {
  const auto is_kept = [](const std::string& nodes, const std::string& match,
                          const std::string& replacement) {
    const CheckedRewrite result = WithRule(Hidden(nodes), match, replacement);
    return result.left_out.empty() && result.verification.coverage.rewrites_checked == 1;
  };
  CHECK(is_kept("t = Min(Mul(Sigmoid(a), 2), 6)", "Min(v, 6)", "v"));
  CHECK(!is_kept("t = Min(Mul(Relu(a), 0.001), 6)", "Min(v, 6)", "v"));
  CHECK(is_kept("n = Neg(a) y2 = Exp(n) t = Abs(n)", "Abs(shared Neg(v))", "Abs(v)"));
}

TEST_CASE("addends that cancel in one channel raise no alarm") {
  const Model model =
      TestModel(SketchText("T[N,64,3] x", "t = Add(Add(x, [0.7,1.0,0.3]), [-0.69999,1.0,0.3]) y = Neg(t)"));
  CHECK(WithRule(model, "Add(Add(v, const p), const q)", "Add(v, p + q)").left_out.empty());
}

TEST_CASE("an axis that data can empty is tried empty") {
  const Model model = TestModel(SketchText(
      "T[16] x", "kept = Compress(x, Greater(x, -1e30)) t = ReduceSum<keepdims = 0>(kept) y = Neg(t)"));
  const CheckedRewrite result =
      WithRule(model, "ReduceSum<keepdims = 0>(v)",
               "Add(ReduceSum<keepdims = 0>(v), Mul(Gather(v, typed(0, \"int64\")), 0))");
  REQUIRE(result.left_out.size() == 1);
  CHECK(result.left_out[0].error.find("an empty axis") != std::string::npos);
}

TEST_CASE("integer arithmetic is tried past 32 bits") {
  const Model model =
      TestModel(SketchText("int64[N] x", "t = Cast<to = 7>(Cast<to = 6>(Abs(x))) y = Neg(t)"));
  CHECK(WithRule(model, "Cast<to = 7>(Cast<to = 6>(v))", "v").left_out.size() == 1);
}

TEST_CASE("a rewrite in a branch that no input takes is checked") {
  const Model model = ModelOf(R"((float[N] x) => (float[N] y) <float far = {1e9}> {
    m = ReduceMax<keepdims = 0>(x) c = Greater(m, far) n = Neg(x)
    y = If(c) <then_branch = t () => (float[N] a) { e = Tanh(n) a = Sin(e) },
               else_branch = e () => (float[N] b) { b = Abs(x) }> })");
  CHECK(WithRule(model, "Sin(v)", "Cos(v)").left_out.size() == 1);
}

TEST_CASE("what may approximate is not held to extreme values") {
  const Model model = Hidden("t = Min(a, 50000)");
  CHECK(WithRule(model, "Min(v, 50000)", "v", "relaxed").left_out.empty());
  const CheckedRewrite loosened = WithRule(model, "Min(v, 50000)", "v", "rounding", {.rtol = 0.1});
  CHECK((loosened.left_out.empty() && loosened.verification.coverage.rewrites_unchecked == 1));
}

}  // namespace
}  // namespace graphweld
