#include "verify/extremes.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

namespace graphweld {
namespace {

// A larger tensor is made of runs from this many draws, which is many times as fast as drawing each element.
// The length of a run is prime, so that runs do not line up with rows.
constexpr int64_t kDraws = 4096, kRun = 37;
constexpr double kLargeScale = 1e6;
constexpr double kLargeIntegerScale = 1e10;  // Past 32 bits.

}  // namespace

std::span<const ValuePattern> ValuePatterns() {
  using enum ValuePattern::Kind;
  static constexpr ValuePattern kPatterns[] = {
      {"normal values"},
      {"values near 1e-6", kNormal, 1e-6},
      {"values near 1e6", kNormal, kLargeScale},
      {"values near 30", kNormal, 30},
      {"values near 1e-3", kNormal, 1e-3},
      {"values around 1000", kNormal, 1, 1e3},
      {"positive values near 1e-6", kPositive, 1e-6},
      {"positive values near 1e3", kPositive, 1e3},
      {"values around -1000", kNormal, 1, -1e3},
      {"zeros", kNormal, 0},
      {"ties", kTies},
      {"NaN", kNan},
  };
  return kPatterns;
}

Tensor FillPattern(const ValuePattern& pattern, ElementType type, const Dims& dims, uint64_t seed,
                   bool is_half, std::span<const double> thresholds) {
  double scale = pattern.scale, offset = pattern.offset;
  if (!IsFloat(type)) {
    scale = scale == kLargeScale ? kLargeIntegerScale : 3 * scale;
  } else if (is_half && scale > 0) {
    scale = std::clamp(scale, 3e-2, 30.0);
    offset = std::clamp(offset, -8.0, 8.0);
  }
  Tensor tensor(type, dims);
  std::mt19937_64 random(seed);
  std::normal_distribution<double> normal;
  std::vector<double> draws(std::min(tensor.size(), kDraws));
  for (double& value : draws) {
    value = normal(random) * scale;
    if (pattern.kind == ValuePattern::kPositive) value = std::abs(value);
    if (pattern.kind == ValuePattern::kTies) value = std::round(3 * value) / 2;
    if (pattern.kind == ValuePattern::kTies && !thresholds.empty() && random() % 2 == 0)
      value = thresholds[random() % thresholds.size()];
    if (pattern.kind == ValuePattern::kNan && IsFloat(type) && random() % 3 == 0) value = NAN;
    value += offset;
  }
  Tensor drawn(type, {std::ssize(draws)});
  for (int64_t i = 0; i < drawn.size(); ++i)
    IsFloat(type) ? drawn.SetDouble(i, draws[i]) : drawn.SetInt(i, std::llround(draws[i]));
  const std::span<const std::byte> from = drawn.bytes();
  const std::span<std::byte> to = tensor.mutable_bytes();
  std::ranges::copy(from, to.begin());
  const size_t width = std::max<size_t>(from.size() / kDraws, 1), run = kRun * width;
  for (size_t done = from.size(); done < to.size(); done += run) {
    const size_t start = random() % (from.size() / width - kRun) * width;
    std::memcpy(&to[done], &from[start], std::min(run, to.size() - done));
  }
  return tensor;
}

}  // namespace graphweld
