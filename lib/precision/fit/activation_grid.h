// The 256 values that an activation is rounded to.
#pragma once

#include <cstdint>

#include "precision/measure/statistics.h"
#include "precision/structure/placement.h"

namespace graphweld::precision {

// A byte stands for scale * (byte - zero_point).
struct ActivationGrid {
  float scale = 1;
  int zero_point = 0;

  static ActivationGrid Covering(double low, double high);  // And 0.
};

// The range for which rounding and clipping together cost least. Clipping what is not `live` costs nothing.
ActivationGrid FitGrid(const Histogram& histogram, const LiveInterval& live);

Tensor RoundedTo(const ActivationGrid& grid, const Tensor& tensor);
// As DynamicQuantizeLinear does it.
Tensor RoundedToOwnRange(const Tensor& tensor);
// As runtimes do it to multiply by weights in blocks: each block along the last axis gets int8 and a scale.
Tensor RoundedInBlocks(const Tensor& tensor, int64_t block_size);

}  // namespace graphweld::precision
