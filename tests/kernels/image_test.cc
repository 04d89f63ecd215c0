// Pooling, resampling and channel movement.
#include "kernels/conv/image.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "harness/convolution.h"

namespace graphweld::kernels {
namespace {

constexpr int64_t kGap = ConvolutionSample::kGap;

// Compares compute(kernels, images) with expected(pixel, channel), on inputs with a NaN and infinities.
template <class Expected, class Compute>
void CheckImages(const Window& window, Expected expected, Compute compute) {
  for (int channels : {1, 13, 24, 83}) {
    ConvolutionSample sample(window, channels, channels, true);
    sample.Poison();
    std::vector<double> reference(sample.pixels * (channels + kGap), sample.kUntouched);
    for (int64_t i = 0; i < sample.pixels * channels; ++i) {
      const auto input = [&](int64_t pixel) -> double {
        return sample.input[pixel * (channels + kGap) + i % channels];
      };
      reference[i / channels * (channels + kGap) + i % channels] = expected(i / channels, input);
    }
    for (Target target : SupportedTargets()) {
      INFO(TargetName(target), " channels ", channels);
      std::vector<float> output = sample.BlankOutput();
      compute(ImageKernelsFor(target), sample.Images(output), sample.kImages * window.height.output);
      CHECK_LT(WorstError(output, reference, 1), 1e-6);
    }
  }
}

TEST_CASE("pooling agrees with the definition") {
  for (const Window& window :
       {Window{AxisOf(7, 3, 2, 1), AxisOf(8, 3, 2, 1)}, Window{AxisOf(4, 2, 2, 0), AxisOf(9, 3, 1, 2, 2)}}) {
    const auto largest = [&](int64_t pixel, auto input) {
      double most = -kInfinity;
      ForEachTap(window, pixel, [&](int64_t, int64_t from) {
        most = std::isnan(input(from)) ? kNan : std::max(most, input(from));
      });
      return most;
    };
    CheckImages(window, largest, [](const ImageKernels& kernels, const WindowedImages& images, int64_t rows) {
      kernels.max_pool(images, 0, rows);
    });
    for (int64_t counts_padding : {0, 1}) {
      const auto mean = [&](int64_t pixel, auto input) {
        double sum = 0, taps = 0;
        ForEachTap(window, pixel, [&](int64_t, int64_t from) { sum += input(from), ++taps; });
        return sum / (counts_padding ? window.Taps() : taps);
      };
      const int64_t above = counts_padding * window.height.pad, beside = counts_padding * window.width.pad;
      CheckImages(window, mean, [&](const ImageKernels& kernels, const WindowedImages& images, int64_t rows) {
        kernels.average_pool(images, {above, beside, above, beside}, 0, rows);
      });
    }
  }
}

TEST_CASE("the mean of many pixels keeps its precision") {
  constexpr int kPixels = 2500, kChannels = 5;
  const std::vector<float> input = NormalSamples(kPixels * kChannels, 1, 1000);
  std::vector<double> expected(kChannels);
  for (int i = 0; i < kPixels * kChannels; ++i) expected[i % kChannels] += double{input[i]} / kPixels;
  for (Target target : SupportedTargets()) {
    std::vector<float> output(kChannels);
    ImageKernelsFor(target).mean_of_pixels({input.data(), kChannels}, kPixels, kChannels, output.data());
    CHECK_LT(WorstError(output, expected, 0), 5e-7);
  }
}

TEST_CASE("resampling reads the samples that it is given") {
  const Window window = {{.input = 2, .output = 2}, {.input = 3, .output = 3}};
  const Sample rows[] = {{0, 1, 0.25f}, {1, 1, 0}}, columns[] = {{0, 0, 0}, {0, 1, 0.5f}, {1, 2, 0.75f}};
  for (bool nearest : {true, false}) {
    const auto blend = [&](const Sample& sample, auto at) {
      if (nearest || sample.weight == 0) return at(sample.low);
      return at(sample.low) * (1 - sample.weight) + at(sample.high) * sample.weight;
    };
    const auto expected = [&](int64_t pixel, auto input) {
      return blend(rows[pixel / 3 % 2], [&](int64_t y) {
        return blend(columns[pixel % 3], [&](int64_t x) { return input(pixel / 6 * 6 + y * 3 + x); });
      });
    };
    CheckImages(window, expected,
                [&](const ImageKernels& kernels, const WindowedImages& images, int64_t all) {
                  kernels.resample({images, rows, columns, nearest}, 0, all);
                });
  }
}

TEST_CASE("channels are scaled, added and interleaved") {
  const std::vector<float> twos(83, 2), ones(83, 1);
  const auto expected = [](int64_t pixel, auto input) { return std::max(2 * input(pixel) + 1, 0.0) + 1; };
  CheckImages(
      {.width = AxisOf(5, 1, 1, 0)}, expected, [&](const ImageKernels& kernels, const auto& images, auto) {
        kernels.scale_channels({images.input, images.input_stride},
                               {twos.data(), ones.data(), Activation::Relu()}, 10, images.channels,
                               images.output, images.output_stride);
        kernels.add_pixels({ones.data(), 0}, 10, images.channels, images.output, images.output_stride);
      });
  for (int parts : {2, 3, 4}) {
    for (int channels : {3, 29}) {
      const std::vector<float> input = NormalSamples(2 * parts * channels, 1);
      std::vector<StridedRows> inputs;
      for (int part = 0; part < parts; ++part) inputs.push_back({&input[part * channels], parts * channels});
      std::vector<float> shuffled, output(input.size());
      for (int i = 0; i < 2 * parts * channels; ++i) {
        shuffled.push_back(
            inputs[i % parts].data[i / parts / channels * parts * channels + i / parts % channels]);
      }
      for (Target target : SupportedTargets()) {
        ImageKernelsFor(target).interleave(inputs.data(), parts, 2, channels, output.data(),
                                           parts * channels);
        CHECK(output == shuffled);
      }
    }
  }
}

}  // namespace
}  // namespace graphweld::kernels
