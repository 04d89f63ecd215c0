// Reading an image between its pixels.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace graphweld {

enum class Interpolation { kNearest, kLinear, kCubic };
// What lies outside the image: zeros, the nearest pixel, or the image mirrored at the outer edges of its last
// pixels or at their centres.
enum class Outside { kZeros, kBorder, kMirrorAtEdges, kMirrorAtCentres };

struct WeightedPixel {
  int64_t offset;  // Row-major.
  double weight;
};

// The pixels that give the value at `point`, which has a coordinate in pixels for each of `lengths`.
std::vector<WeightedPixel> PixelsAt(std::span<const double> point, std::span<const int64_t> lengths,
                                    Interpolation interpolation, Outside outside);

double WeightedSum(std::span<const WeightedPixel> pixels, const double* plane);

}  // namespace graphweld
