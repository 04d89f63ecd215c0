#include "precision/fit/activation_grid.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace graphweld::precision {
namespace {

// Clipping errs to one side and at the features that matter most, so it costs this many times what rounding
// noise of the same size does.
constexpr double kClippingWeight = 8;
constexpr size_t kMostEnds = 96;  // Bins: at least six octaves.

// Where one side of a range could end, and the squared error of clipping there.
struct RangeEnd {
  double magnitude, clipping;
};

std::vector<RangeEnd> PossibleEnds(const std::vector<Histogram::Bin>& bins, double reach, double& count) {
  std::vector<RangeEnd> ends;
  for (size_t last = 0; last < bins.size(); ++last) {
    const bool is_dead = last + 1 < bins.size() && bins[last + 1].edge >= reach;
    if (bins[last].middle < reach) count += static_cast<double>(bins[last].count);
    if (is_dead || ends.size() == kMostEnds) continue;
    RangeEnd& end = ends.emplace_back(std::min(bins[last].edge, reach), 0);
    for (size_t i = 0; i < last; ++i)
      end.clipping +=
          static_cast<double>(bins[i].count) * std::pow(std::min(bins[i].middle, reach) - end.magnitude, 2);
  }
  if (ends.empty()) ends.push_back({0, 0});
  return ends;
}

// Other inputs will go past the samples' extremes: the further, the more those vary and the fewer they are.
// Clipping them costs far more than slightly wider steps do.
double HeadroomFor(const Histogram& histogram) {
  const auto samples = static_cast<double>(histogram.tensors());
  const double spread = std::max(histogram.SpreadOfExtremes(), 0.25 / samples);
  return 1 + std::min(2 * spread, 0.6) * std::min(1.0, 6 / std::sqrt(samples));
}

void RoundRun(const float* from, float* to, int64_t count, float scale, float lowest, float highest) {
  for (int64_t i = 0; i < count; ++i)
    to[i] = ((std::min(std::max(from[i] / scale, lowest), highest) + 0x1.8p23f) - 0x1.8p23f) * scale;
}

}  // namespace

ActivationGrid ActivationGrid::Covering(double low, double high) {
  low = std::min(low, 0.0), high = std::max(high, 0.0);
  if (high - low < 0x1p-100) return {};
  // Zero falls on a step, which may cost one. A grid must not reach past a Clip that it is to stand for.
  const double scale = (high - low) / (low < 0 && high > 0 ? 254 : 255) * (1 - 0x1p-20);
  return {static_cast<float>(scale), std::min(static_cast<int>(std::ceil(-low / scale)), 255)};
}

ActivationGrid FitGrid(const Histogram& histogram, const LiveInterval& live) {
  double count = 0;
  const double below = std::max(-live.low, 0.0f), above = std::max(live.high, 0.0f);
  const std::vector<RangeEnd> lows = PossibleEnds(histogram.Bins(true), below, count);
  const std::vector<RangeEnd> highs = PossibleEnds(histogram.Bins(false), above, count);
  const double headroom = HeadroomFor(histogram);
  ActivationGrid best;
  double least = INFINITY;
  for (const RangeEnd& low : lows) {
    for (const RangeEnd& high : highs) {
      const double step = (low.magnitude + high.magnitude) / 255;
      const double error = count * step * step / 12 + kClippingWeight * (low.clipping + high.clipping);
      if (error >= least) continue;
      least = error;
      best = ActivationGrid::Covering(-std::min(headroom * low.magnitude, below),
                                      std::min(headroom * high.magnitude, above));
    }
  }
  return best;
}

Tensor RoundedTo(const ActivationGrid& grid, const Tensor& tensor) {
  Tensor rounded(tensor.type(), tensor.dims());
  RoundRun(tensor.values<float>().data(), rounded.mutable_values<float>().data(), tensor.size(), grid.scale,
           static_cast<float>(-grid.zero_point), static_cast<float>(255 - grid.zero_point));
  return rounded;
}

Tensor RoundedToOwnRange(const Tensor& tensor) {
  if (tensor.size() == 0) return tensor;
  const auto [low, high] = std::ranges::minmax(tensor.values<float>());
  return std::isfinite(high - low) ? RoundedTo(ActivationGrid::Covering(low, high), tensor) : tensor;
}

Tensor RoundedInBlocks(const Tensor& tensor, int64_t block_size) {
  Tensor rounded(tensor.type(), tensor.dims());
  const std::span<const float> values = tensor.values<float>();
  for (int64_t row = 0; row < tensor.size(); row += tensor.dims().back()) {
    for (int64_t first = 0; first < tensor.dims().back(); first += block_size) {
      const std::span<const float> block =
          values.subspan(row + first, std::min(block_size, tensor.dims().back() - first));
      float largest = 0x1p-100f;
      for (const float value : block) largest = std::max(largest, std::abs(value));
      RoundRun(block.data(), &rounded.mutable_values<float>()[row + first], std::ssize(block), largest / 127,
               -127, 127);
    }
  }
  return rounded;
}

}  // namespace graphweld::precision
