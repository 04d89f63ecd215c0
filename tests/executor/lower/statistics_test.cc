#include <cmath>

#include "executor/cases.h"
#include "support/error.h"

namespace graphweld {
namespace {

TEST_CASE("a row norm absorbs the Add before it") {
  CheckSteps({
      {"add+layernorm", R"((float[3,200,37] a, float[3,200,37] b, float[37] wg, float[37] wb) => (y) {
         s = Add(a, b) y = LayerNormalization(s, wg, wb) })"},
      {"add+rmsnorm",
       "(float[5,37] a, float[5,37] b, float[37] g) => (s, y) { s = Add(a, b) y = RMSNormalization(s, g) }"},
      {"add layernorm",
       "(float[5,37] a, float[37] b, float[37] wg) => (y) { s = Add(a, b) y = LayerNormalization(s, wg) }"},
      {"layernorm",
       "(float[2,3,5] x, float[3,5] wg) => (y) { y = LayerNormalization<axis=1, epsilon=0.1>(x, wg) }"},
      {"copy layernorm", "(float[2,3,5] x, float[5] g) => (y) { y = LayerNormalization<axis=1>(x, g) }"},
      {"reference:LayerNormalization",
       "(float[3,5] x, float[5] wg) => (y, m) { y, m = LayerNormalization(x, wg) }"},
  });
}

TEST_CASE("a row norm's scale that does not broadcast is refused") {
  for (const char* graph : {
           "(float[2,5] x, float[4] wg) => (y) { y = RMSNormalization(x, wg) }",
           "(float[2,1] x, float[4] wg) => (y) { y = LayerNormalization(x, wg) }",
           "(float[2,3,5] x, float[5,3] wg) => (y) { y = LayerNormalization<axis=1>(x, wg) }",
       }) {
    const auto run = [&] {
      const Model model = ModelOf(graph);
      Plan(model, SampleInputs(model)).Run(SampleInputs(model));
    };
    CHECK_THROWS_WITH_AS(run(), doctest::Contains("not broadcast"), Error);
  }
}

TEST_CASE("group and instance norms work with channels first or last") {
  CheckSteps({
      {"groupnorm+silu", R"((float[2,6,5,7] x, float[6] wg, float[6] wb) => (y) {
         n = GroupNormalization<num_groups=2>(x, wg, wb) s = Sigmoid(n) y = Mul(n, s) })"},
      {"groupnorm", R"((float[2,300,38] x, float[38] wg, float[38] wb) => (y) {
         t = Transpose<perm=[0,2,1]>(x) n = GroupNormalization<num_groups=2>(t, wg, wb) y = Transpose<perm=[0,2,1]>(n) })"},
      {"instancenorm+relu", R"((float[1,3,9000] x, float[3] g, float[3] b) => (y) {
         n = InstanceNormalization(x, g, b) y = Relu(n) })"},
  });
}

TEST_CASE("softmax and reductions take any axes") {
  CheckSteps({
      {"softmax", "(float[600,37] x) => (y) { y = Softmax(x) }"},
      {"logsoftmax", "(float[3,50,150] x) => (y) { y = LogSoftmax<axis=1>(x) }"},
      {"softmax", "(float[3,5,7] x) => (y) { y = Softmax<axis=1>(x) }", 11},
      {"reduce.mean", "(float[3,5,7] x) => (y) { y = ReduceMean<axes=[1], keepdims=0>(x) }", 13},
      {"reduce.max", "(float[3,5,1,7] x) => (y) { y = ReduceMax<axes=[1,3]>(x) }", 13},
      {"reduce.l2", "(float[300,250] x) => (y) { y = ReduceL2<axes=[0]>(x) }", 13},
      {"reduce.sum", "(float[3,5,7] x) => (y) { y = ReduceSum<keepdims=0>(x) }"},
      {"copy reduce.min", "(float[3,5,7] x) => (y) { y = ReduceMin<axes=[0,2], keepdims=0>(x) }", 13},
      {"reduce.prod", R"((float[3,5,7] x) => (y) {
         t = Transpose<perm=[2,1,0]>(x) r = ReduceProd<axes=[1], keepdims=0>(t) y = Transpose(r) })",
       13},
  });
}

TEST_CASE("norms, softmax and reductions give NaN and infinity as the reference does") {
  for (const char* graph : {
           "(float[3,4,9] x, float[9] wg) => (y) { y = LayerNormalization(x, wg) }",
           "(float[3,4,9] x, float[9] wg) => (y) { y = RMSNormalization(x, wg) }",
           "(float[3,4,9] x, float[4] wg) => (y) { y = GroupNormalization<num_groups=2>(x, wg, wg) }",
           "(float[3,4,9] x) => (y) { y = Softmax(x) }",
           "(float[3,4,9] x) => (y) { y = LogSoftmax<axis=1>(x) }",
           "(float[3,4,9] x) => (y) <int64[1] a = {2}> { y = ReduceMax(x, a) }",
           "(float[3,4,9] x) => (y) <int64[1] a = {1}> { y = ReduceMean(x, a) }",
       }) {
    CheckWithElement(graph, 50, {NAN, INFINITY, -INFINITY, 1e6});
  }
}

}  // namespace
}  // namespace graphweld
