// Quantized models. Their scales are powers of two, so the float definitions are exact too, and each plan
// must give the very codes of the reference.
#include <doctest/doctest.h>

#include <regex>
#include <string>

#include "executor/cases.h"
#include "support/error.h"

namespace graphweld {
namespace {

// Q(x, ...), DQ(x, ...) and QDQ(x, ...) abbreviate the quantizers. `s1` to `s64` are 1/1 to 1/64, `u*` and
// `i*` are zero points of either type, and `each` has a scale for each of six columns.
Model QuantizedModel(const std::string& signature, std::string body, int opset = 21) {
  body = std::regex_replace(body, std::regex(R"((\w+) = QDQ(<[^>]*>)?\((\w+)([^)]*)\))"),
                            "$1_codes = Q$2($3$4) $1 = DQ$2($1_codes$4)");
  body = std::regex_replace(body, std::regex(R"(\bDQ\b)"), "DequantizeLinear");
  body = std::regex_replace(body, std::regex(R"(\bQ\b)"), "QuantizeLinear");
  const char* constants = R"(<float s1 = {1}, float s2 = {0.5}, float s4 = {0.25}, float s8 = {0.125},
      float s32 = {0.03125}, float s64 = {0.015625}, float[6] each = {0.125, 0.25, 0.0625, 0.125, 0.5, 0.25},
      uint8 u0 = {0}, uint8 u99 = {99}, uint8 u128 = {128}, int8 i0 = {0}, int8 i9 = {-9},
      int8[6] zeros = {0, 0, 0, 0, 0, 0}, uint8[6] uneven = {120, 128, 255, 0, 100, 131},
      int32[6] offsets = {-70, 3, 900, 0, -11, 41}, float[6] steps = {0.00390625, 0.0078125, 0.001953125,
      0.00390625, 0.015625, 0.0078125}, float[6] shifts = {0.5, -1, 0.25, 2, 0, -0.75}, float six = {6}>)";
  return ModelOf(StrCat(signature, constants, "{", body, "}").c_str(), opset);
}

std::string StepsOf(const std::string& signature, const std::string& body, double tolerance = 0) {
  INFO(body);
  const Model model = QuantizedModel(signature, body);
  return std::regex_replace(CheckPlans(model, SampleInputs(model), tolerance), std::regex(R"(\.paired)"), "");
}

TEST_CASE("a quantized convolution takes its bias, activation, residual and table, and stays in bytes") {
  CHECK(StepsOf("(float[2,3,9,8] x, float[6,3,3,2] w, float[6,6,1,1] w2) => (y)", R"(
      a = QDQ(x, s32, u99) k = QDQ<axis=0>(w, each, zeros) b = DQ<axis=0>(offsets, steps)
      c = Conv<pads=[1,0,1,1]>(a, k, b) r = Relu(c) d = QDQ(r, s8, u0)
      p = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(d) e = QDQ(p, s8, u0)
      k2 = QDQ(w2, s8, u128) f = Conv(e, k2, shifts) g = QDQ(f, s4, i9)
      sum = Add(g, e) h = QDQ(sum, s4, u99) gate = Sigmoid(h) t = QDQ(gate, s64, u0) m = Mul(h, t)
      n = QDQ(m, s4, i9) mean = GlobalAveragePool(n) o = QDQ(mean, s8, u99) flat = Flatten(o)
      y = Q(flat, s8, u99))") ==
        "quantizelinear transpose conv3x2.integer+relu maxpool.bytes conv1x1.integer+add+table "
        "averagepool.bytes");
}

TEST_CASE("a residual in codes is added before the only rounding, whichever branch comes first") {
  CHECK(StepsOf("(float[1,6,5] x, float[6,6,1] w, float[6,6,3] w2) => (y)", R"(
      a = QDQ(x, s32, i9) k = QDQ(w, s8, i0) k2 = QDQ(w2, s8, i0) side = Conv(a, k) s = QDQ(side, s8, i0)
      c = Conv<pads=[1,1]>(a, k2) sum = Add(s, c) r = Clip(sum, s1, six) y = Q(r, s32, i9))")
            .ends_with("conv1x1.integer conv1x3.integer+add+clip transpose"));
}

TEST_CASE("a BatchNormalization that was not folded joins the convolution, before or after its rounding") {
  const char* signature = "(float[1,3,4,5] x, float[6,3,1,1] w) => (y)";
  const std::string convolution = R"(a = QDQ(x, s32, u99) k = QDQ(w, s8, i0) c = Conv(a, k)
      variance = Constant<value_floats=[1.0,4.0,0.25,1.0,16.0,4.0]>())";
  const auto normalized = [](const char* name) {
    return StrCat(" n = BatchNormalization<epsilon=0.0>(", name,
                  ", each, shifts, shifts, variance) y = Q(n, s32, i9)");
  };
  CHECK(StepsOf(signature, convolution + normalized("c")) ==
        "quantizelinear transpose conv1x1.integer transpose");
  CHECK(StepsOf(signature, convolution + " d = QDQ(c, s8, u128)" + normalized("d")) ==
        "quantizelinear transpose conv1x1.integer+scale transpose");
}

