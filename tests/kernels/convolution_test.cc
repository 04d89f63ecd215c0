// The GEMM and the three kinds of convolution.
#include "harness/convolution.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <vector>

#include "kernels/conv/depthwise.h"
#include "kernels/conv/winograd.h"
#include "kernels/gemm/product_kernel.h"

namespace graphweld::kernels {
namespace {

constexpr double kTolerance = 1e-5;

// Calls compute(target, epilogue, output) for each epilogue, then again on inputs that are not finite.
template <class Compute>
void CheckEpilogues(ConvolutionSample& sample, double tolerance, Compute compute) {
  for (int which : {0, 1, 2, 3, -1}) {
    if (which < 0 && sample.channels == 0) break;
    if (which < 0) sample.Poison();
    const GemmEpilogue epilogue = sample.Epilogue(which < 0 ? 2 : which);
    const std::vector<double> expected = sample.Expected(epilogue);
    for (Target target : SupportedTargets()) {
      INFO(TargetName(target), " epilogue ", which, ": ", sample.pixels, " pixels, ", sample.channels, " to ",
           sample.filters, " channels, ", sample.window.Taps(), " taps");
      std::vector<float> output = sample.BlankOutput();
      compute(target, epilogue, output);
      CHECK_LT(WorstError(output, expected, 1), tolerance);
    }
  }
}

struct DenseConvolution {
  DenseConvolution(Target target, const ConvolutionSample& sample, std::vector<float>& output)
      : kernels(FloatKernelsFor(target).front()) {
    const int64_t taps = sample.window.Taps(), depth = taps * sample.channels;
    std::vector<float> by_tap(sample.filter.size());
    for (int64_t i = 0; i < std::ssize(by_tap); ++i) {
      by_tap[i / depth * depth + i % taps * sample.channels + i % depth / taps] = sample.filter[i];
    }
    packed.resize(kernels.packed_bytes({.depth = depth, .columns = sample.filters}) / sizeof(float));
    kernels.pack({by_tap.data(), depth, sample.filters, 1, depth}, packed.data());
    const WindowedImages images = sample.Images(output);
    gemm = {.a = images.input,
            .a_stride = images.input_stride,
            .b = {packed.data(), depth, sample.filters},
            .c = images.output,
            .c_stride = images.output_stride,
            .window = &sample.window};
  }

