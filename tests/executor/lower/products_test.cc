#include <cmath>

#include "executor/cases.h"
#include "kernels/gemm/product_kernel.h"

namespace graphweld {
namespace {

TEST_CASE("a product with weights absorbs what follows it") {
  CheckSteps({
      {"linear", "(float[2,5,7] x, float[7,19] w, float[19] wb) => (y) { p = MatMul(x, w) y = Add(wb, p) }"},
      {"linear+add+relu", R"((float[5,7] x, float[7,19] w, float[19] wb, float[5,19] r) => (y) {
         p = Gemm(x, w, wb) s = Add(r, p) y = Relu(s) })"},
      {"linear+gelu", "(float[1,9,33] x, float[33,70] w) => (y) { p = MatMul(x, w) y = Gelu(p) }"},
      {"linear+hardswish",
       "(float[1,33] x, float[70,33] w) => (y) { p = Gemm<transB=1, alpha=0.5>(x, w) y = HardSwish(p) }"},
      {"linear+silu+gate", R"((float[4,8] x, float[8,9] w, float[4,9] g) => (y) {
         p = MatMul(x, w) s = Sigmoid(p) a = Mul(p, s) y = Mul(g, a) })"},
      {"linear+tanh+scale", R"((float[4,8] x, float[8,9] w) => (y) <float a = {3}, float b = {2}> {
         p = MatMul(x, w) t = Tanh(p) m = Mul(t, a) y = Add(m, b) })"},
      {"linear+add",
       R"((float[6,8] x, float[8,9] w, float[9] wb, float[2,3,9] r) => (y) <int64[3] s = {2,3,9}> {
         p = Gemm(x, w, wb) q = Reshape(p, s) y = Add(q, r) })"},
      {"linear+relu+add", R"((float[4,8] x, float[8,9] w, float[4,9] r) => (y) {
         p = MatMul(x, w) a = Relu(p) y = Sum(a, r) })"},
      {"linear+add", "(float[6,8] x, float[8,9] w, float[6,9] c) => (y) { y = Gemm(x, w, c) }"},
      {"linear", "(float[8] x, float[8,9] w, float[9] b) => (y) { p = MatMul(x, w) y = Add(p, b) }"},
  });
}

TEST_CASE("a product leaves alone what it cannot apply") {
  CheckSteps({
      {"linear relu", "(float[5,7] x, float[7,9] w) => (p, y) { p = MatMul(x, w) y = Relu(p) }"},
      {"linear add",
       "(float[1,9,7] x, float[7,9] w, float[9,1] c) => (y) { p = MatMul(x, w) y = Add(p, c) }"},
      {"linear add",
       "(float[5,7] x, float[7,9] w, float[2,5,9] r) => (y) { p = MatMul(x, w) y = Add(p, r) }"},
      {"linear add", R"((float[6,7] x, float[7,4] w, float[6] b) => (y) <int64[2] s = {4,6}> {
         p = MatMul(x, w) q = Reshape(p, s) y = Add(q, b) })"},
      {"gemm", "(float[5,7] x, float[7,9] w, float[9] b) => (y) { y = Gemm<beta=0.5>(x, w, b) }"},
      {"gemm", "(float[5,7] x, float[7,9] w, float[5,1] wb) => (y) { y = Gemm(x, w, wb) }"},
  });
}

TEST_CASE("dynamic quantization and its products give the bits of the reference") {
  const Model model =
      ModelOf(R"((float[2,30,700] x) => (y, q, s, z) <int64[2] size = {700,270}, uint8 zero = {3}> {
      q, s, z = DynamicQuantizeLinear(x)
      w = ConstantOfShape<value = uint8[1] {254}>(size)
      y = MatMulInteger(q, w, z, zero) })");
  std::vector<Datum> inputs = SampleInputs(model);
  for (int i = 0; i < 700; ++i) inputs[0].tensor.SetDouble(i, 1000 - i % 7);  // A sum past 2^24.
  CHECK(CheckPlans(model, inputs, 0) == "quantize linear.integer");
  const Model by_column =
      ModelOf(R"((int8[5,2] x) => (y) <int8[2,3] w = {-128,127,5,0,-7,9}, int8[3] z = {127,-128,0}> {
      y = MatMulInteger(x, w, , z) })");
  CHECK(CheckPlans(by_column, SampleInputs(by_column), 0) == "linear.integer");
  CheckWithElement("(float[9] x) => (q, s, z) { q, s, z = DynamicQuantizeLinear(x) }", 4,
                   {NAN, INFINITY, -INFINITY});
}

