// Where RoiAlign samples a region.
#pragma once

#include <cstdint>

#include "ops/schema/op.h"

namespace graphweld {

inline constexpr int kMostBinSamples = 4096;  // Along one axis.

// A region along one axis, in pixels.
struct RegionAxis {
  double SampleAt(int64_t bin, int sample) const {
    return start + (static_cast<double>(bin) + (sample + 0.5) / samples) * bin_size;
  }

  double start = 0, bin_size = 0;
  int samples = 0;  // In each bin.
};

// The attributes of a RoiAlign. Throws kInput on an unknown mode.
struct RoiSampling {
  explicit RoiSampling(const Op& op);
  // From two corners as they are stored. Throws kInput or kLimit for a region beyond any image.
  RegionAxis Along(double near, double far, int64_t bins) const;

  double scale;
  int64_t ratio;
  bool half_pixel, averages;
};

}  // namespace graphweld