  const ProductKernel& kernels;
  std::vector<float> packed;
  Gemm gemm;
};

void CheckDense(ConvolutionSample sample) {
  CheckEpilogues(sample, kTolerance,
                 [&](Target target, const GemmEpilogue& epilogue, std::vector<float>& out) {
                   DenseConvolution dense(target, sample, out);
                   dense.gemm.epilogue = epilogue;
                   dense.kernels.multiply(dense.gemm, {0, sample.pixels, 0, sample.filters});
                 });
}

TEST_CASE("products agree with double on every shape of tile") {
  for (int rows : {1, 2, 3, 5, 7}) {
    for (int columns : {1, 8, 17, 24, 40, 64, 90})
      CheckDense({{.width = AxisOf(rows, 1, 1, 0)}, 13, columns});
  }
  CheckDense({{.width = AxisOf(4, 1, 1, 0)}, 0, 20});
  CheckDense({{.width = AxisOf(4, 1, 1, 0)}, 1100, 70});
  CheckDense({{.width = AxisOf(1, 1, 1, 0)}, 2100, 150});
  CheckDense({{.width = AxisOf(700, 1, 1, 0)}, 3, 9});
}

TEST_CASE("neither blocking nor the split of the output changes a bit") {
  const ConvolutionSample sample({AxisOf(5, 3, 1, 1), AxisOf(4, 3, 1, 1)}, 70, 150);
  for (Target target : SupportedTargets()) {
    std::vector<float> whole = sample.BlankOutput(), parts = whole;
    DenseConvolution dense(target, sample, whole);
    dense.gemm.epilogue = sample.Epilogue(3);
    dense.kernels.multiply(dense.gemm, {0, sample.pixels, 0, sample.filters});
    dense.gemm.c = parts.data();
    dense.gemm.blocking = {.depth = 32, .kilobytes = 1};
    for (int64_t row = 0, rows = 1; row < sample.pixels; row += rows++) {
      const int64_t end = std::min(sample.pixels, row + rows), middle = dense.kernels.panel_width;
      dense.kernels.multiply(dense.gemm, {row, end, 0, middle});
      dense.kernels.multiply(dense.gemm, {row, end, middle, sample.filters});
    }
    CHECK(whole == parts);
  }
}

TEST_CASE("one row times a matrix of any strides, with a prologue") {
  constexpr int kDepth = 37, kColumns = 603;
  const std::vector<float> a = NormalSamples(3 * kDepth, 1), b = NormalSamples(2 * kDepth * kColumns, 2);
  const float *scale = &a[kDepth], *shift = &a[2 * kDepth];
  for (auto [down, across] : {std::pair{kColumns, 1}, {1, kDepth}, {2, 2 * kDepth}}) {
    std::vector<double> expected(kColumns);
    for (int i = 0; i < kDepth * kColumns; ++i) {
      const int k = i / kColumns, j = i % kColumns;
      expected[j] += std::max(0.0, double{a[k]} * scale[k] + shift[k]) * 0.5 * b[k * down + j * across];
    }
    for (Target target : SupportedTargets()) {
      const ProductKernel& kernels = FloatKernelsFor(target).front();
      std::vector<float> packed(kernels.packed_bytes({.depth = kDepth, .columns = kColumns}) / sizeof(float)),
          c(kColumns);
      kernels.pack({b.data(), kDepth, kColumns, down, across, 0.5f}, packed.data());
      kernels.multiply({.a = a.data(),
                        .b = {packed.data(), kDepth, kColumns},
                        .c = c.data(),
                        .prologue = {scale, shift, Activation::Relu()}},
                       {0, 1, 0, kColumns});
      CHECK_LT(WorstError(c, expected, 1), kTolerance);
    }
  }
}

TEST_CASE("convolution over row pointers agrees with double") {
  CheckDense({{AxisOf(7, 3, 1, 1), AxisOf(7, 3, 1, 1)}, 9, 20});
  CheckDense({{AxisOf(11, 7, 2, 3), AxisOf(12, 7, 2, 3)}, 3, 16});
  CheckDense({{AxisOf(6, 1, 2, 0), AxisOf(5, 1, 2, 0)}, 8, 33});
  CheckDense({{AxisOf(6, 3, 1, 4, 4), AxisOf(9, 2, 3, 2, 2)}, 5, 7});
  CheckDense({{AxisOf(9, 9, 1, 1), AxisOf(9, 9, 1, 1)}, 2, 5});
  CheckDense({{.width = AxisOf(9, 3, 2, 1)}, 600, 10});
}

void CheckDepthwise(const Window& window, int64_t channels) {
  ConvolutionSample sample(window, channels, channels, true);
  CheckEpilogues(sample, kTolerance,
                 [&](Target target, const GemmEpilogue& epilogue, std::vector<float>& out) {
                   const DepthwiseKernels& kernels = DepthwiseKernelsFor(target);
                   std::vector<float> packed(kernels.packed_size(channels, 1, window.Taps()));
                   kernels.pack(sample.filter.data(), channels, 1, window.Taps(), packed.data());
                   kernels.convolve(sample.Images(out), 1, packed.data(), epilogue, 1,
                                    sample.kImages * window.height.output);
                   kernels.convolve(sample.Images(out), 1, packed.data(), epilogue, 0, 1);
                 });
}

TEST_CASE("depthwise convolution agrees with double") {
  for (int taps : {3, 5, 7}) {
    for (int stride : {1, 2}) {
      for (int width : {3, 7, 14, 27}) {
        CheckDepthwise({AxisOf(4, taps, stride, taps / 2), AxisOf(width, taps, stride, taps / 2)}, 19);
      }
    }
  }
  CheckDepthwise({AxisOf(5, 3, 1, 1), AxisOf(9, 3, 1, 1)}, 3);
  CheckDepthwise({AxisOf(5, 3, 1, 4, 2), AxisOf(9, 3, 1, 5)}, 16);
  CheckDepthwise({AxisOf(5, 2, 1, 0), AxisOf(19, 4, 3, 2, 2)}, 40);
  CheckDepthwise({AxisOf(5, 5, 1, 4, 2), AxisOf(21, 5, 1, 4, 2)}, 19);
  CheckDepthwise({.width = AxisOf(100, 3, 1, 5, 3)}, 300);
  CheckDepthwise({.width = AxisOf(50, 31, 1, 15)}, 24);
  CheckDepthwise({.width = AxisOf(45, 3, 1, 1)}, 300);
}

void CheckWinograd(ConvolutionSample sample, int tile, double tolerance) {
  CheckEpilogues(sample, tolerance,
                 [&](Target target, const GemmEpilogue& epilogue, std::vector<float>& out) {
                   const WinogradKernels& kernels = WinogradKernelsFor(target);
                   Winograd winograd = {sample.Images(out),   sample.filters, tile,
                                        sample.filter.data(), nullptr,        epilogue};
                   std::vector<float> packed(kernels.packed_size(winograd)), scratch(winograd.ScratchSize(7));
                   kernels.pack(winograd, packed.data());
                   winograd.packed = packed.data();
                   const int64_t tiles = sample.kImages * winograd.TilesDown() * winograd.TilesAcross();
                   for (int64_t first = 0; first < tiles; first += 7) {
                     const WinogradBatch batch = {first, std::min<int64_t>(7, tiles - first), scratch.data()};
                     kernels.transform_input(winograd, batch, 0, batch.count);
                     kernels.multiply(winograd, batch, 0, winograd.Positions());
                     kernels.transform_output(winograd, batch, 0, batch.count);
                   }
                 });
}

// Outputs have unit variance, so these bound the error relative to their scale.
TEST_CASE("Winograd agrees with double, and keeps NaN and infinity within their windows") {
  for (auto [tile, tolerance] : {std::pair{2, 5e-6}, {4, 2e-5}}) {
    CheckWinograd({{AxisOf(14, 3, 1, 1), AxisOf(13, 3, 1, 1)}, 19, 21}, tile, tolerance);
    CheckWinograd({{AxisOf(7, 3, 1, 0), AxisOf(3, 3, 1, 2)}, 5, 70}, tile, tolerance);
    CheckWinograd({{AxisOf(17, 3, 1, 2, 2), AxisOf(19, 3, 1, 3, 3)}, 17, 9}, tile, tolerance);
    CheckWinograd({{AxisOf(5, 3, 1, 6, 6), AxisOf(14, 3, 1, 0, 2)}, 4, 16}, tile, tolerance);
    CheckWinograd({{AxisOf(8, 3, 1, 1), AxisOf(8, 3, 1, 1)}, 256, 8}, tile, tolerance);
  }
}

}  // namespace
}  // namespace graphweld::kernels
