// A function of one element that a kernel applies to its results before they leave the cache.
#pragma once

#include <cstdint>
#include <limits>

namespace graphweld::kernels {

enum class ActivationKind : uint8_t {
  kNone,
  kClamp,        // min(max(x, alpha), beta)
  kLeakyRelu,    // x < 0 ? alpha * x : x
  kSigmoid,      // 1 / (1 + exp(-x))
  kTanh,         // tanh(x)
  kSilu,         // x * sigmoid(alpha * x)
  kHardSigmoid,  // min(max(alpha * x + beta, 0), 1)
  kHardSwish,    // x * min(max(alpha * x + beta, 0), 1)
  kGeluErf,      // x / 2 * (1 + erf(x / sqrt(2)))
  kGeluTanh,     // x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))
};

// Every kind turns NaN into NaN.
struct Activation {
  ActivationKind kind = ActivationKind::kNone;
  float alpha = 0;
  float beta = 0;

  static constexpr Activation Clamp(float low, float high) { return {ActivationKind::kClamp, low, high}; }
  static constexpr Activation Relu() { return Clamp(0, std::numeric_limits<float>::infinity()); }
  static constexpr Activation Silu() { return {ActivationKind::kSilu, 1}; }
  static constexpr Activation HardSwish() { return {ActivationKind::kHardSwish, 1.0f / 6, 0.5f}; }

  bool operator==(const Activation&) const = default;
};

}  // namespace graphweld::kernels
