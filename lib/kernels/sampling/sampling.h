// The arithmetic of detectors and of audio front ends: pixels between pixels, overlaps of boxes, and Fourier
// transforms.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/target.h"

namespace graphweld::kernels {

// A row or a column of a channels-last image, and its weight in a sample.
struct AxisTap {
  int64_t offset = 0;  // In floats.
  float weight = 0;
};

// The pixels where some rows and columns cross, each with the product of their weights.
struct Footprint {
  const float* image = nullptr;
  std::span<const AxisTap> rows, columns;
};

// The corners of a box, the lower ones first.
struct BoxCorners {
  float low[2], high[2];
  float Area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

// Boxes as five rows, `stride` apart: the four coordinates of BoxCorners, and the areas.
struct BoxRows {
  float* data = nullptr;
  int64_t stride = 0;
  int64_t count = 0;
};

struct SamplingKernels {
  // For each channel, the sum or the largest of the weighted pixels. Without pixels, zeros.
  void (*sum_pixels)(const Footprint& pixels, int64_t channels, float* out);
  void (*max_pixels)(const Footprint& pixels, int64_t channels, float* out);

  // Whether the intersection over union with one of `others` is above `threshold`, which is not negative.
  bool (*overlaps_any)(const BoxCorners& box, const BoxRows& others, float threshold);

  // The forward transforms of `lanes` signals at once, each as [length][real, imaginary][lanes] and aligned
  // to a vector. `roots` holds exp(-2 pi i k / length) for each k, as pairs. Overwrites both `signals` and
  // `spare`, and returns the one that has the spectra.
  double* (*fourier)(int64_t length, const double* roots, double* signals, double* spare);
  int64_t lanes;  // Of doubles.
};

const SamplingKernels& SamplingKernelsFor(Target target);

}  // namespace graphweld::kernels
