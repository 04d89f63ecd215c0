#include "verify/magnitudes.h"

#include <cmath>
#include <numeric>

namespace graphweld {
namespace {

constexpr int kGapExponents = 8;  // A factor of 256 with no element in between parts two groups.
constexpr double kStrayShare = 0.01;

}  // namespace

void MagnitudeGroups::Form(double share) {
  const int end =
      kExponents - 1;  // The first exponent is that of zero, and the last that of infinity and NaN.
  const int64_t total = std::accumulate(counts_.begin() + 1, counts_.begin() + end, int64_t{0});
  bool has_main = false;
  for (int first = 1; first < end; ++first) {
    if (counts_[first] == 0) continue;
    int last = first;
    int64_t count = 0;
    for (int exponent = first; exponent < end && exponent <= last + kGapExponents; ++exponent) {
      if (counts_[exponent] == 0) continue;
      last = exponent;
      count += counts_[exponent];
      groups_[exponent] = size();
    }
    if (!has_main && count >= kStrayShare * total) {
      has_main = true;
      groups_[0] = groups_[end] = size();
    }
    int typical = first;
    for (int64_t below = counts_[first]; below < share * count;) below += counts_[++typical];
    scales_.push_back(std::ldexp(1.0, typical - 1022));
    first = last;
  }
  if (scales_.empty()) scales_.push_back(0);
}

}  // namespace graphweld
