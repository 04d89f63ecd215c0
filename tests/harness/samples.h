// Seeded inputs for kernels, and comparing their results with references in double.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <vector>

namespace graphweld::kernels {

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

inline std::vector<float> NormalSamples(int64_t count, unsigned seed, float mean = 0, float deviation = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(mean, deviation);
  std::vector<float> samples(count);
  for (float& sample : samples) sample = normal(random);
  return samples;
}

// The largest |actual - expected| / (|expected| + floor). Infinite where NaNs or infinities differ.
inline double WorstError(const std::vector<float>& actual, const std::vector<double>& expected,
                         double floor) {
  double worst = actual.size() == expected.size() ? 0 : kInfinity;
  for (size_t i = 0; i < actual.size() && i < expected.size(); ++i) {
    if (actual[i] == static_cast<float>(expected[i]) || (std::isnan(actual[i]) && std::isnan(expected[i])))
      continue;
    const double error = std::abs(actual[i] - expected[i]) / (std::abs(expected[i]) + floor);
    worst = std::isnan(error) ? kInfinity : std::fmax(worst, error);
  }
  return worst;
}

}  // namespace graphweld::kernels
