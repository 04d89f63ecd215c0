// Reading an image between its pixels.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "ops/schema/op.h"

namespace graphweld {

enum class Interpolation { kNearest, kLinear, kCubic };
// What lies outside the image: zeros, the nearest pixel, or the image mirrored at the outer edges of its last
// pixels or at their centres.
enum class Outside { kZeros, kBorder, kMirrorAtEdges, kMirrorAtCentres };

struct WeightedPixel {
  int64_t offset;  // Row-major.
  double weight;
};

// The positions along one axis that give the value at `x`, without those that stand for zeros.
struct AxisSamples {
  std::span<const WeightedPixel> pixels() const { return {storage.data(), count}; }

  std::array<WeightedPixel, 4> storage;
  size_t count = 0;
};
AxisSamples SamplesAt(double x, int64_t length, Interpolation interpolation, Outside outside);

// The pixels that give the value at `point`, which has a coordinate in pixels for each of `lengths`.
std::vector<WeightedPixel> PixelsAt(std::span<const double> point, std::span<const int64_t> lengths,
                                    Interpolation interpolation, Outside outside);

double WeightedSum(std::span<const WeightedPixel> pixels, const double* plane);

// The attributes of a GridSample. Throws kInput on an unknown mode.
struct GridSampling {
  explicit GridSampling(const Op& op);
  // In pixels, from the grid's range of -1 to 1.
  double Coordinate(double stored, int64_t length) const {
    const auto pixels = static_cast<double>(length);
    return align_corners ? (stored + 1) / 2 * (pixels - 1) : ((stored + 1) * pixels - 1) / 2;
  }

  Interpolation interpolation;
  Outside outside;
  bool align_corners;
};

}  // namespace graphweld
