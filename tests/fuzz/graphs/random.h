// Seeded choices that do not depend on the standard library's distributions.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "support/error.h"

namespace graphweld::fuzz {

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  int64_t Int(int64_t low, int64_t high) {
    Require(low <= high, "nothing to choose from");
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }
  double Real(double low, double high) {
    return low + (high - low) * static_cast<double>(engine_() >> 11) * 0x1p-53;
  }
  bool Chance(double probability = 0.5) { return Real(0, 1) < probability; }

  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Int(0, std::ssize(choices) - 1)];
  }
  template <typename T>
  T Pick(const std::vector<T>& choices) {
    return choices[Int(0, std::ssize(choices) - 1)];
  }

  std::vector<int64_t> Draws(int64_t count, int64_t low, int64_t high) {
    std::vector<int64_t> values(count);
    for (int64_t& value : values) value = Int(low, high);
    return values;
  }
  std::vector<int64_t> Permutation(int64_t count) {
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    for (int64_t i = 1; i < count; ++i) std::swap(order[i], order[Int(0, i)]);
    return order;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace graphweld::fuzz
