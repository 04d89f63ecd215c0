// What is remembered of a tensor over the samples. NaN and infinities are left out of all of it.
#pragma once

#include <cstdint>
#include <vector>

#include "support/tensor.h"

namespace graphweld::precision {

struct ChannelStatistics {
  // The channels are followed by `trailing_axes` axes. A tensor with another number of channels is ignored.
  void Add(const Tensor& tensor, int trailing_axes);

  int64_t channels() const { return std::ssize(lowest); }
  double MeanSquare(int64_t channel) const { return squares[channel] / static_cast<double>(count); }
  double Variance(int64_t channel) const;

  int64_t count = 0;                   // Of each channel's elements.
  std::vector<float> lowest, highest;  // The range includes 0.
  std::vector<double> sums, squares;
};

// Counts by the leading bits of each float, so that bins are 6% wide or less at any magnitude, and no range
// has to be known beforehand.
class Histogram {
 public:
  struct Bin {
    double middle, edge;  // Magnitudes; the edge is the greater one.
    int64_t count;
  };

  void Add(const Tensor& tensor);
  // The bins of one sign that hold anything but zeros, the greatest magnitude first.
  std::vector<Bin> Bins(bool negative) const;
  // The standard deviation of the tensors' greatest magnitudes, over their mean.
  double SpreadOfExtremes() const;
  int64_t tensors() const { return tensors_; }

 private:
  std::vector<int64_t> counts_;
  int64_t tensors_ = 0;
  double extremes_ = 0, squared_extremes_ = 0;
};

float LargestMagnitude(const Tensor& tensor);
// The same, but infinite if the tensor holds NaN or an infinity.
float LargestMagnitudeOrInfinity(const Tensor& tensor);

}  // namespace graphweld::precision
