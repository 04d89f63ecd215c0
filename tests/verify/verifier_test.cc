#include "verify/verifier.h"

#include <doctest/doctest.h>

#include "verify/blame.h"
#include "verify/models.h"

namespace graphweld {
namespace {

using enum VerificationStatus;

const std::string kMatrix = "(float[N,M] x) => (float[A,B] y)";

TEST_CASE("each input set catches a fault that the others miss") {
  struct Case {
    std::string set, head, expected, actual;
  };
  const Case cases[] = {
      {"typical sizes", kMatrix, "y = Relu(x)", "y = Abs(x)"},
      {"distinct sizes", kMatrix, "y = Identity(x)", "y = ReduceMean<keepdims = 1>(x, zero)"},
      {"negative values", "(float[64] x) => (float y)", "y = ReduceMax<keepdims = 0>(x)",
       "r = Relu(x) y = ReduceMax<keepdims = 0>(r)"},
      {"zeros and constant rows", "(float[N,16] x) => (float[N,16] y)",
       "n = ReduceL2(x, one) m = Add(n, tiny) y = Div(x, m)", "n = ReduceL2(x, one) y = Div(x, n)"},
      {"large values", kMatrix, "y = Min(x, six)", "y = Identity(x)"},
      {"smallest sizes, positive values", "(float[1,M] x) => (float[A] y)", "y = Squeeze(x, zero)",
       "s = Shape<start = 1>(x) t = Max(s, two) u = Expand(x, t) y = Squeeze(u, zero)"},
  };
  const std::string constants =
      "<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, float tiny = {1e-9}, float six = {6}>";
  for (const Case& each : cases) {
    CAPTURE(each.set);
    const Verification found = Check(each.head + constants, each.expected, each.actual);
    REQUIRE(found.status == kFailed);
    CHECK(found.input_sets.back().description == each.set);
    CHECK(Check(each.head + constants, each.expected, each.expected).status == kPassed);
  }
}

TEST_CASE("a row that is all masked is tried") {
  const std::string head =
      "(float[N,4] x, int64[N,4] mask) => (float[N,4] y) <float low = {-3e38}, float zero = {0}>";
  const std::string weights = "seen = Cast<to = 9>(mask) scores = Where(seen, x, low) p = Softmax(scores)";
  const Verification found = Check(head, weights + " y = Identity(p)", weights + " y = Where(seen, p, zero)");
  REQUIRE(found.status == kFailed);
  CHECK(found.input_sets.back().description == "a row that is all masked");
}

TEST_CASE("an input's default is not taken for a constant") {
  const std::string head = "(float[2] x, float[2] w = {1, 1}) => (float[2] y)";
  CHECK(Check(head, "y = Mul(x, w)", "y = Identity(x)").status == kFailed);
}

TEST_CASE("both branches are taken where inputs can reach them, and noted where not") {
  const auto branches = [](const std::string& condition, const std::string& op) {
    return StrCat(condition, " y = If(c) <then_branch = t () => (float[3] a) { a = ", op,
                  "(x) }, else_branch = e () => (float[3] b) { b = Neg(x) }>");
  };
  const std::string head = "(float[3] x, int64 mode) => (float[3] y) <int64 key = {8000}, float far = {1e9}>";
  const std::string keyed = "c = Equal(mode, key)",
                    never = "m = ReduceMax<keepdims = 0>(x) c = Greater(m, far)";
  CHECK(Check(head, branches(keyed, "Sin"), branches(keyed, "Cos")).status == kFailed);
  CHECK(Check(head, branches(keyed, "Sin"), branches(keyed, "Sin")).notes.empty());
  CHECK(Check(head, branches(never, "Sin"), branches(never, "Sin")).notes.at(0).ends_with("(then)"));
}

TEST_CASE("what does not run, or gives no number, never passes") {
  const std::string head = "(float[3] x) => (float[A] y) <int64[1] far = {9}>";
  const std::string outside = "i = Cast<to = 7>(x) j = Abs(i) k = Add(j, far) y = Gather(x, k)";
  CHECK(Check(head, outside, outside).status == kUnverified);
  const std::string nothing = "z = Sub(x, x) y = Div(z, z)";
  CHECK(Check(head, nothing, nothing).status == kUnverified);
  CHECK(Check(head, "y = Neg(x)", outside).status == kFailed);
}

TEST_CASE("neither one huge element nor a tiny scale hides a difference") {
  const std::string head =
      "(float[N,4] x) => (float[N,4] y) <float[4] ban = {0, -1e9, -1e9, -1e9}, float tiny = {1e-12}>";
  for (const std::string tail : {" y = Add(t, ban)", " y = Mul(t, tiny)"}) {
    const std::string original = "t = Tanh(x)" + tail;
    CHECK(Check(head, original, "t = Softsign(x)" + tail).failed_set == 0);
    CHECK(Check(head, original, "s = Sinh(x) c = Cosh(x) t = Div(s, c)" + tail).failed_set != 0);
  }
}

TEST_CASE("half precision on the way to one output loosens no other") {
  const std::string head = "(float[64] x) => (float[64] coarse, float[64] fine) <float k = {1.002}>";
  const std::string halved = "h = Cast<to = 10>(x) coarse = Cast<to = 1>(h)";
  CHECK(Check(head, halved + " fine = Neg(x)", halved + " n = Neg(x) fine = Mul(n, k)").failed_set == 0);
  CHECK(Check(head, halved + " fine = Neg(x)", "coarse = Identity(x) fine = Neg(x)").failed_set != 0);
}

TEST_CASE("an output that never varied is named") {
  const std::string body = R"(d = Sub(x, far) zeros = Relu(d) undefined = Sqrt(d) above = Greater(x, far)
      none = Compress(x, above) fixed = Identity(pair) y = Sin(x))";
  const Verification found = Check(R"((float[8] x) => (float[8] zeros, float[8] undefined, float[M] none,
      float[2] fixed, float[8] y) <float far = {1e4}, float[2] pair = {1, 2}>)",
                                   body, body);
  CHECK(found.status == kPassed);
  std::vector<std::string> unvaried;
  for (const UnvariedOutput& output : found.coverage.unvaried_outputs)
    unvaried.push_back(output.name + " " + output.always);
  CHECK(Join(unvaried, ", ") == "zeros 0, undefined NaN or infinite, none empty, fixed the same");
  CHECK(found.notes.size() == 1);
  CHECK(Check(kMatrix, "y = Sin(x)", "y = Sin(x)").notes.empty());
}

