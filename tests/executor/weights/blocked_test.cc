// Quantized weights of float products, and quantized embeddings.
#include <doctest/doctest.h>

#include <random>

#include "executor/cases.h"
#include "executor/session.h"
#include "graph/editor.h"
#include "ops/infer/inference.h"
#include "ops/reference/interpreter.h"

namespace graphweld {
namespace {

// As ModelOf, and the inputs whose names begin with "q" become constants of random bits.
Model QuantizedModel(const std::string& graph) {
  Model model =
      ModelWithWeights(R"(<ir_version: 11, opset_import: ["": 23, "com.microsoft": 1]> g )" + graph);
  std::mt19937 random(11);
  Editor editor(model);
  std::erase_if(model.graph().inputs, [&](Value* input) {
    if (!input->name.starts_with("q")) return false;
    Tensor codes(input->type.element, input->type.StaticDims().value());
    for (int64_t i = 0; i < codes.size(); ++i) codes.SetInt(i, static_cast<int64_t>(random() % 256));
    editor.ReplaceAllUses(*input, *editor.AddConstant(codes, input->name));
    return true;
  });
  editor.Commit();
  InferModel(model);
  return model;
}

void CheckQuantized(const std::string& steps, const std::string& graph, double tolerance = 2e-5) {
  INFO(graph);
  const Model model = QuantizedModel(graph);
  CHECK(CheckPlans(model, SampleInputs(model), tolerance) == steps);
}

TEST_CASE("dequantized weights stay quantized, in each layout that has a kernel") {
  CheckQuantized("linear.w4a32+relu",
                 R"((float[2,5,70] x, int4[70,21] q, float[3,21] wp, int4[3,21] qz, float[21] w) => (y) {
      d = DequantizeLinear<axis=0, block_size=32>(q, wp, qz) p = MatMul(x, d) b = Add(p, w) y = Relu(b) })");
  CheckQuantized("linear.w4a32",
                 R"((float[1,48] x, uint4[21,48] q, float[21,2] wp, uint4[21,2] qz, float[21] w) => (y) {
      d = DequantizeLinear<axis=1, block_size=24>(q, wp, qz) y = Gemm<transB=1, alpha=0.3>(x, d, w) })");
  CheckQuantized("linear.w8a32", R"((float[7,40] x, int8[40,21] q, float[21] wp) => (y) {
      d = DequantizeLinear(q, wp) y = MatMul(x, d) })");
  CheckQuantized("linear.w8a32", R"((float[7,40] x, uint8[40,21] q, float wp, uint8 qz) => (y) {
      d = DequantizeLinear(q, wp, qz) y = MatMul(x, d) })");
  CheckQuantized("linear.w8a32", R"((float[2,3,21] x, uint8[21,21] q, float[21] wp, uint8[21] qz) => (y) {
      d = DequantizeLinear<axis=0>(q, wp, qz) t = Transpose(d) y = MatMul(x, t) })");
  CheckQuantized("cast linear.w4a32 cast", R"((float16[3,64] x, int4[64,21] q, float16[2,21] wp) => (y) {
      d = DequantizeLinear<axis=0, block_size=32>(q, wp) y = MatMul(x, d) })",
                 2e-3);
}

TEST_CASE("weights whose scales run along a row, or that are read otherwise too, become floats") {
  CheckQuantized("linear", R"((float[3,21] x, int8[21,21] q, float[21] wp) => (y) {
      d = DequantizeLinear<axis=0>(q, wp) y = MatMul(x, d) })");
  CheckQuantized("linear", R"((float[3,8] x, int4[8,64] q, float[8,2] wp) => (y) {
      d = DequantizeLinear<axis=1, block_size=32>(q, wp) y = MatMul(x, d) })");
  CheckQuantized("linear add", R"((float[8,8] x, int8[8,8] q, float[8] wp) => (y, z) {
      d = DequantizeLinear(q, wp) y = MatMul(x, d) z = Add(x, d) })");
}

TEST_CASE("activations are rounded where the node permits it, and otherwise only at level 3") {
  const auto kernels_by_level = [](const std::string& graph) {
    const Model model = QuantizedModel(graph);
    const std::vector<Datum> inputs = SampleInputs(model);
    std::vector<std::string> kernels;
    for (int level = 0; level <= 3; ++level) {
      Plan plan(model, inputs, {.level = level});
      kernels.push_back(KernelsOf(plan).substr(std::string("linear.").size()));
      CheckAgreement(plan.Run(inputs), EvaluateModel(model, inputs), kernels.back() == "w4a8" ? 1e-2 : 2e-5);
    }
    return Join(kernels, " ");
  };
  const auto with_accuracy = [](int level) {
    return StrCat("(float[3,64] x, uint8[21,2,16] q, float[21,2] wp) => (y) { y = com.microsoft.MatMulNBits",
                  "<K=64, N=21, block_size=32, accuracy_level=", level, ">(x, q, wp) }");
  };
  CHECK(kernels_by_level(with_accuracy(4)) == "w4a32 w4a32 w4a8 w4a8");
  CHECK(kernels_by_level(with_accuracy(0)) == "w4a32 w4a32 w4a32 w4a8");
  CHECK(kernels_by_level(R"((float[3,64] x, int4[64,21] q, float[2,21] wp) => (y) {
      d = DequantizeLinear<axis=0, block_size=32>(q, wp) y = MatMul(x, d) })") == "w4a32 w4a32 w4a32 w4a8");
}

