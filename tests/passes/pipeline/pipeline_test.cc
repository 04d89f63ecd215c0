#include "passes/pipeline/pipeline.h"

#include <doctest/doctest.h>

#include <string>

#include "graph/traversal.h"
#include "harness/rewrite_check.h"
#include "harness/sketch.h"
#include "passes/convert/interface.h"
#include "support/error.h"

namespace graphweld {
namespace {

// An exact, a rounding and a relaxed rewrite.
std::string ThreeClasses() { return SketchText("T[N,4] x", "y = ArgMax(Exp(Mul(Mul(Identity(x), 2), 3)))"); }

std::string Left(const Pipeline& pipeline) { return OperatorList(Rewritten(pipeline, ThreeClasses())); }

Pipeline Configured(const std::string& json) {
  Pipeline pipeline = DefaultPipeline(2);
  Configure(pipeline, json, "p.json");
  return pipeline;
}

TEST_CASE("each level adds a class of rewrites") {
  CHECK(Left(DefaultPipeline(0)) == "Identity Mul Mul Exp ArgMax");
  CHECK(Left(DefaultPipeline(1)) == "Mul Mul Exp ArgMax");
  CHECK(Left(DefaultPipeline(2)) == "Mul Exp ArgMax");
  CHECK(Left(DefaultPipeline(3)) == "Mul ArgMax");
}

TEST_CASE("a pipeline file chooses the level, the steps and the options") {
  CHECK(Left(Configured(R"({"level": 3, "skip": ["mul_chain", "no_ops"]})")) == "Identity Mul Mul ArgMax");
  CHECK(Left(Configured(R"({"passes": [{"repeat": ["mul_chain"], "max_rounds": 2}]})")) ==
        "Identity Mul Exp ArgMax");
  const std::string fill = SketchText("T[4] x", "y = Mul(x, Tile(T[1,4], [1000,1]))");
  CHECK(OperatorList(Rewritten(Configured("{}"), fill)) == "Tile Mul");
  CHECK(OperatorList(Rewritten(Configured(R"({"options": {"fold_allowance_bytes": 16000}})"), fill)) ==
        "Mul");
}

TEST_CASE("a wrong pipeline file is refused with the cause") {
  const std::pair<const char*, const char*> cases[] = {
      {"[]", "expected an object"},
      {"{", "p.json"},
      {R"({"version": 2})", "from a newer graphweld"},
      {R"({"pases": []})", "Did you mean \"passes\"?"},
      {R"({"level": 1, "level": 2})", "twice"},
      {R"({"level": 1.5})", "level: expected an integer from 0 to 3"},
      {R"({"passes": ["no_op"]})", "did you mean 'no_ops'?"},
      {R"({"passes": [{"repeat": [3]}]})", "passes[0].repeat[0]"},
      {R"({"level": 1, "passes": ["gelu"]})", "needs -O2"},
      {R"({"rules": ["missing.rules"]})", "missing.rules"},
  };
  for (const auto& [json, message] : cases) CHECK_THROWS_WITH(Configured(json), doctest::Contains(message));
}

TEST_CASE("the user's rules may call the built-in patterns, but not take a built-in name") {
  Pipeline pipeline = DefaultPipeline(2);
  pipeline.options.user_rules = {
      {"mine", "rule my_norm rounding { match y = root(square(x)) replace y = Abs(x) }"}};
  CHECK(OperatorList(Rewritten(pipeline, SketchText("T[N] x", "y = Sqrt(Mul(x, x))"))) == "Abs");
  CHECK(OperatorList(Rewritten(pipeline, SketchText("T[N] x", "y = Sqrt(Pow(x, 4))"))) == "Pow Sqrt");
  pipeline.options.user_rules = {{"mine", "rule gelu exact { match y = Abs(x) replace y = x }"}};
  CHECK_THROWS_WITH(Left(pipeline), doctest::Contains("mine:1:6: gelu is the name of a built-in rule"));
}

TEST_CASE("unused functions and imports go, and used ones stay") {
  Model model = TestModel(R"(<ir_version: 10, opset_import: ["" : 18, "local" : 1, "vendor" : 1, "spare" : 1]>
      test (float[2] x) => (float[2] y) { a = local.used(x)  y = vendor.Thing(a) }
      <domain: "local", opset_import: ["" : 18]> used (p) => (q) { q = Neg(p) }
      <domain: "local", opset_import: ["" : 18]> idle (p) => (q) { q = Abs(p) })");
  RunPipeline(model, TestPipeline("unused_imports"));
  CHECK((model.functions.size() == 1 && model.OpsetOf("local") == 1 && model.OpsetOf("spare") == 0));
  RunPipeline(model, DefaultPipeline(2));
  CHECK(OperatorList(model) == "Neg Thing");
  CHECK((model.functions.empty() && model.OpsetOf("local") == 0 && model.OpsetOf("vendor") == 1));
}

TEST_CASE("raising the opset keeps the meaning") {
  const std::pair<int, const char*> cases[] = {
      {7,
       "y = Slice<starts=[1], ends=[3], axes=[2]>(Pad<pads=[0,0,1,0,0,0,0,1], value=2.0>(Clip(x, -1, 1)))"},
      {7, "y = Upsample<scales=[1.0,1.0,2.0,2.0]>(x)"},
      {9, "y, y1 = TopK<k=2>(Unsqueeze<axes=[0]>(ReduceSum<axes=[1]>(x)))"},
      {9, "y, y1 = Split<axis=1>(Dropout(x))"},
      {9, "y = Scatter<axis=3>(x, int64[1,1,1,1]{2}, T[1,1,1,1])"},
      {10, "y = Resize(x, [1.0,1.0,1.5,2.0])"},
      {10, "y = Resize(x, [1.0,1.0,0.7,0.5])"},
      {10, R"(y = Resize<mode="linear">(x, [1.0,1.0,1.5,2.0]))"},
      {11, "y = Softmax(x)  y1 = LogSoftmax<axis=3>(x)  y2 = ReduceMax<axes=[-1]>(x)"},
      {16, R"(y = GridSample<mode="bilinear">(ReduceMean<axes=[0]>(x), T[1,2,2,2]))"},
  };
  for (const auto& [opset, nodes] : cases) {
    for (const int target : {18, 26}) {
      INFO(StrCat(nodes, " to opset ", target));
      Pipeline pipeline = DefaultPipeline(0);
      pipeline.opset = target;
      CHECK(Rewritten(pipeline, SketchText("T[N,2,3,4] x", nodes, opset)).OpsetOf() == target);
    }
  }
  Pipeline lower = DefaultPipeline(0);
  lower.opset = 10;
  CHECK_THROWS_WITH(Left(lower), doctest::Contains("lowers to 11"));
}

Model TwoStages() {
  return TestModel(SketchText("T[N,4] x, T[N,4] z", "sum = Add(x, z)  y = Exp(sum)  y1 = Shape(z)"));
}

TEST_CASE("fixing a size fixes it wherever its name stands, and what follows is folded") {
  Model model = TwoStages();
  CHECK_THROWS_WITH(FixInputShape(model, "x", {2, 4, 1}), doctest::Contains("does not fit"));
  CHECK_THROWS_WITH(FixInputShape(model, "", {2, 4}), doctest::Contains("has 2 inputs"));
  CHECK_THROWS_WITH(FixDimension(model, "M", 2), doctest::Contains("no open dimension 'M'"));
  FixInputShape(model, "x", {2, 4});
  RunPipeline(model, DefaultPipeline(1));
  CHECK(CanonicalText(model) == "t0 = Add(x, z)\nt1 = Exp(t0)\nreturn t1, int64[2]{2,4}\n");
}

TEST_CASE("a cut keeps what lies between the named tensors") {
  Model head = TwoStages(), tail = TwoStages(), fewer = TwoStages();
  CHECK_THROWS_WITH(CutGraph(head, {}, {"summ"}), doctest::Contains("did you mean 'sum'?"));
  CutGraph(head, {}, {"sum"});
  CHECK(CanonicalText(head) == "t0 = Add(x, z)\nreturn t0\n");
  CutGraph(tail, {"sum"}, {"y"});
  CHECK(CanonicalText(tail) == "t0 = Exp(sum)\nreturn t0\n");
  CHECK((tail.graph().inputs.size() == 1 && tail.graph().inputs[0]->declared.ToString() == "float32[N,4]"));
  DropOutputs(fewer, {"y"});
  CHECK((OperatorList(fewer) == "Shape" && fewer.graph().inputs.size() == 2));
  CHECK_THROWS_WITH(DropOutputs(fewer, {"y1"}), doctest::Contains("no output would be left"));
}

}  // namespace
}  // namespace graphweld