TEST_CASE("a result that works at one size only has failed") {
  const std::string head = "(float[N,4] x) => (float[N,4] y) <int64[2] one_row = {1, 4}>";
  CHECK(Check(head, "y = Sin(x)", "s = Sin(x) y = Reshape(s, one_row)").status == kFailed);
  const Verification declared =
      Verify(ModelOf("(float[N] x) => (float[N] y) { y = Neg(x) }"),
             ModelOf("(float[5] x) => (float[5] y) { y = Neg(x) }"), {.memory_budget = kAmple});
  CHECK(declared.notes.at(0).ends_with("leaves open: x[5]"));
}

TEST_CASE("advice names only the flags that can help") {
  const std::string body = "i = Cast<to = 7>(x) j = Abs(i) k = Add(j, far) y = Gather(far, k)";
  const auto advice = [&](const std::string& shape, const std::string& text, int64_t budget = kAmple) {
    const std::string head = StrCat("(float[", shape, "] x) => (int64[A] y) <int64[1] far = {9}>");
    const std::string reason = Check(head, text, text + " unused = Neg(x)", budget).reason;
    return reason.substr(reason.rfind("; ") + 2);
  };
  CHECK(advice("N", body) == "--input-data or --test-shape can give it others");
  CHECK(advice("3", body) == "--input-data can give it others");
  CHECK(advice("N", body, 8) == "a larger --memory-budget would let it run");
}

TEST_CASE("interfaces must match") {
  const Model model = ModelOf("(float[N] x) => (float[N] y) { y = Neg(x) }");
  const auto against = [&](const std::string& text) {
    return Verify(model, ModelOf(text), {.memory_budget = kAmple});
  };
  CHECK(against("(float[N] x) => (float[N] z) { z = Neg(x) }").reason.find("output 'y'") !=
        std::string::npos);
  CHECK(against("(float[N] w) => (float[N] y) { y = Neg(w) }").status == kFailed);
  CHECK(against("(double[N] x) => (double[N] y) { y = Neg(x) }").status == kFailed);
  CHECK(against("(float[5] x) => (float[5] z, float[5] y) { y = Neg(x) z = Abs(x) }").status == kPassed);
}

TEST_CASE("both sides of an operator without a kernel are compared") {
  const auto around = [](const char* before, const char* after) {
    return StrCat("a = ", before, "(x) b = vendor.Mix<gain = 2>(a) c = Add(b, x) y = ", after, "(c)");
  };
  const Verification same = Check(kMatrix, around("Sin", "Cos"), "i = Identity(x) " + around("Sin", "Cos"));
  CHECK((same.status == kPassed && same.method == "regions"));
  CHECK(Check(kMatrix, around("Sin", "Cos"), around("Tan", "Cos")).first_difference->tensor == "a");
  CHECK(Check(kMatrix, around("Sin", "Cos"), around("Sin", "Tan")).first_difference->tensor == "y");
  CHECK(Check(kMatrix, "y = vendor.Mix<gain = 2>(x)", "y = vendor.Mix<gain = 3>(x)").status == kUnverified);
  CHECK(Check(kMatrix, "y = vendor.Mix(x)", "y = Relu(x)").status == kUnverified);
}