TEST_CASE("half weights stay half in memory, in products and in convolutions") {
  const auto bytes_per_weight = [](const char* graph, const char* steps) {
    INFO(std::string(graph));
    const Model model = ModelOf(graph);
    const std::vector<Datum> inputs = SampleInputs(model);
    CHECK(CheckPlans(model, inputs) == std::string(steps));
    return Plan(model, inputs).statistics().weight_bytes / (64 * 64);
  };
  CHECK(bytes_per_weight(R"((float[3,64] x, float16[64,64] w) => (y) {
      f = Cast<to=1>(w) p = MatMul(x, f) y = Relu(p) })",
                         "linear.float16+relu") == 2);
  CHECK(bytes_per_weight(R"((float[9,64] x, bfloat16[64,64] w) => (y) {
      f = Cast<to=1>(w) y = Gemm<transB=1>(x, f) })",
                         "linear.bfloat16") == 2);
  CHECK(bytes_per_weight(R"((float[1,16,5,5] x, float16[64,16,2,2] w) => (y) {
      f = Cast<to=1>(w) y = Conv(x, f) })",
                         "transpose conv2x2 transpose") == 2);
  // A factor, or a reader that is no product, needs floats.
  CHECK(bytes_per_weight(R"((float[3,64] x, float16[64,64] w) => (y) {
      f = Cast<to=1>(w) y = Gemm<alpha=0.3>(x, f) })",
                         "linear") == 4);
  CHECK(bytes_per_weight(R"((float[3,64] x, float16[64,64] w) => (y, f) {
      f = Cast<to=1>(w) y = MatMul(x, f) })",
                         "linear") == 4);
  CheckPlans(
      R"(g (float[1,32,16,16] x, float16[32,32,3,3] w, float16[32,1,3,3] w2, float16[32,16,1,1] w3) => (y) {
      f = Cast<to=1>(w) g = Cast<to=1>(w2) h = Cast<to=1>(w3) a = Conv(x, f) b = Conv<group=32>(a, g) y = Conv<group=2>(b, h) })");
  CheckPlans(R"(g (float[5,8] x, float16[8,9] w, float[5,1] c, bool[5] keep) => (y, z) {
      f = Cast<to=1>(w) y = Gemm(x, f, c) r = Compress<axis=0>(x, keep) z = MatMul(r, f) })");
}

TEST_CASE("packed rows give the same sums in any number of blocks") {
  const Model model = ModelOf(R"((uint8[301,700] x, uint8 z) => (y) <int64[2] size = {700,45}> {
      w = ConstantOfShape<value = int8[1] {-77}>(size) y = MatMulInteger(x, w, z) })");
  CHECK(CheckPlans(model, SampleInputs(model), 0) == "linear.integer");
}

TEST_CASE("a product works in the layout of its operands") {
  CheckSteps({
      {"linear+add", R"((float[3,4,8] x, float[8,8] w) => (y) {
         t = Transpose<perm=[1,0,2]>(x) p = MatMul(t, w) s = Add(p, t) y = Transpose<perm=[1,0,2]>(s) })"},
      {"linear+add", R"((float[3,3,3] x, float[3,3] w, float[3] wb, float[3,3,3] r) => (y) {
         p = MatMul(x, w) t = Transpose<perm=[2,0,1]>(p) u = Transpose<perm=[2,0,1]>(r) s = Add(t, u)
         y = Transpose<perm=[1,2,0]>(s) })"},
      {"transpose linear", "(float[17,15] x, float[17,9] w) => (y) { y = Gemm<transA=1>(x, w) }"},
  });
}

TEST_CASE("both halves of a gated linear unit are one step") {
  CheckSteps({
      {"linear+silu+gate", R"((float[2,5,8] x, float[8,38] w, float[38] wb) => (y) {
         p = MatMul(x, w) q = Add(p, wb) a, b = Split<axis=-1, num_outputs=2>(q) s = Sigmoid(a) g = Mul(a, s)
         y = Mul(g, b) })"},
      {"linear+sigmoid+gate", R"((float[5,8] x, float[38,8] w) => (y) {
         p = Gemm<transB=1>(x, w) a, b = Split<axis=1, num_outputs=2>(p) s = Sigmoid(b) y = Mul(a, s) })"},
      {"linear sigmoid+mul", R"((float[6,8] x, float[8,6] w) => (y) {
         p = MatMul(x, w) a, b = Split<axis=0, num_outputs=2>(p) s = Sigmoid(b) y = Mul(a, s) })"},
  });
}

TEST_CASE("products of two activations broadcast their batches") {
  CheckSteps({
      {"matmul", "(float[2,1,5,7] a, float[3,7,19] b) => (y) { y = MatMul(a, b) }"},
      {"matmul+relu", "(float[2,3,5,7] a, float[7,70] b) => (y) { p = MatMul(a, b) y = Relu(p) }"},
      {"matmul+add",
       "(float[3,5,7] a, float[3,7,70] b, float[3,5,70] r) => (y) { p = MatMul(a, b) y = Add(p, r) }"},
      {"matmul", "(float[5,7] w, float[2,7,9] b) => (y) { y = MatMul(w, b) }"},
      {"matmul", "(float[7] a, float[2,7,9] b) => (y) { y = MatMul(a, b) }"},
      {"matmul", "(float[2,5,7] a, float[7] b) => (y) { y = MatMul(a, b) }"},
      {"matmul", "(float[7] a, float[7] b) => (y) { y = MatMul(a, b) }"},
      {"matmul", "(float[100,30] a, float[30,70] b) => (y) { y = MatMul(a, b) }"},
      {"matmul", R"((float[2,5,3,8] q, float[2,9,3,8] k) => (y) {
         a = Transpose<perm=[0,2,1,3]>(q) b = Transpose<perm=[0,2,3,1]>(k) y = MatMul(a, b) })"},
      {"gemm",
       "(float[5,7] a, float[9,7] b, float c) => (y) { y = Gemm<transB=1, alpha=2.0, beta=3.0>(a, b, c) }"},
  });
}

