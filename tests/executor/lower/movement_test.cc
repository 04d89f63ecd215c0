#include "executor/cases.h"
#include "support/error.h"

namespace graphweld {
namespace {

TEST_CASE("views cost no step of their own") {
  CheckSteps({
      {"neg", "(float[2,3,4] x) => (y) <int64[2] s = {6,4}> { r = Reshape(x, s) y = Neg(r) }"},
      {"neg",
       R"((float[4,9] x) => (y) <int64[1] a = {7}, int64[1] b = {0}, int64[1] c = {1}, int64[1] d = {-2}> {
         s = Slice(x, a, b, c, d) y = Neg(s) })"},
      {"sub", "(float[3,8] x) => (y) { a, b = Split<axis=1, num_outputs=2>(x) y = Sub(a, b) }"},
      {"neg", "(float[7,5] x) => (y) <int64[3] i = {-1,4,2}> { g = Gather(x, i) y = Neg(g) }"},
      {"neg", "(float[3,1] x) => (y) <int64[3] s = {2,3,5}> { e = Expand(x, s) y = Neg(e) }"},
  });
}

TEST_CASE("a result that is only a view is copied out, whatever its element type") {
  CheckSteps({
      {"transpose", "(float[67,131] x) => (y) { y = Transpose(x) }"},
      {"transpose", "(int64[5,3,9] x) => (y) { y = Transpose<perm=[2,0,1]>(x) }"},
      {"transpose", "(uint8[33,5] x) => (y) { y = Transpose(x) }"},
      {"transpose", "(float16[4,6] x) => (y) { y = Transpose(x) }"},
      {"copy", "(float[2,3,4,5] x) => (y) { y = Transpose<perm=[0,2,1,3]>(x) }"},
      {"copy", "(float[2,3] x) => (y) <int64[2] r = {3,2}> { y = Tile(x, r) }"},
      {"transpose", "(float[2,8,3,2] x) => (y) { y = DepthToSpace<blocksize=2>(x) }"},
      {"transpose", "(float[2,8,3,2] x) => (y) { y = DepthToSpace<blocksize=2, mode=\"CRD\">(x) }"},
      {"transpose transpose", "(float[1,2,6,9] x) => (y) { y = SpaceToDepth<blocksize=3>(x) }"},
  });
}

TEST_CASE("producers write straight into a Concat") {
  CheckSteps({
      {"neg abs", "(float[3,4] a, float[3,5] b) => (y) { p = Neg(a) q = Abs(b) y = Concat<axis=1>(p, q) }"},
      {"neg concat", "(float[3,4] a, float[3,5] b) => (y) { p = Neg(a) y = Concat<axis=-1>(p, b) }"},
      {"neg concat", "(float[3,4] a) => (y) { p = Neg(a) y = Concat<axis=0>(p, p) }"},
      {"concat", "(int64[2] a, int64[3] b) => (y) { y = Concat<axis=0>(a, b, a) }"},
  });
  CheckPlans(R"(g (float[3,4] a, float[3,5] b) => (y, z, p) {
    p = Neg(a) q = Abs(b) y = Concat<axis=1>(p, q) z = Concat<axis=1>(q, p) })");
}

TEST_CASE("Pad fills borders and corners in every mode") {
  for (const char* mode : {"constant", "edge", "reflect", "wrap"}) {
    const std::string graph =
        StrCat("(float[2,4,5] x) => (y) <int64[6] p = {0,1,3,1,2,0}> { y = Pad<mode=\"", mode, "\">(x, p) }");
    CheckSteps({{"pad", graph.c_str()}});
    // Borders that are longer than the operand, and that follow a crop.
    for (const char* pads : {"0,7,11,3,9,23", "1,-1,6,2,8,-2", "0,1,0,0,0,13"}) {
      const std::string longer = StrCat("(float[1,3,4] x) => (y) <int64[6] p = {", pads,
                                        "}> { y = Pad<mode=\"", mode, "\">(x, p) }");
      CheckSteps({{"pad", longer.c_str()}});
    }
  }
  CheckSteps({
      {"pad", "(int32[4,5] x, int32 v) => (y) <int64[4] p = {-1,2,1,-3}> { y = Pad(x, p, v) }"},
  });
}

TEST_CASE("a shuffle of the innermost axis moves whole vectors") {
  for (const int groups : {2, 3}) {
    Dims shuffled(58 * groups);
    for (size_t i = 0; i < shuffled.size(); ++i) shuffled[i] = i % groups * 58 + i / groups;
    const Model model = ModelOf(StrCat("(float[7,", shuffled.size(), "] x) => (y) { i = Constant<value_ints=",
                                       ListText(shuffled), ">() y = Gather<axis=1>(x, i) }")
                                    .c_str());
    CHECK(CheckPlans(model, SampleInputs(model), 0) == "gather");
  }
}

