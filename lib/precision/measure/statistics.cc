#include "precision/measure/statistics.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace graphweld::precision {
namespace {

constexpr int kBinShift = 19;  // Leaves the sign, the exponent and four bits.
constexpr uint32_t kBinsPerSign = 1u << (31 - kBinShift), kInfinityBits = 0x7f800000;

// Magnitudes are ordered as their bits are, and integers' maxima vectorize where floats' do not.
int32_t LargestBitsBelow(const Tensor& tensor, int32_t limit) {
  const std::byte* bytes = tensor.bytes().data();
  int32_t largest = 0;
  for (int64_t i = 0, size = tensor.size(); i < size; ++i) {
    int32_t bits;
    std::memcpy(&bits, bytes + i * sizeof bits, sizeof bits);
    bits &= 0x7fffffff;
    largest = std::max(largest, bits <= limit ? bits : 0);
  }
  return largest;
}

}  // namespace

void ChannelStatistics::Add(const Tensor& tensor, int trailing_axes) {
  if (tensor.size() == 0 || tensor.rank() <= trailing_axes) return;
  const int64_t width = tensor.dims()[tensor.rank() - 1 - trailing_axes];
  if (count == 0) {
    lowest = highest = std::vector<float>(width);
    sums = squares = std::vector<double>(width);
  }
  if (width != channels()) return;
  int64_t run = 1;
  for (int axis = tensor.rank() - trailing_axes; axis < tensor.rank(); ++axis) run *= tensor.dims()[axis];
  const std::span<const float> values = tensor.values<float>();
  for (const float* at = values.data(); at != values.data() + values.size();) {
    for (int64_t channel = 0; channel < width; ++channel) {
      float low = lowest[channel], high = highest[channel];
      double sum = 0, square = 0;
      for (const float* end = at + run; at != end; ++at) {
        const float value = std::isfinite(*at) ? *at : 0;
        low = std::min(low, value), high = std::max(high, value);
        sum += value, square += static_cast<double>(value) * value;
      }
      lowest[channel] = low, highest[channel] = high;
      sums[channel] += sum, squares[channel] += square;
    }
  }
  count += tensor.size() / width;
}

double ChannelStatistics::Variance(int64_t channel) const {
  const double mean = sums[channel] / static_cast<double>(count);
  return std::max(MeanSquare(channel) - mean * mean, 0.0);
}

void Histogram::Add(const Tensor& tensor) {
  counts_.resize(2 * kBinsPerSign);
  for (const float value : tensor.values<float>()) ++counts_[std::bit_cast<uint32_t>(value) >> kBinShift];
  const double extreme = LargestMagnitude(tensor);
  ++tensors_, extremes_ += extreme, squared_extremes_ += extreme * extreme;
}

double Histogram::SpreadOfExtremes() const {
  if (extremes_ == 0) return 0;
  return std::sqrt(
      std::max(static_cast<double>(tensors_) * squared_extremes_ / (extremes_ * extremes_) - 1, 0.0));
}

std::vector<Histogram::Bin> Histogram::Bins(bool negative) const {
  std::vector<Bin> bins;
  for (uint32_t bin = (kInfinityBits >> kBinShift) - 2; bin > 0 && !counts_.empty(); --bin) {
    const int64_t count = counts_[bin + (negative ? kBinsPerSign : 0)];
    const double from = std::bit_cast<float>(bin << kBinShift),
                 to = std::bit_cast<float>((bin + 1) << kBinShift);
    if (count > 0) bins.push_back({(from + to) / 2, to, count});
  }
  return bins;
}

float LargestMagnitude(const Tensor& tensor) {
  return std::bit_cast<float>(LargestBitsBelow(tensor, kInfinityBits - 1));
}

float LargestMagnitudeOrInfinity(const Tensor& tensor) {
  return std::bit_cast<float>(std::min<int32_t>(LargestBitsBelow(tensor, 0x7fffffff), kInfinityBits));
}

}  // namespace graphweld::precision