TEST_CASE("branches that hold an operator without a kernel are compared one by one") {
  const auto with = [](const char* condition, const char* first, const char* second) {
    return StrCat("c = ", condition, "(k) y = If(c) <then_branch = t () => (float[3] a) { i = ", first,
                  "(x) a = vendor.Mix(i) }, else_branch = e () => (float[3] b) { b = ", second, "(x) }>");
  };
  const std::string head = "(float[3] x, bool k) => (float[3] y)", original = with("Not", "Sin", "Cos");
  CHECK(Check(head, original, original).status == kPassed);
  for (const auto& wrong :
       {with("Identity", "Sin", "Cos"), with("Not", "Tan", "Cos"), with("Not", "Sin", "Tan")}) {
    CHECK(Check(head, original, wrong).status == kFailed);
  }
}

TEST_CASE("random draws are the same in both models, and differ between nodes") {
  const std::string two = "a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)";
  CHECK(Check(kMatrix, two, "b = RandomNormalLike(x) a = RandomNormalLike(x) y = Sub(a, b)").status ==
        kPassed);
  CHECK(Check(kMatrix, two, "a = RandomNormalLike(x) y = Sub(a, a)").status == kFailed);
}

TEST_CASE("past the budget only the nodes that differ are run") {
  const std::string head = "(float[8,8] x) => (float[1,1] y) <int64[2] many = {512, 512}, float two = {2}>";
  const auto with = [](const std::string& middle) {
    return StrCat("a = Exp(x) ", middle, " t = Tile(d, many) y = ReduceMax(t)");
  };
  const std::string original = with("b = Sin(a) c = Neg(b) d = Mul(c, two)");
  // The factor moves across a node that stays.
  const Verification moved = Check(head, original, with("e = Sin(a) b = Mul(e, two) d = Neg(b)"), 1 << 20);
  CHECK((moved.status == kPassed && moved.method == "rewrites"));
  CHECK(Check(head, original, with("b = Sin(a) c = Neg(b) d = Add(c, two)"), 1 << 20).status == kFailed);
}

TEST_CASE("rounding that the original amplifies is not blamed, and hides no fault") {
  const std::string head =
      "(float[256] x) => (float[256] y) <float a = {0.3}, float b = {0.7}, float ab = {0.21}, "
      "float huge = {1e7}>";
  const std::string tail = " v = Mul(u, huge) y = Sin(v)", original = "t = Mul(x, a) u = Mul(t, b)" + tail;
  const Verification honest = Check(head, original, "u = Mul(x, ab)" + tail);
  CHECK(honest.status == kPassed);
  CHECK(honest.notes.back().find("amplifies") != std::string::npos);
  CHECK(Check(head, original, "u = Mul(x, a)" + tail).status == kFailed);
}

TEST_CASE("a rule is left out only where it is wrong, until that is often") {
  const auto rewrite = [](const std::string& body) {
    Pipeline pipeline = DefaultPipeline(2);
    pipeline.options.user_rules = {
        {"test", "rule no_abs exact {\n match y = Abs(x)\n replace y = Relu(x)\n}"}};
    return RewriteAndVerify(ModelOf(StrCat("(float[32] x) => (float[32] y) {", body, "}")), pipeline,
                            {.memory_budget = kAmple});
  };
  const CheckedRewrite once = rewrite("a = Exp(x) b = Abs(a) c = Sin(b) d = Identity(c) y = Abs(d)");
  CHECK(OperatorList(once.model) == "Exp Relu Sin Abs");
  CHECK(once.verification.status == kPassed);
  REQUIRE(once.left_out.size() == 1);
  CHECK(once.left_out[0].nodes == std::vector<std::string>{"Abs:y"});

  std::string body = "t0 = Sin(x)";
  for (int i = 0; i < 6; ++i) body += StrCat(" a", i, " = Abs(t", i, ") t", i + 1, " = Sub(a", i, ", x)");
  const CheckedRewrite often = rewrite(body + " y = Neg(t6)");
  CHECK((often.verification.status == kPassed && often.left_out.size() == 3));
  CHECK(OperatorList(often.model).find("Relu") == std::string::npos);
}

}  // namespace
}  // namespace graphweld
