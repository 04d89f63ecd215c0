// The steps of convolutional networks against the reference evaluation.
#include <doctest/doctest.h>

#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "executor/plan_check.h"
#include "support/text.h"

namespace graphweld {
namespace {

struct Case {
  const char* inputs;
  const char* body;     // Computes y.
  const char* kernels;  // Other than copies.
};

std::string ConvolutionModel(const std::string& inputs, const std::string& body) {
  return StrCat("g (", inputs, ") => (y) {\n", body, "\n}");
}

std::string WithoutCopies(const std::string& kernels) {
  std::vector<std::string> kept;
  for (size_t begin = 0, end = 0; begin < kernels.size(); begin = end + 1) {
    end = std::min(kernels.find(' ', begin), kernels.size());
    const std::string kernel = kernels.substr(begin, end - begin);
    if (kernel != "copy" && kernel != "transpose") kept.push_back(kernel);
  }
  return Join(kept, " ");
}

void CheckCases(const std::vector<Case>& cases) {
  for (const Case& test : cases) {
    INFO(std::string(test.body));
    CHECK_EQ(WithoutCopies(CheckPlans(ConvolutionModel(test.inputs, test.body))), test.kernels);
  }
}

TEST_CASE("each kind of convolution has its kernel") {
  CheckCases({
      {"float[2,20,5,6] x, float[70,20,1,1] w, float[70] wb", "y = Conv(x, w, wb)", "conv1x1"},
      {"float[1,200,4,4] x, float[130,200,1,1] w, float[130] wb", "y = Conv(x, w, wb)", "conv1x1"},
      {"float[2,3,13,12] x, float[9,3,7,7] w", "y = Conv<strides=[2,2], pads=[3,3,3,3]>(x, w)",
       "stage conv7x7"},
      {"float[1,3,9,9] x, float[9,3,4,4] w", "y = Conv<strides=[4,4]>(x, w)", "stage conv4x4"},
      {"float[2,1,100] x, float[20,1,32] w", "y = Conv<strides=[16]>(x, w)", "stage conv1x32"},
      {"float[1,12,30] x, float[5,12,3] w", "y = Conv<dilations=[5], pads=[10,0]>(x, w)", "conv1x3"},
      {"float[1,32,12,12] x, float[32,32,3,3] w", "y = Conv<pads=[1,1,1,1]>(x, w)", "winograd3x3"},
      {"float[1,32,23,24] x, float[32,32,3,3] w", "y = Conv<pads=[2,3,2,3], dilations=[2,3]>(x, w)",
       "winograd3x3"},
      {"float[1,24,6,6] x, float[18,8,3,3] w", "y = Conv<group=3, auto_pad=\"SAME_UPPER\">(x, w)",
       "grouped3x3"},
      {"float[2,20,9,9] x, float[20,1,5,5] w", "y = Conv<group=20, pads=[2,2,2,2]>(x, w)", "depthwise5x5"},
      {"float[1,100,40] x, float[100,1,9] w", "y = Conv<group=100, pads=[4,4]>(x, w)", "depthwise1x9"},
      {"float[1,20,9,9] x, float[40,1,3,3] w, float[40] wb", "y = Conv<group=20, strides=[2,2]>(x, w, wb)",
       "gather depthwise3x3"},
      {"float[1,64,14,14] x, float[48,32,3,3] w, float[48] wb", "y = Conv<group=2>(x, w, wb)",
       "winograd3x3 winograd3x3"},
      {"float[1,10,5,5] x, float[7,10,2,2] k, float[7] b", "y = Conv(x, k, b)", "pack conv2x2"},
      {"float[1,10,5,5] x, float[10,1,3,3] k", "y = Conv<group=10>(x, k)", "pack depthwise3x3"},
  });
}

TEST_CASE("groups narrower than a vector keep to themselves, NaN included") {
  for (const int group : {2, 4, 8}) {
    for (const int channels : {16, 40}) {
      const Model model =
          ModelWithWeights(ConvolutionModel(StrCat("float[2,", channels, ",5,17] x, float[", channels, ",",
                                                   group, ",3,3] w, float[", channels, "] wb"),
                                            StrCat("c = Conv<group=", channels / group,
                                                   ", pads=[1,1,1,1]>(x, w, wb) s = Add(c, x) y = Relu(s)")));
      std::vector<Datum> inputs = SampleInputs(model);
      inputs[0].tensor.SetDouble(500, NAN);
      CHECK_EQ(WithoutCopies(CheckPlans(model, inputs)), "grouped3x3+add+relu");
    }
  }
}

TEST_CASE("groups share vectors in bundles, at every stride and width") {
  struct Sizes {
    int groups, channels, filters;
    const char *image, *taps, *attributes;
  };
  constexpr Sizes kSizes[] = {{5, 4, 4, "7,7", "3,3", "pads=[1,1,1,1]"},
                              {6, 4, 12, "9,31", "3,3", "pads=[1,0,1,2], strides=[2,2]"},
                              {3, 8, 8, "40,70", "3,3", "pads=[1,1,1,1]"},
                              {3, 24, 24, "14,27", "3,3", "pads=[1,1,1,1], strides=[2,2]"},
                              {2, 16, 16, "6,16", "5,3", "pads=[9,4,9,0], dilations=[2,1], strides=[3,1]"},
                              {4, 16, 8, "300", "3", "pads=[2,0]"}};
  for (const auto& [groups, channels, filters, image, taps, attributes] : kSizes) {
    const Model model = ModelWithWeights(
        ConvolutionModel(StrCat("float[2,", groups * channels, ",", image, "] x, float[", groups * filters,
                                ",", channels, ",", taps, "] w, float[", groups * filters, "] wb"),
                         StrCat("c = Conv<group=", groups, ", ", attributes, ">(x, w, wb) y = Tanh(c)")));
    std::vector<Datum> inputs = SampleInputs(model);
    inputs[0].tensor.SetDouble(500, NAN);
    CHECK(WithoutCopies(CheckPlans(model, inputs)).starts_with("grouped"));
  }
}

TEST_CASE("a few filters take dot products along the channels") {
  CheckCases({
      {"float[2,19,11,12] x, float[3,19,9,9] w, float[3] wb",
       "c = Conv<pads=[4,4,4,4]>(x, w, wb) y = Relu(c)", "conv9x9+relu"},
      {"float[1,32,700] x, float[1,32,7] w", "c = Conv(x, w) y = Tanh(c)", "conv1x7+tanh"},
      {"float[1,1100,2,3] x, float[2,1100,1,1] w, float[1,2,2,3] r", "c = Conv(x, w) y = Add(c, r)",
       "conv1x1+add"},
  });
}

TEST_CASE("the phases of a transposed convolution with few filters are one product") {
  CheckCases({
      {"float[2,12,5,6] x, float[12,3,4,4] w, float[3] wb",
       "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w, wb)", "conv2x2"},
      {"float[1,12,9] x, float[12,20,2] w", "y = ConvTranspose<strides=[2]>(x, w)", "conv1x1 conv1x1"},
  });
}

TEST_CASE("LRN and windows in three dimensions are put together from other kernels") {
  for (const char* body :
       {"y = LRN<size=5, alpha=0.3>(x)", "y = LRN<size=2, alpha=0.3, beta=0.6, bias=2.0>(x)",
        "y = Conv<group=2, pads=[1,0,1,2,1,0], strides=[2,1,2], dilations=[2,1,1]>(x, w, wb)",
        "y = Conv<group=2, auto_pad=\"SAME_LOWER\">(x, w)",
        "y = MaxPool<kernel_shape=[2,3,2], strides=[2,2,1], ceil_mode=1>(x)",
        "y = AveragePool<kernel_shape=[3,3,2], pads=[1,1,0,1,0,1]>(x)",
        "y = AveragePool<kernel_shape=[3,3,2], pads=[1,1,0,1,0,1], count_include_pad=1>(x)",
        "y = GlobalAveragePool(x)", "y = GlobalMaxPool(x)"}) {
    const std::string kernels =
        CheckPlans(ConvolutionModel("float[2,6,7,6,5] x, float[4,3,3,2,3] w, float[4] wb", body));
    INFO(std::string(body), ": ", kernels);
    CHECK_EQ(kernels.find("reference"), std::string::npos);
  }
}

TEST_CASE("a convolution absorbs its neighbours") {
  const char* inputs =
      "float[2,12,5,5] x, float[12,12,1,1] w, float[12,1,3,3] wd, float[2,12,1,1] gate, float[12] wp, "
      "float[12] wq";
  CheckCases({
      {inputs, "c = Conv(x, w) s = Add(x, c) y = Relu(s)", "conv1x1+add+relu"},
      {inputs, "c = Conv(x, w) g = Sigmoid(c) s = Mul(c, g) y = Add(x, s)", "conv1x1+silu+add"},
      {inputs, "s = Mul(gate, x) y = Conv(s, w)", "scale+conv1x1"},
      {inputs, "n = BatchNormalization(x, wq, wq, wq, wp) r = Relu(n) y = Conv(r, w)", "scale+relu+conv1x1"},
      {inputs,
       "k = Constant<value_float=0.3>() c = Conv(x, w) h = HardSwish(c) m = Mul(k, h) a = Add(m, k) "
       "y = Conv<group=12, pads=[1,1,1,1]>(a, wd)",
       "conv1x1+hardswish+scale depthwise3x3"},
  });
}

TEST_CASE("a convolution leaves alone what it cannot absorb") {
  const char* inputs = "float[2,12,5,5] x, float[12,12,1,1] w, float[12,12,2,2] wide, float[2,12,1,1] gate";
  for (const char* body :
       {"c = Conv(x, w) r = Relu(c) y = Sub(c, r)", "c = Conv(x, w) y = Add(c, gate)",
        "c = Conv(x, w) y = Add(c, c)", "s = Mul(x, gate) y = Conv<pads=[1,1,0,0]>(s, wide)",
        "s = Mul(x, x) y = Conv(s, w)"}) {
    const std::string kernels = CheckPlans(ConvolutionModel(inputs, body));
    INFO(kernels);
    CHECK_EQ(kernels.find("+conv"), std::string::npos);
    CHECK_EQ(kernels.find("conv1x1+"), std::string::npos);
  }
}

TEST_CASE("large images pass through a chain of layers in strips") {
  CheckCases({
      {"float[1,2,130,150] x, float[40,2,1,1] w, float[40,1,3,3] wd, float[2,40,1,1] wo",
       "e = Conv(x, w) r = Relu(e) d = Conv<group=40, pads=[1,1,1,1]>(r, wd) p = Conv(d, wo) y = Add(p, x)",
       "conv1x1+relu>depthwise3x3>conv1x1+add"},
      {"float[2,1,150,130] x, float[36,1,1,2] w",
       "c = Conv<pads=[2,1,0,0]>(x, w) y = AveragePool<kernel_shape=[3,2], strides=[2,4], pads=[1,0,1,0], "
       "ceil_mode=1, count_include_pad=1>(c)",
       "stage conv1x2>averagepool"},
  });
}

TEST_CASE("every algorithm that tuning may choose agrees, and confines a NaN to its windows") {
  const Model model =
      ModelWithWeights(ConvolutionModel("float[2,16,9,10] x, float[24,16,3,3] w", "y = Conv(x, w)"));
  std::vector<Datum> inputs = SampleInputs(model);
  inputs[0].tensor.SetDouble(45, NAN);
  const std::vector<StepInfo> steps = Plan(model, inputs).steps();
  const ChoicePoint& point = steps.front().choices.at(0);
  CHECK_EQ(point.alternatives.size(), 3);
  for (const std::string& alternative : point.alternatives) {
    const std::string kernels = CheckPlans(model, inputs, 2e-5, {{point.key, alternative}});
    CHECK_EQ(WithoutCopies(kernels), alternative == "gemm" ? "conv3x3" : "winograd3x3");
  }
}

TEST_CASE("pools and resampling") {
  const char* inputs = "float[2,19,8,12] x, float[2,19,16,24] large, float[19,19,1,1] w";
  CheckCases({
      {inputs, "y = GlobalAveragePool(large)", "mean"},
      {inputs, "y = GlobalMaxPool(x)", "maxpool"},
      {inputs, "a = Constant<value_ints=[2,3]>() c = Conv(x, w) y = ReduceMean<keepdims=0>(c, a)",
       "conv1x1 mean"},
      {inputs, "s = Constant<value_floats=[1.0,1.0,2.0,2.0]>() r = Resize(x, , s) y = Add(large, r)",
       "resize+add"},
      {inputs, "s = Constant<value_floats=[1.0,1.0,0.6,1.7]>() y = Resize<mode=\"linear\">(x, , s)",
       "resize"},
      {inputs, "s = Constant<value_floats=[1.0,1.0,2.5,1.7]>() y = Resize<mode=\"linear\">(x, , s)",
       "resize resize"},
      {"float[1,5,7] x",
       "s = Constant<value_ints=[1,5,20]>() "
       "y = Resize<mode=\"linear\", coordinate_transformation_mode=\"align_corners\">(x, , , s)",
       "resize"},
  });
}

// A convolution, transposed convolution or pool with every attribute drawn at random.
std::string RandomWindowModel(std::mt19937& random) {
  const auto draw = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  const std::string op = std::vector{"Conv", "Conv", "ConvTranspose", "MaxPool", "AveragePool"}[draw(0, 4)];
  const bool transposed = op == "ConvTranspose", pool = op.ends_with("Pool");
  const int64_t groups = std::vector{1, 1, 2, 17}[draw(0, 3)], rank = draw(1, 2);
  const int64_t channels = groups == 17 ? 1 : draw(1, 12), filters = groups == 17 ? draw(1, 2) : draw(1, 20);
  Dims input = {draw(1, 2), groups * channels}, taps, strides, dilations, pads(2 * rank);
  Dims weights = transposed ? Dims{groups * channels, filters} : Dims{groups * filters, channels};
  for (int axis = 0; axis < rank; ++axis) {
    taps.push_back(draw(1, 5));
    strides.push_back(draw(1, 3));
    dilations.push_back(std::max<int64_t>(1, draw(-1, 2)));
    input.push_back((taps[axis] - 1) * dilations[axis] + draw(2, 9));
    weights.push_back(taps[axis]);
    for (int side : {0, 1}) pads[side * rank + axis] = draw(0, taps[axis] - (op == "Conv" ? 0 : 1));
  }
  std::string attributes = StrCat("kernel_shape=", ListText(taps), ", strides=", ListText(strides),
                                  ", dilations=", ListText(dilations), ", pads=", ListText(pads));
  attributes += pool ? StrCat(", ceil_mode=", draw(0, 1)) : StrCat(", group=", groups);
  if (op == "AveragePool") attributes += StrCat(", count_include_pad=", draw(0, 1));
  return ConvolutionModel(
      StrCat("float", ListText(input), " x, float", ListText(weights), " w, float[", groups * filters,
             "] wb"),
      StrCat("c = ", op, "<", attributes, ">(x", pool ? "" : ", w, wb", ") y = LeakyRelu(c)"));
}

TEST_CASE("windows of every geometry agree with the reference") {
  std::mt19937 random(1);
  for (int i = 0; i < 200; ++i) {
    const std::string text = RandomWindowModel(random), kernels = CheckPlans(text);
    INFO(text, kernels);
    CHECK_EQ(kernels.find("reference"), std::string::npos);
  }
}

}  // namespace
}  // namespace graphweld