TEST_CASE("depthwise and grouped convolutions are integer too") {
  const auto with_weights = [](const std::string& dims, int groups) {
    return StepsOf(StrCat("(float[2,6,7,19] x, float[", dims, "] w) => (y)"),
                   StrCat(R"(
        a = QDQ(x, s32, i9) k = QDQ<axis=0>(w, each, uneven)
        c = Conv<pads=[1,2,0,1], strides=[2,1], group=)",
                          groups, ">(a, k, shifts) y = Q(c, s8, u99)"));
  };
  CHECK(with_weights("6,1,3,5", 6) == "quantizelinear transpose depthwise3x5.integer transpose");
  CHECK(with_weights("6,2,2,2", 3) == "quantizelinear transpose grouped2x2.integer transpose");
  CHECK(StepsOf("(float[1,4,6,6] x, float[40,2,2,2] w) => (y)",
                "a = QDQ(x, s32, u99) k = QDQ(w, s8, i0) c = Conv<group=2>(a, k) y = Relu(c)") ==
        "quantizelinear transpose grouped2x2.integer+relu transpose");
}

TEST_CASE("a quantized linear layer rounds after its product, its bias and its residual in one step") {
  CHECK(StepsOf("(float[2,7,6] x, float[6,6] w) => (y)", R"(
      a = QDQ(x, s32, u99) k = QDQ(w, each, zeros) p = MatMul(a, k) b = QDQ(p, s8, u128)
      biased = Add(b, shifts) c = QDQ(biased, s4, u99) sum = Add(a, c) y = Q(sum, s8, i9))") ==
        "quantizelinear linear.integer+bias+add");
  CHECK(StepsOf("(float[9,5] x, float[6,9] w, float[5,6] r) => (y)", R"(
      a = QDQ(x, s32, i9) k = QDQ<axis=0>(w, each, uneven) b = DQ<axis=0>(offsets, steps)
      p = Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(a, k, b) leaky = LeakyRelu<alpha=0.25>(p)
      y = Q(leaky, s8, u99))") == "quantizelinear transpose linear.integer+leakyrelu");
}

TEST_CASE("quantized attention multiplies codes that were only moved") {
  CHECK(StepsOf("(float[5,2,7] x) => (y)", R"(
      a = QDQ(x, s32, u99) q = Transpose<perm=[1,0,2]>(a) queries = QDQ(q, s32, u99)
      k = Transpose<perm=[1,2,0]>(a) keys = QDQ(k, s32, u99) p = MatMul(queries, keys) s = QDQ(p, s4, i9)
      y = MatMul(s, queries))") == "quantizelinear matmul.integer matmul.integer");
}

TEST_CASE("codes are joined, resized, padded and gated without floats in memory") {
  CHECK(StepsOf("(uint8[2,70] a, int8[2,3] b) => (y)", R"(
      left = DQ(a, s2, u0) right = DQ(b, s2, i9) joined = Concat<axis=1>(left, right) y = Q(joined, s2, u0))") ==
        "table concat");
  CHECK(StepsOf("(int8[2,5,3,4] a) => (y)", R"(
      scales = Constant<value_floats=[1.0,1.0,2.0,1.5]>() reals = DQ(a, s2, i9) large = Resize(reals, , scales)
      y = Q(large, s2, i9))") == "transpose resize.bytes transpose");
  CHECK(StepsOf("(uint8[2,70] a) => (y)", R"(
      pads = Constant<value_ints=[0,1,1,2]>() reals = DQ(a, s2, u99) padded = Pad(reals, pads)
      y = Q(padded, s2, u99))") == "pad");
  CHECK(StepsOf("(uint8[2,70] a, int8[70] b) => (y)",
                "x = DQ(a, s2, u99) gate = DQ(b, s4, i9) m = Mul(x, gate) y = Q(m, s1, u128)") ==
        "dequantizelinear dequantizelinear+mul+quantizelinear");
}

TEST_CASE("codes are pooled as bytes even where the opset has no such MaxPool") {
  const Model model =
      QuantizedModel("(int8[1,5,4,4] a) => (y)",
                     "x = DQ(a, s2, i9) p = MaxPool<kernel_shape=[2,2]>(x) y = Q(p, s2, i9)", 11);
  CHECK(CheckPlans(model, SampleInputs(model), 0) == "transpose maxpool.bytes transpose");
}

TEST_CASE("a product stays float where its scales do not factor out of its sums") {
  for (const char* operands : {"a = QDQ<axis=1>(x, each, zeros) k = QDQ(w, s8, i0)",
                               "a = QDQ(x, s32, u99) k = QDQ<axis=0>(w, each, zeros)"}) {
    CHECK(StepsOf("(float[4,6] x, float[6,6] w) => (y)", StrCat(operands, " y = MatMul(a, k)"), 1e-6)
              .find(".integer") == std::string::npos);
  }
}

TEST_CASE("a product stays float where its integer sums could overflow") {
  const Model model = QuantizedModel("(uint8[1,34000] x) => (y)", R"(
      size = Constant<value_ints=[34000,1]>() ones = ConstantOfShape<value = uint8[1] {255}>(size)
      full = Constant<value = uint8 {255}>() a = DQ(x, s1, full) k = DQ(ones, s1, u0) y = MatMul(a, k))");
  CheckPlans(model, SampleInputs(model), 1e-3);
}

TEST_CASE("the QLinear operators run on the integer kernels") {
  CHECK(StepsOf("(float[1,5,6,6] x, float[6,5,3,3] w) => (y)", R"(
      a = Q(x, s32, u99) k = Q<axis=0>(w, each, zeros) odd = Constant<value_float=0.3>()
      y = QLinearConv<pads=[1,1,1,1]>(a, s32, u99, k, each, zeros, odd, u128, offsets))") ==
        "quantizelinear transpose conv3x3.integer transpose");
  CHECK(StepsOf("(float[2,3,9] x, float[9,6] w) => (y)", R"(
      a = Q(x, s32, i9) k = Q(w, each, zeros) y = QLinearMatMul(a, s32, i9, k, each, zeros, s8, i9))") ==
        "quantizelinear linear.integer");
}

TEST_CASE("dynamic quantization is one step for all its products, which take their scales and what follows") {
  CHECK(StepsOf("(float[2,7,6] x, float[6,6] w, float[6,6] w2) => (y)", R"(
      a, scale, zero = DynamicQuantizeLinear(x) k = Q(w, each, zeros) k2 = Q(w2, s32, u128)
      both = Mul(scale, each) both2 = Mul(scale, s32)
      p = MatMulInteger(a, k, zero, zeros) f = Cast<to=1>(p) m = Mul(f, both) b = Add(shifts, m) g = Gelu(b)
      p2 = MatMulInteger(a, k2, zero, u128) f2 = Cast<to=1>(p2) m2 = Mul(f2, both2) b2 = Add(m2, shifts)
      layer_scale = Mul(b2, each) gated = Mul(g, layer_scale) y = Add(gated, x))",
                1e-5) == "quantize linear.integer+gelu linear.integer+gate+add");
  CHECK(StepsOf("(float[1,4,5,5] x, float[6,4,2,2] w) => (y)", R"(
      a, scale, zero = DynamicQuantizeLinear(x) k = Q(w, s32, u99) p = ConvInteger<pads=[1,1,1,1]>(a, k, zero, u99)
      f = Cast<to=1>(p) both = Mul(scale, s32) m = Mul(f, both) y = Relu(m))") ==
        "quantize transpose conv2x2.integer+relu transpose");
}

TEST_CASE("quantized weights take little more than a byte each") {
  const Model model = QuantizedModel("(float[2,256] x, float[256,256] w) => (y)",
                                     "a = QDQ(x, s32, u99) k = QDQ(w, s32, i0) y = Gemm<transB=1>(a, k)");
  CHECK(Plan(model, SampleInputs(model)).statistics().weight_bytes < 256 * 256 * 13 / 10);
}

TEST_CASE("a scale of the wrong length is refused") {
  for (const char* product : {"a = DQ(x, s8, u0) k = DQ<axis=0>(codes, each, zeros) y = Conv(a, k)",
                              "y = QLinearConv(x, s8, u0, codes, each, zeros, s8, u0)"}) {
    const auto run = [&] {
      const Model model = QuantizedModel("(uint8[1,2,3,3] x, float[7,2,1,1] w) => (y)",
                                         StrCat("codes = Q(w, s8, i0) ", product));
      Plan(model, SampleInputs(model)).Run(SampleInputs(model));
    };
    CHECK_THROWS_WITH_AS(run(), doctest::Contains("[6]"), Error);
  }
}

}  // namespace
}  // namespace graphweld
