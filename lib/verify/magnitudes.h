// The size against which each element's error is measured. Rounding errors follow the size of the sums, not
// of the element that is left of them, so small elements borrow the size of their neighbours in magnitude.
// Elements that lie far apart, as logits and the -1e9 that bans some of them do, form separate groups.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <vector>

namespace graphweld {

class MagnitudeGroups {
 public:
  void Count(double value) { ++counts_[ExponentOf(value)]; }
  // After the counting. A group's scale is the magnitude that this share of its elements stay under.
  void Form(double share);

  int size() const { return static_cast<int>(scales_.size()); }
  // Zeros, infinities and NaN go with the lowest group that is more than a few strays.
  int GroupOf(double value) const { return groups_[ExponentOf(value)]; }
  double ScaleOf(int group) const { return scales_[group]; }

 private:
  static constexpr int kExponents = 2048;
  static int ExponentOf(double value) { return std::bit_cast<uint64_t>(value) >> 52 & (kExponents - 1); }

  std::array<int64_t, kExponents> counts_{};
  std::array<uint8_t, kExponents> groups_{};
  std::vector<double> scales_;
};

}  // namespace graphweld
