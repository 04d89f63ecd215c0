#include "kernels/peak.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <vector>

#define GRAPHWELD_DOT_PRODUCT_TARGETS
#include "kernels/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/peak.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/integer/dot-inl.h"
#include "kernels/simd/lanes-inl.h"

#ifndef GRAPHWELD_KERNELS_PEAK_PROBES_
#define GRAPHWELD_KERNELS_PEAK_PROBES_
namespace graphweld::kernels {
// Each probe leaves its sum in *result, so that the compiler keeps the work.
struct Probes {
  int64_t (*multiply_add)(int64_t rounds, volatile float* result);  // Returns the operations done.
  int64_t (*integer_multiply_add)(int64_t rounds, volatile float* result);
  void (*read)(const float* data, int64_t count, volatile float* result);
};
}  // namespace graphweld::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

int64_t MultiplyAdd(int64_t rounds, volatile float* result) {
  constexpr int kChains = 14;  // With the two operands, all of 16 registers.
  const Floats factor = hn::Set(kFloats, *result + 0.5f), addend = hn::Set(kFloats, *result + 1);
  Floats sums[kChains];
  HWY_UNROLL(16)
  for (int i = 0; i < kChains; ++i) sums[i] = hn::Set(kFloats, static_cast<float>(i));
  for (int64_t round = 0; round < rounds; ++round) {
    HWY_UNROLL(16)
    for (Floats& sum : sums) sum = hn::MulAdd(sum, factor, addend);
  }
  Floats total = hn::Zero(kFloats);
  HWY_UNROLL(16)
  for (const Floats& sum : sums) total = hn::Add(total, sum);
  *result = hn::ReduceSum(kFloats, total);
  return rounds * kChains * kLanes * 2;
}

int64_t IntegerMultiplyAdd(int64_t rounds, volatile float* result) {
  constexpr int kChains = 14;
  using Dot = integer::FastestDot;
  const Dot::Weights weights = hn::Set(Dot::WeightTag(), static_cast<Dot::Weight>(*result + 3));
  integer::Sums sums[kChains];
  HWY_UNROLL(16)
  for (int i = 0; i < kChains; ++i) sums[i] = hn::Set(integer::kSums, i + 1);
  for (int64_t round = 0; round < rounds; ++round) {
    // Each sum is its own factor, so that no product can be moved out of the loop.
    HWY_UNROLL(16)
    for (integer::Sums& sum : sums) sum = Dot::Add(hn::BitCast(Dot::FactorTag(), sum), weights, sum);
  }
  integer::Sums total = hn::Zero(integer::kSums);
  HWY_UNROLL(16)
  for (const integer::Sums& sum : sums) total = hn::Xor(total, sum);
  *result = static_cast<float>(hn::ReduceMax(integer::kSums, total));
  return rounds * kChains * kLanes * Dot::kTerms * 2;
}

// Four streams, as the one-row product has.
void Read(const float* data, int64_t count, volatile float* result) {
  const int64_t quarter = count / 4;
  Floats total = hn::Zero(kFloats);
  for (int64_t i = 0; i + kLanes <= quarter; i += kLanes) {
    const auto load = [&](int part) HWY_ATTR { return hn::LoadU(kFloats, data + part * quarter + i); };
    total = hn::Add(total, hn::Add(hn::Add(load(0), load(1)), hn::Add(load(2), load(3))));
  }
  *result = hn::ReduceSum(kFloats, total);
}

}  // namespace

constexpr Probes kProbes = {MultiplyAdd, IntegerMultiplyAdd, Read};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {
namespace {

const Probes& ProbesFor(Target target) { GRAPHWELD_RETURN_TABLE(target, kProbes); }

// The most that `work`, which returns how much it did, does in a nanosecond.
template <class Work>
double BestRate(int trials, Work work) {
  double best = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    const auto amount = static_cast<double>(work());
    const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
    best = std::max(best, amount / elapsed.count());
  }
  return best;
}

}  // namespace

double MeasurePeakGflops(Target target) {
  return BestRate(20, [&] {
    volatile float result = 0;
    return ProbesFor(target).multiply_add(200'000, &result);
  });
}

double MeasurePeakIntegerGops(Target target) {
  return BestRate(20, [&] {
    volatile float result = 0;
    return ProbesFor(target).integer_multiply_add(100'000, &result);
  });
}

double MeasureBandwidth(Target target) {
  constexpr int64_t kBytes = 96 << 20;
  const std::vector<float> buffer(kBytes / sizeof(float), 1.0f);
  return BestRate(3, [&] {
    volatile float result = 0;
    ProbesFor(target).read(buffer.data(), std::ssize(buffer), &result);
    return kBytes;
  });
}

}  // namespace graphweld::kernels
#endif
