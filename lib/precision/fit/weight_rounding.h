// Rounds a layer's weights to integers: scales chosen by the error that they cause, and each row's error
// passed on to the rows that can make up for it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "precision/fit/moments.h"
#include "precision/structure/layers.h"

namespace graphweld::precision {

struct WeightFormat {
  // For a layer of this precision. Without `full_range`, weights that multiply bytes stay within 64: the sum
  // of two products with 255 then fits the 16 bits that x86 has for it without VNNI.
  static WeightFormat For(const Layer& layer, Precision precision, const PrecisionOptions& options);

  int lowest = -127, highest = 127;
  // Blocks of this many rows have a scale and a zero point. With 0, each column has one scale.
  int64_t block_size = 0;

  bool operator==(const WeightFormat&) const = default;
};

// A weight stands for scale * (code - zero point).
struct RoundedWeights {
  WeightFormat format;
  // int8, uint8 or uint4. [depth, columns] for a product, unless its weights are tied; otherwise as stored.
  Tensor codes;
  Tensor scales;       // [columns] of float32, or [blocks, columns] of float16 where that holds them.
  Tensor zero_points;  // For blocks, like their scales and of the codes' type.
  // For each channel of the operand: the squared errors of all weights that multiply it.
  std::vector<double> channel_errors;
};

// `moments` may be null. If `least_scales` is not empty, it has a lower limit for each column's scale.
RoundedWeights RoundWeights(Machine& machine, const Layer& layer, const WeightFormat& format,
                            const Moments* moments, std::span<const float> least_scales = {});

// For each channel of the operand: the squares of all weights that multiply it.
std::vector<double> ChannelEnergies(const Layer& layer);

// The weights as they are stored, times a factor for each row of each group and one for each column.
Tensor ScaledWeights(const Layer& layer, std::span<const float> rows, std::span<const float> columns);

// Of float32 elements.
Tensor RoundedToFloat16(const Tensor& tensor);

}  // namespace graphweld::precision