TEST_CASE("each way to multiply by weights agrees with the reference, in any number of blocks") {
  const Model model = ModelOf(R"((float[301,100] x, float[100,97] w, float[97] wb, float[301,97] r) => (y) {
      p = Gemm(x, w, wb) s = Add(p, r) y = Gelu(s) })");
  std::vector<Datum> inputs = SampleInputs(model);
  inputs[0].tensor.SetDouble(250, NAN);
  inputs[0].tensor.SetDouble(30050, INFINITY);
  const bool has_paired = !kernels::PairedKernelsFor(kernels::BestTarget()).empty();
  CHECK(CheckPlans(model, inputs, 2e-5, {{"linear 301x100->97", "plain"}}) == "linear+add+gelu");
  CHECK(CheckPlans(model, inputs, 2e-5, {{"linear 301x100->97", "paired"}}) ==
        (has_paired ? "linear.paired+add+gelu" : "linear+add+gelu"));
  CheckSteps({{"linear", "(float[1,300] x, float[300,500] w) => (y) { y = MatMul(x, w) }"}});
}

TEST_CASE("products offer their choices under the names that stored tuning files use") {
  const Model model = ModelOf(R"((float[1,64,8,8] x, float[64,64,3,3] w) => (y) { y = Conv(x, w) })");
  const std::string shape = "3x3 s1x1 d1x1 1x6x6 64->64";
  const KernelChoices stored = {{"conv " + shape, "gemm"},
                                {"conv product " + shape, "plain"},
                                {"conv blocks " + shape + " g1", "wide"}};
  KernelChoices taken = {
      {"conv product " + shape, "plain"}};  // Offered only on targets with a second kernel.
  for (const StepInfo& step : Plan(model, SampleInputs(model), {.choices = stored}).steps()) {
    for (const ChoicePoint& choice : step.choices) taken[choice.key] = choice.alternatives[choice.taken];
  }
  CHECK(taken == stored);
}

TEST_CASE("rows that no output needs are not computed") {
  const auto share_computed = [](const char* graph) {
    INFO(std::string(graph));
    const Model model = ModelOf(graph);
    const std::vector<Datum> inputs = SampleInputs(model);
    CheckPlans(model, inputs);
    return Plan(model, inputs).statistics().flops / Plan(model, inputs, {.level = 0}).statistics().flops;
  };
  CHECK(
      share_computed(R"((float[2,10,8] x, float[8,32] w, float[32,8] w2, float[8] wg, float[1,10,1] c) => (y)
      <int64 i = {-1}> { n = LayerNormalization(x, wg) p = MatMul(n, w) a = Gelu(p) q = MatMul(a, w2) s = Add(q, x)
      t = Mul(s, c) y = Gather<axis=1>(t, i) })") < 0.2);
  CHECK(share_computed(
            R"((float[20,8] x, float[8,8] w, float[8] wb) => (y) <int64 i = {3}, int64[3] s = {2,10,8}> {
      p = Gemm(x, w, wb) r = Reshape(p, s) t = Transpose<perm=[1,0,2]>(r) y = Gather(t, i) })") < 0.11);
  CHECK(share_computed(R"((float[2,10,8] q, float[2,10,8] k, float[2,1,10,10] m) => (y)
      <int64[1] from = {2}, int64[1] to = {9}, int64[1] axis = {1}, int64[1] step = {4}> {
      a = Attention<q_num_heads=2, kv_num_heads=2>(q, k, k, m) y = Slice(a, from, to, axis, step) })") <
        0.21);
  // Another reader, a causal mask that counts rows, and a norm across the rows.
  CHECK(
      share_computed(
          R"((float[10,8] x, float[8,8] w) => (y, p) <int64 i = {3}> { p = MatMul(x, w) y = Gather(p, i) })") ==
      1);
  CHECK(share_computed(R"((float[1,2,10,8] q) => (y) <int64 i = {3}> {
      a = Attention<is_causal=1>(q, q, q) y = Gather<axis=2>(a, i) })") == 1);
  CHECK(share_computed(R"((float[10,8] x, float[8,8] w, float[10,8] wg) => (y) <int64 i = {3}> {
      p = MatMul(x, w) n = LayerNormalization<axis=0>(p, wg) y = Gather(n, i) })") == 1);
}

}  // namespace
}  // namespace graphweld
