// Convolution by its definition, in double: the reference for the GEMM, depthwise and Winograd kernels.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "harness/samples.h"
#include "kernels/gemm/gemm.h"
#include "kernels/window.h"

namespace graphweld::kernels {

inline WindowAxis AxisOf(int64_t input, int64_t taps, int64_t stride, int64_t pad, int64_t dilation = 1) {
  return {input, (input + 2 * pad - (taps - 1) * dilation - 1) / stride + 1, taps, stride, dilation, pad};
}

// Calls visit(tap, input pixel) for the taps of an output pixel that lie in the image.
template <class Visit>
void ForEachTap(const Window& window, int64_t pixel, Visit visit) {
  const WindowAxis &height = window.height, &width = window.width;
  const int64_t image = pixel / window.OutputPixels(),
                top = height.Start(pixel / width.output % height.output);
  for (int64_t tap = 0; tap < window.Taps(); ++tap) {
    const int64_t y = top + tap / width.taps * height.dilation;
    const int64_t x = width.Start(pixel % width.output) + tap % width.taps * width.dilation;
    if (y < 0 || y >= height.input || x < 0 || x >= width.input) continue;
    visit(tap, (image * height.input + y) * width.input + x);
  }
}

// Seeded operands of a convolution on two images. Pixels lie further apart than their channels need, and the
// output's gaps hold kUntouched.
struct ConvolutionSample {
  static constexpr int64_t kImages = 2, kGap = 3;
  static constexpr float kUntouched = 12345;

  ConvolutionSample(const Window& window, int64_t channels, int64_t filters, bool depthwise = false)
      : window(window),
        channels(channels),
        filters(filters),
        depth(depthwise ? 1 : channels),
        pixels(kImages * window.OutputPixels()),
        input(NormalSamples(kImages * window.InputPixels() * (channels + kGap), 1)),
        filter(NormalSamples(filters * depth * window.Taps(), 2, 0,
                             1 / std::sqrt(1.0f + depth * window.Taps()))),
        bias(NormalSamples(filters, 3)),
        residual(NormalSamples(pixels * filters, 4)) {}

  // One of four, from none to one that uses every member.
  GemmEpilogue Epilogue(int which) const {
    if (which == 0) return {};
    if (which == 1) return {.bias = bias.data(), .activation = Activation::Clamp(0, 6)};
    if (which == 2) return {bias.data(), residual.data(), filters, Activation::Relu()};
    return {bias.data(), residual.data(), 0, Activation::HardSwish(), 0.5f, 0.25f, residual.data(),
            filters,     bias.data(),     0};
  }

  std::vector<float> BlankOutput() const { return std::vector<float>(pixels * (filters + kGap), kUntouched); }

  WindowedImages Images(std::vector<float>& output) const {
    return {window, channels, input.data(), channels + kGap, output.data(), filters + kGap};
  }

  std::vector<double> Expected(const GemmEpilogue& epilogue) const {
    std::vector<double> output(pixels * (filters + kGap), kUntouched);
    const int64_t taps = window.Taps();
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      double* sums = output.data() + pixel * (filters + kGap);
      std::fill_n(sums, filters, 0);
      ForEachTap(window, pixel, [&](int64_t tap, int64_t from) {
        for (int64_t f = 0; f < filters; ++f) {
          const float* x = input.data() + from * (channels + kGap) + (depth == channels ? 0 : f);
          const float* w = filter.data() + f * depth * taps + tap;
          for (int64_t c = 0; c < depth; ++c) sums[f] += double{x[c]} * w[c * taps];
        }
      });
      for (int64_t f = 0; f < filters; ++f) sums[f] = Finished(epilogue, sums[f], pixel, f);
    }
    return output;
  }

  static double Finished(const GemmEpilogue& epilogue, double x, int64_t row, int64_t column) {
    if (epilogue.bias != nullptr) x += epilogue.bias[column];
    if (epilogue.residual != nullptr) x += epilogue.residual[row * epilogue.residual_stride + column];
    const Activation& activation = epilogue.activation;
    if (activation.kind == ActivationKind::kClamp)
      x = std::clamp<double>(x, activation.alpha, activation.beta);
    if (activation.kind == ActivationKind::kHardSwish) x *= std::clamp(x / 6 + 0.5, 0.0, 1.0);
    x = x * epilogue.scale + epilogue.shift;
    if (epilogue.gate != nullptr) x *= epilogue.gate[row * epilogue.gate_stride + column];
    return epilogue.addend != nullptr ? x + epilogue.addend[row * epilogue.addend_stride + column] : x;
  }

  // A NaN and both infinities, far apart.
  void Poison() {
    const int64_t input_pixels = kImages * window.InputPixels();
    input[0] = kInfinity;
    input[input_pixels / 3 * (channels + kGap)] = kNan;
    input[(input_pixels - 1) * (channels + kGap) + channels - 1] = -kInfinity;
  }

  Window window;
  int64_t channels, filters, depth, pixels;
  std::vector<float> input, filter, bias, residual;  // `filter` is [filter][channel][tap].
};

}  // namespace graphweld::kernels
