#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "harness/rewrite_check.h"
#include "harness/sketch.h"
#include "ops/infer/inference.h"
#include "rewrite/fusion/fusion_engine.h"
#include "rewrite/language/parser.h"
#include "support/error.h"

namespace graphweld {
namespace {

constexpr const char* kRatio = "rule ratio rounding { match y = Div(Sinh(x), Cosh(x)) replace y = Tanh(x) }";

struct Session {
  explicit Session(const std::string& nodes, const RewriteLimits& limits = {})
      : model(TestModel(SketchText("T[N,4] x, T[4] row", nodes))), rewriter(model, limits), engine(rewriter) {
    InferModel(model);
  }
  Model model;
  Rewriter rewriter;
  FusionEngine engine;
};

TEST_CASE("an error in a rule file gives the line, the column and the cause") {
  const std::pair<const char*, const char*> cases[] = {
      {"version 2", "1:9: version 2"},
      {"rule r fast {", "1:8: expected the rule's class"},
      {"rule r exact {\n  match y = Relu(x\n  replace y = x }", "3:3: expected ',' or ')'"},
      {"rule r exact { match y = Relu(x) }", "1:34: expected 'where', 'let' or 'replace'"},
      {"rule r exact { match y = Relu(x) replace y = x", "the end of the file"},
      {"rule r exact { match y = Rellu(x) replace y = x }",
       "1:26: Rellu is not a standard operator (did you mean Relu?)"},
      {"rule r exact { match y = Elu<alfa = 1>(x) replace y = x }", "Elu has no attribute alfa"},
      {"rule r exact { match y = Relu(x) replace y = z }", "1:46: 'z' is not defined"},
      {"rule r exact { match y = Relu(x) replace z = x }", "must define 'y'"},
      {"rule r exact { match a = Exp(x), y = Relu(x) replace y = x }", "'a' does not lead to 'y'"},
      {"rule r exact { match y = Relu(y) replace y = y }", "depends on itself"},
      {"rule r exact { match y = x replace y = x }", "must be an operator"},
      {"rule r exact { match y = Relu(x) where rnak(x) replace y = x }", "did you mean rank?"},
      {"rule r exact { match y = Relu(x) where dim(x) replace y = x }", "the function is dim(x, axis)"},
      {"rule r exact { match y = Relu(x) where Exp(x) replace y = x }", "only under 'replace'"},
      {"rule r exact { match y = Relu(x) replace y = const x }", "belong in patterns"},
      {"rule r exact { match y = Add(x, 1x) replace y = x }", "expected a number"},
      {"rule r exact { match y = Pad<mode = \"edge>(x)", "no closing quote"},
      {"rule r exact { match y = Relu(x); }", "1:33: unexpected ';'"},
      {"pattern p(x) = Add(x, z)", "'z' is not a parameter of p"},
      {"pattern p(x) = Neg(x) rule r exact { match y = p(x, x) replace y = x }", "the pattern is p(x)"},
  };
  Session session("y = Relu(x)");
  for (const auto& [text, message] : cases)
    CHECK_THROWS_WITH(session.engine.add_pattern(text), doctest::Contains(message));
}

TEST_CASE("rules past the limits on nesting and size are refused") {
  CHECK_THROWS_WITH(ParseRules("pattern p(x) = " + std::string(100'000, '('), "f"),
                    doctest::Contains("too deeply"));
  std::string doubling = "pattern p0(x) = Add(x, x)\n";
  for (int i = 1; i < 40; ++i)
    doubling += StrCat("pattern p", i, "(x) = Add(p", i - 1, "(x), p", i - 1, "(x))\n");
  CHECK_THROWS_WITH(ParseRules(doubling, "f"), doctest::Contains("too large"));
}

TEST_CASE("analyze changes nothing, and fuse applies the chosen places") {
  Session session("a = Div(Sinh(x), Cosh(x))  y = Div(Sinh(a), Cosh(a))");
  const Model original = session.model.Clone();
  session.engine.add_pattern(kRatio);
  const std::vector<Opportunity> found = session.engine.analyze();
  REQUIRE(found.size() == 2);
  CHECK((found[0].pattern_name == "ratio" && found[0].nodes.size() == 3));
  CHECK(CanonicalText(session.model) == CanonicalText(original));
  CHECK(session.engine.fuse({&found[1], 1}) == 1);
  CHECK(OperatorList(session.model) == "Sinh Cosh Div Tanh");
  CHECK(session.engine.fused_ops().at("Tanh:y").size() == 3);
  CHECK(session.engine.fuse(found) == 1);
  CHECK(OperatorList(session.model) == "Tanh Tanh");
  CheckSameOutputs(original, session.model);
}

TEST_CASE("the engine refuses what no rule has to remember, and says why") {
  struct Case {
    const char *nodes, *rule, *reason;
  };
  const Case cases[] = {
      {"y1 = Sinh(x)  y = Div(y1, Cosh(x))", "y = Div(Sinh(x), Cosh(x)) replace y = Tanh(x)",
       "output of the graph"},
      {"s = Sinh(x)  y = Neg(Div(s, Cosh(x)))  y1 = Abs(s)", "y = Div(Sinh(x), Cosh(x)) replace y = Tanh(x)",
       "also read by Abs"},
      {"y = Div(Sinh(x), Cosh(row))", "y = Div(Sinh(x), Cosh(x)) replace y = Tanh(x)", "but x is"},
      {"y = Neg(Elu<alpha=2.0>(x))", "y = Neg(Elu(x)) replace y = x", "the attribute alpha"},
      {"y = Neg(Clip(x, 0, 1))", "y = Neg(Clip(x, 0)) replace y = x", "a further operand"},
      {"y = Add(x, 1e-9)", "y = Add(x, 0) replace y = x", "not 0"},
      {"y = Mul(x, 1.42)", "y = Mul(x, ~sqrt(2)) replace y = x", "not 1.41421"},
      {"y = Add(x, row)", "y = Add(x, const c) replace y = x", "not a constant"},
      {"y = Add(row, T[2,4])", "y = Add(x, const c) replace y = x", "is not proven to be"},
      {"y = Cast<to=float16>(x)", "y = Cast<...>(x) replace y = x", "is not proven to be"},
      {"y = Relu(x)", "y = Relu(x) where dim(x, 0) > 1 replace y = x", "'dim(x, 0) > 1' does not hold"},
      {"y = Relu(x)", "y = Relu(x) replace y = Gelu(x)", "use --opset 20"},
      {"y = Neg(RandomNormalLike(x))", "y = Neg(RandomNormalLike(x)) replace y = x", "may be random"},
      {"y = Mul(x, 1e30)", "y = Mul(x, const k) replace y = Mul(x, k * k)", "does not fit float32"},
  };
  for (const Case& test : cases) {
    INFO(std::string(test.rule));
    Session session(test.nodes);
    const RuleFile file = ParseRules(StrCat("rule r exact { match ", test.rule, " }"), "f");
    const std::vector<NearMatch> near = session.engine.explain(file.rules[0]);
    REQUIRE(near.size() == 1);
    CHECK(near[0].reason.c_str() == doctest::Contains(test.reason));
    session.engine.add_pattern(file.rules[0]);
    CHECK(session.engine.fuse() == 0);
  }
}

TEST_CASE("conditions compute with shapes, lists and constants") {
  for (const char* condition :
       {"7 // 2 == 3, 7 % 2 == 1, min(2, 3) * max(2, 3) == 6, abs(-2) == 2, near(sqrt(2), 1.41421)",
        "rank(x) == 2, dim(x, -1) == 4, size(x) == 4 * dim(x, 0), dim(x, 0) >= 1, not dim(x, 0) != 1",
        "part(join([1, 2], range(3, 5)), 1, -1) == [2, 3], item(sorted([3, 1]), 0) == 1, product_of([2, 3]) "
        "== 6",
        "type(x) == \"float32\", is_float(k), not is_integer(k), largest(k) == 4, k > 0, readers(x) == 1",
        "broadcasts_to(k, shape(x)), not broadcasts_to(x, shape(k)), size(spread(1, [2, 2])) == 4",
        "m is Mul(_, const _), y.axis == 1, opset() == 18, portable(), present(k), along(k, x, 1) == k"}) {
    INFO(std::string(condition));
    Session session("y = Softmax(Mul(T[4]{1,2,3,4}, x))");
    session.engine.add_pattern(StrCat("rule r exact { match m = Mul(x, const k), y = Softmax(m) where ",
                                      condition, " replace y = x }"));
    CHECK(session.engine.analyze().size() == 1);
  }
}

TEST_CASE("the level, skips and the cap on rewrites hold rules back") {
  RewriteLimits exact, skipping, capped;
  exact.exactness = Exactness::kExact;
  skipping.skipped_names = {"ratio"};
  capped.max_rewrites = 1;
  for (const auto& [limits, applied] : {std::pair(exact, 0), {skipping, 0}, {capped, 1}, {{}, 2}}) {
    Session session("a = Div(Sinh(x), Cosh(x))  y = Div(Sinh(a), Cosh(a))", limits);
    session.engine.add_pattern(kRatio);
    CHECK(session.engine.fuse() == applied);
  }
}

TEST_CASE("rules that undo each other are stopped and named") {
  Session session("y = Mul(x, 2)");
  const Model original = session.model.Clone();
  session.engine.add_pattern(
      "rule there exact { match y = Mul(x, 2) replace y = Add(x, x) }"
      "rule back exact { match y = Add(x, x) replace y = Mul(x, 2) }");
  CHECK(session.engine.fuse() < 100);
  CHECK((session.rewriter.runaways() == std::set<std::string>{"back", "there"}));
  CheckSameOutputs(original, session.model);
}

}  // namespace
}  // namespace graphweld
