// The geometry of a window that slides over channels-last images, shared by convolution and pooling.
#pragma once

#include <algorithm>
#include <cstdint>

namespace graphweld::kernels {

// Tap t of output position o reads input position o * stride - pad + t * dilation.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;  // Before the first input. The padding after the last one follows from `output`.

  int64_t Start(int64_t position) const { return position * stride - pad; }
  int64_t Span() const { return (taps - 1) * dilation + 1; }

  // The taps [FirstTap, EndTap) of the window that begins at `start` lie inside the input.
  int64_t FirstTap(int64_t start) const {
    return start >= 0 ? 0 : std::min(taps, (dilation - 1 - start) / dilation);
  }
  int64_t EndTap(int64_t start) const {
    return start + Span() <= input ? taps : std::max<int64_t>(0, (input - start + dilation - 1) / dilation);
  }

  bool IsIdentity() const { return taps == 1 && stride == 1 && pad == 0 && input == output; }
};

// A one-dimensional window has the default `height`.
struct Window {
  WindowAxis height;
  WindowAxis width;

  int64_t Taps() const { return height.taps * width.taps; }
  int64_t InputPixels() const { return height.input * width.input; }
  int64_t OutputPixels() const { return height.output * width.output; }
  bool IsIdentity() const { return height.IsIdentity() && width.IsIdentity(); }
};

// Channels-last images, one after another, and where their windows' results go. Strides are the distances
// between pixels, so either side can be some of the channels of a wider tensor. The two must not overlap.
struct WindowedImages {
  Window window;
  int64_t channels = 0;  // Of the input.
  const float* input = nullptr;
  int64_t input_stride = 0;
  float* output = nullptr;
  int64_t output_stride = 0;

  const float* InputImage(int64_t image) const { return input + image * window.InputPixels() * input_stride; }
};

}  // namespace graphweld::kernels
