// Where the windows of a convolution or a pool lie, whichever attributes say so. Everything here throws
// kInput on attributes that cannot run.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ops/schema/op.h"

namespace graphweld {

// One spatial axis. Tap t of output position o reads input position o * stride - pad_before + t * dilation.
// For ConvTranspose and MaxUnpool it is the reverse: tap t of input position o is written to that output
// position, and `pad_after` is negative where the output runs on past the last tap.
struct SlidingAxis {
  int64_t input = 1, output = 1;
  int64_t taps = 1, stride = 1, dilation = 1;
  // With ceil_mode the last window may reach past `pad_after`; count_include_pad does not count that part.
  int64_t pad_before = 0, pad_after = 0;

  int64_t Span() const { return (taps - 1) * dilation + 1; }
};
using SlidingWindow = std::vector<SlidingAxis>;

// For Conv, ConvTranspose, their quantized and deformable kin, the pools (global ones too) and MaxUnpool.
// `input` is [N, C, spatial...]; `weights` are the dimensions of a convolution's weights, and are checked
// against the input's channels and the groups.
SlidingWindow WindowOf(const Op& op, const Dims& input, const Dims& weights = {});

// The output's spatial dimensions for symbolic ones of the input. `kernel` has the taps along each axis.
Shape WindowOutputs(const Op& op, std::span<const Expr> lengths, std::span<const int64_t> kernel);

// What is added before each spatial axis, then after each; empty when auto_pad or output_shape makes it
// depend on the input's size.
std::optional<std::vector<int64_t>> FixedPadsOf(const Op& op, std::span<const int64_t> kernel);

// The same window with input and output exchanged.
SlidingWindow Reversed(SlidingWindow window);

struct WindowSizes {
  explicit WindowSizes(const SlidingWindow& window);
  int64_t input = 1, output = 1, taps = 1;  // Products over the axes.
};

// For each tap of the window at a row-major output position, the row-major input position that it reads, or
// one of these:
inline constexpr int64_t kInPadding = -1, kPastPadding = -2;
void TapOffsets(const SlidingWindow& window, int64_t position, std::vector<int64_t>& offsets);

}  // namespace graphweld