TEST_CASE("long rows that are gathered from a Concat come from its parts") {
  const auto graph = [](int width, const char* axis) {
    return StrCat("g (float[3,", width, "] a, float[0,", width, "] none, float[2,", width, "] b) => (y) ",
                  "<int64[2,3] i = {4,0,-1,2,3,0}> { c = Concat<axis=0>(a, none, b) y = Gather<axis=", axis,
                  ">(c, i) }");
  };
  CHECK(CheckPlans(graph(20, "0"), 0) == "concat+gather");
  CHECK(CheckPlans(graph(5, "0"), 0) == "concat gather");
  CHECK(CheckPlans(graph(20, "1"), 0) == "concat gather");
}

TEST_CASE("GatherElements and GatherND read operands as they lie") {
  CheckSteps({
      {"gatherelements", "(float[3,5,4] x, int64[2,5,9] i) => (y) { y = GatherElements<axis=-1>(x, i) }"},
      {"gatherelements", "(int32[6,4] x, int32[7,5] i) => (y) { t = Transpose(x) y = GatherElements(t, i) }"},
      {"gatherelements", "(int64[3,4] x, int64[3,7] i) => (y) { y = GatherElements<axis=1>(x, i) }"},
      {"gatherelements", "(bool[4,4] x, int32[2,3] i) => (y) { y = GatherElements(x, i) }"},
      {"gathernd", "(float[2,3,4,5] x, int64[2,3,6,1] i) => (y) { y = GatherND<batch_dims=2>(x, i) }"},
      {"gathernd", "(bool[4,5] x, int64[3,2,2] i) => (y) { y = GatherND(x, i) }"},
      {"gathernd", "(float[4,5,6] x, int64[3,1] i) => (y) { y = GatherND(x, i) }"},
  });
}

TEST_CASE("a scatter writes its updates in order, where several go to one place") {
  for (const char* reduction : {"none", "add", "mul", "min", "max"}) {
    for (const char* type : {"float", "int32", "int64"}) {
      const std::string elements =
          StrCat("(", type, "[3,4,5] x, int32[2,9,4] i, ", type, "[2,9,4] u) => (y) {",
                 "y = ScatterElements<axis=1, reduction=\"", reduction, "\">(x, i, u) }");
      const std::string tuples = StrCat("(", type, "[4,5,6] x, int64[3,7,2] i, ", type, "[3,7,6] u) => (y) {",
                                        "y = ScatterND<reduction=\"", reduction, "\">(x, i, u) }");
      CheckSteps({{"copy scatter", elements.c_str()}, {"copy scatter", tuples.c_str()}});
    }
  }
  CheckSteps({
      {"copy scatter",
       "(float[4,5] x, int64[0,1] i, float[0,5] u) => (y) { n = Neg(u) y = ScatterND(x, i, n) }"},
      {"transpose scatter",
       "(bool[4,5] x, int64[6,2] i, bool[6] u) => (y) { t = Transpose(x) y = ScatterND(t, i, u) }"},
      {"copy scatter", "(float[2,4] x, int64[2,3] i, float[2,3] u) => (y) { y = Scatter<axis=-1>(x, i, u) }",
       10},
      {"copy scatter",
       "(float[2,3,6,4] x, float[2,3,2,4] u, int64[2] i) => (y) { y = TensorScatter(x, u, i) }", 24},
      {"copy scatter",
       R"((float[5,3,2] x, float[5,3,2] u, int64[5] i) => (y) { y = TensorScatter<mode="circular">(x, u, i) })",
       24},
  });
  const Model model = ModelOf("(float[2] x, int64[9,1] i, float[9] u) => (y) { y = ScatterND(x, i, u) }");
  CHECK_THROWS_WITH_AS(Plan(model, SampleInputs(model)).Run(SampleInputs(model)),
                       doctest::Contains("outside an axis of length 2"), Error);
}

TEST_CASE("Gather takes any axis and checks its indices") {
  CheckSteps({
      {"gather", "(int64[2,3] i, float[4,7] w) => (y) { y = Gather(w, i) }"},
      {"gather", "(float[3,4,5] x, int32[6] i) => (y) { y = Gather<axis=1>(x, i) }"},
      {"gather", "(int64[3,4] x, int64 i) => (y) { y = Gather<axis=-1>(x, i) }"},
      {"gather", "(float[9,4] x) => (y) <int64[3] i = {-1,0,1}> { y = Gather<axis=1>(x, i) }"},
  });
  const Model model = ModelOf("(int64[2] i, float[4,7] w) => (y) { y = Gather(w, i) }");
  Plan plan(model, SampleInputs(model));
  for (const int64_t index : {4, -5}) {
    const std::vector<Datum> inputs = {Tensor::FromInts(ElementType::kInt64, {2}, Dims{0, index})};
    CHECK_THROWS_WITH_AS(plan.Execute(inputs), doctest::Contains("outside an axis of length 4"), Error);
  }
}

}  // namespace
}  // namespace graphweld
