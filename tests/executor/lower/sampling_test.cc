// GridSample, RoiAlign, Fourier transforms, noise and Einsum.
#include <cmath>

#include "executor/cases.h"
#include "support/error.h"

namespace graphweld {
namespace {

TEST_CASE("GridSample takes every mode, inside the image and outside") {
  for (const char* mode : {"linear", "nearest", "cubic"}) {
    for (const char* padding : {"zeros", "border", "reflection"}) {
      for (const int corners : {0, 1}) {
        const std::string node = StrCat("=> (y) { y = GridSample<mode=\"", mode, "\", padding_mode=\"",
                                        padding, "\", align_corners=", corners, ">(x, g) }");
        CheckSteps(
            {{"transpose gridsample transpose", ("(float[2,19,5,6] x, float[2,3,7,2] g) " + node).c_str()}});
      }
    }
  }
  CheckSteps({{"gridsample", R"((float[2,1,3,4,5] x, float[2,2,3,4,3] g) => (y) { y = GridSample(x, g) })"}});
  CheckWithElement("(float[1,2,2,2] g, float[1,3,4,4] x) => (y) { y = GridSample(x, g) }", 3,
                   {NAN, INFINITY, -1e30});
}

TEST_CASE("RoiAlign pools regions that are small, reversed or outside the image") {
  for (const char* attributes : {"sampling_ratio=2", "sampling_ratio=0", R"(mode="max", sampling_ratio=3)",
                                 R"(mode="max")", R"(coordinate_transformation_mode="output_half_pixel")"}) {
    const std::string graph = StrCat("(float[4,21,9,11] x, float[30,4] r, int64[30] i) => (y) {",
                                     "y = RoiAlign<output_height=2, output_width=3, spatial_scale=7.0, ",
                                     attributes, ">(x, r, i) }");
    CheckSteps({{"transpose roialign transpose", graph.c_str()}});
  }
  const Model model =
      ModelOf("(float[1,2,4,4] x, float[9,4] r, int64[9] i) => (y) { y = RoiAlign(x, r, i) }");
  CHECK_THROWS_WITH_AS(Plan(model, SampleInputs(model)).Run(SampleInputs(model)),
                       doctest::Contains("the batch has no image"), Error);
}

TEST_CASE("DFT takes any length, forward and back") {
  for (const int length : {1, 2, 8, 30, 49, 97}) {
    CheckSteps({{"dft", StrCat("(float[19,", length, ",2] x) => (y) { y = DFT(x) }").c_str()}});
  }
  CheckSteps({
      {"dft", "(float[2,12,5,1] x) => (y) { y = DFT<axis=1, onesided=1>(x) }", 17},
      {"dft", "(float[3,20,2] x) => (y) { y = DFT<inverse=1>(x) }"},
      {"mul dft copy", "(float[3,9,2] x) => (y) { y = DFT<inverse=1, onesided=1>(x) }"},
      {"mul dft copy",
       "(float[2,9,3,2] x) => (y) <int64 n = {11}> { y = DFT<axis=1, inverse=1, onesided=1>(x, n) }", 17},
      {"dft", "(float[3,10,1] x) => (y) <int64 n = {16}> { y = DFT(x, n) }"},
      {"dft", "(float[10,3,2] x) => (y) <int64 n = {6}, int64 a = {0}> { y = DFT(x, n, a) }"},
  });
}

TEST_CASE("STFT frames real and complex signals") {
  CheckSteps({
      {"stft", "(float[2,900,1] x, float[400] w) => (y) <int64 s = {160}> { y = STFT(x, s, w) }"},
      {"stft",
       "(float[1,200] x, float[20] v) => (y) <int64 s = {5}, int64 n = {20}> { y = STFT(x, s, v, n) }"},
      {"stft",
       "(float[3,50,2] x) => (y) <int64 s = {7}, int64 n = {12}> { y = STFT<onesided=0>(x, s, , n) }"},
  });
}

TEST_CASE("the faint bins of a steady signal are those of the reference, and not rounding noise or zero") {
  const Model model = ModelOf(R"((float[1,40,1] x) => (y)
      <int64 s = {5}, int64 n = {20}, int64[1] from = {2}, int64[1] to = {11}, int64[1] bins = {2}> {
      w = HannWindow(n) f = STFT(x, s, w) y = Slice(f, from, to, bins) })");
  CheckPlans(model, {Tensor::FromDoubles(ElementType::kFloat32, {1, 40, 1}, std::vector(40, -0.0449))}, 1e-4);
}

TEST_CASE("noise has the moments of its distribution, and differs from run to run") {
  struct Distribution {
    const char* node;
    double mean, variance, kurtosis;
  };
  for (const Distribution& each : {Distribution{"RandomNormalLike<mean=1.0, scale=2.0>(x)", 1, 4, 3},
                                   {"RandomUniform<shape=[99999], low=-1.0, high=5.0>()", 2, 3, 1.8}}) {
    const Model model = ModelOf(StrCat("(float[99999] x) => (y) { y = ", each.node, "}").c_str());
    const std::vector<Datum> inputs = SampleInputs(model);
    for (const kernels::Target target : kernels::SupportedTargets()) {
      Plan plan(model, inputs, {.threads = 2, .target = target});
      CHECK(KernelsOf(plan) == "noise");
      const Tensor first = plan.Run(inputs)[0].tensor, second = plan.Run(inputs)[0].tensor;
      const auto z = [&](const Tensor& draws, int64_t i) {
        return (draws.DoubleAt(i % draws.size()) - each.mean) / std::sqrt(each.variance);
      };
      const auto mean_of = [&](const auto& term) {
        double sum = 0;
        for (int64_t i = 0; i < first.size(); ++i) sum += term(i);
        return sum / static_cast<double>(first.size());
      };
      // Each bound is at least eight standard errors.
      CHECK(std::abs(mean_of([&](int64_t i) { return z(first, i); })) < 0.03);
      CHECK(std::abs(mean_of([&](int64_t i) { return std::pow(z(first, i), 2); }) - 1) < 0.04);
      CHECK(std::abs(mean_of([&](int64_t i) { return std::pow(z(first, i), 4); }) - each.kurtosis) < 0.3);
      CHECK(std::abs(mean_of([&](int64_t i) { return z(first, i) * z(first, i + 1); })) < 0.03);
      CHECK(std::abs(mean_of([&](int64_t i) { return z(first, i) * z(second, i); })) < 0.03);
    }
  }
  CheckSteps({{"reference:RandomNormalLike", "(float[9] x) => (y) { y = RandomNormalLike<seed=3.0>(x) }"}});
}

TEST_CASE("Einsum needs no reference, whatever its equation") {
  for (
      const char* graph : {
          R"((float[4,5] a, float[5,6,3] b, float[4,3] c) => (y) { y = Einsum<equation="ij,jkl,il->ki">(a, b, c) })",
          R"((float[3,4,4] a) => (y) { y = Einsum<equation="...ii->...i">(a) })",
          R"((float[5,5] a) => (y) { y = Einsum<equation="ii">(a) })",
          R"((float[2,4,4] a, float[4,7,3] b) => (y) { y = Einsum<equation="xii,ijz->j">(a, b) })",
          R"((float[1,3,4] a, float[5,4,1] b, float[6] c) => (y) { y = Einsum<equation="bij,bjk,k->bik">(a, b, c) })",
      }) {
    CHECK(CheckPlans(StrCat("g ", graph)).find("reference") == std::string::npos);
  }
}

}  // namespace
}  // namespace graphweld