TEST_CASE("MatMulNBits fuses what follows it") {
  CheckQuantized(
      "linear.w4a8+silu linear.w4a8+gate",
      R"((float[2,97,80] x, uint8[150,3,16] q, float[450] wp, uint8[150,2] qz, uint8[150,3,16] q2) => (y) {
      a = com.microsoft.MatMulNBits<K=80, N=150, block_size=32, accuracy_level=4>(x, q, wp, qz)
      s = Sigmoid(a) g = Mul(a, s)
      b = com.microsoft.MatMulNBits<K=80, N=150, block_size=32, accuracy_level=4>(x, q2, wp) y = Mul(g, b) })",
      2e-2);
  CheckQuantized("linear.w8a32+add",
                 R"((float[7,32] x, uint8[32,2,16] q, float[32,2] wp, float[32] w) => (y) {
      p = com.microsoft.MatMulNBits<K=32, N=32, bits=8, block_size=16>(x, q, wp, , , w) y = Add(p, x) })");
  CheckQuantized("cast linear.w2a32 cast", R"((float16[64] x, uint8[9,2,8] q, float16[9,2] wp) => (y) {
      y = com.microsoft.MatMulNBits<K=64, N=9, bits=2, block_size=32>(x, q, wp) })",
                 2e-3);
  // No kernel takes zero points that are not whole.
  CheckQuantized("linear",
                 R"((float[3,32] x, uint8[9,1,16] q, float[9,1] wp, float[9,1] wz, float[9] w) => (y) {
      y = com.microsoft.MatMulNBits<K=32, N=9, block_size=32>(x, q, wp, wz, , w) })");
}

TEST_CASE("embeddings convert only the rows that are looked up") {
  CheckQuantized("embedding", R"((int64[2,3] i, uint8[5,24] q, float[5,3] wp, uint8[5,2] qz) => (y) {
      y = com.microsoft.GatherBlockQuantized<block_size=16>(q, i, wp, qz) })");
  CheckQuantized("embedding cast", R"((int32[4] i, int4[40,5] q, float16[3,5] wp) => (y) {
      y = com.microsoft.GatherBlockQuantized<block_size=16, gather_axis=1, quantize_axis=0>(q, i, wp) })",
                 1e-3);
  CheckQuantized("embedding linear.w4a32",
                 R"((int64[2,3] i, int4[9,300] q, float[9,10] wp, int4[9,10] qz) => (y) {
      d = DequantizeLinear<axis=1, block_size=32>(q, wp, qz) e = Gather(d, i) t = Transpose(d) y = MatMul(e, t) })");
  CheckQuantized("embedding", R"((int64[3] i, int8[300,9] q, float[9] wp) => (y) {
      d = DequantizeLinear(q, wp) t = Transpose(d) y = Gather(t, i) })");
  const Model rows = QuantizedModel(R"((int64[2,3] i, int8[5,40] q, float[5,3] wp, int8[5,3] qz) => (y) {
      r = Gather(q, i) s = Gather(wp, i) z = Gather(qz, i) y = DequantizeLinear<axis=2, block_size=16>(r, s, z) })");
  CHECK(CheckPlans(rows, SampleInputs(rows)).find("reference") == std::string::npos);
}

TEST_CASE("an index outside a quantized table is refused by Gather, and gives zeros in com.microsoft's") {
  const std::vector<Datum> index = {Tensor::Int64s({-6})};
  const Model standard = QuantizedModel(R"((int64[1] i, int8[5,8] q, float[8] wp) => (y) {
      d = DequantizeLinear(q, wp) y = Gather(d, i) })");
  CHECK_THROWS_WITH(Plan(standard, index).Run(index), doctest::Contains("the index -6 is outside"));
  const Model other = QuantizedModel(R"((int64[1] i, uint8[5,8] q, float[5,1] wp) => (y) {
      y = com.microsoft.GatherBlockQuantized<block_size=16>(q, i, wp) })");
  CHECK(Plan(other, index).Run(index)[0].tensor == Tensor(ElementType::kFloat32, {1, 16}));
}

TEST_CASE("a session packs blocked weights once, in little more than their stored size") {
  const Model model = QuantizedModel(R"((float[n,512] x, uint8[256,16,16] q, float[256,16] wp) => (y) {
      y = com.microsoft.MatMulNBits<K=512, N=256, block_size=32, accuracy_level=4>(x, q, wp) })");
  Session session(model);
  for (const int64_t rows : {40, 1, 3})
    session.Run(std::vector<Datum>{Tensor(ElementType::kFloat32, {rows, 512})});
  CHECK(session.statistics().plan_bytes == 0);
  CHECK(session.statistics().shared_weight_bytes < 1.1 * 256 * 16 * (16 + 4));
}

}  // namespace
}  // namespace graphweld
