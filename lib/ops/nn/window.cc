#include "ops/nn/window.h"

#include <algorithm>
#include <string>
#include <utility>

#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

constexpr int64_t kMaxTaps = int64_t{1} << 28;

// An attribute with `count` numbers, none below `lowest`, which is also the default.
Dims ListOf(const Op& op, std::string_view name, size_t count, int64_t lowest) {
  Dims list = op.FindInts(name).value_or(Dims{});
  if (list.empty()) list.assign(count, lowest);
  Require(list.size() == count, name, " has ", list.size(), " entries where ", count, " are needed");
  for (int64_t entry : list) {
    Require(entry >= lowest && entry <= kMaxDimension, name, " cannot hold ", entry);
  }
  return list;
}

// ONNX's inference and ONNX Runtime round towards zero, so a pool's window that overhangs the input by less
// than its stride still gives one element.
Expr TruncatedQuotient(const Expr& room, int64_t stride) {
  const Expr floor = FloorDiv(room, stride);
  if (stride == 1 || room.Range().low >= 0) return floor;
  return Max(floor, room.Range().low > -stride ? Expr(0) : Min(CeilDiv(room, Expr(stride)), 0));
}

// The attributes of a window, and the arithmetic on them.
class WindowRule {
 public:
  WindowRule(const Op& op, std::span<const int64_t> kernel)
      : transposed_(op.node().op == "ConvTranspose" || op.node().op == "MaxUnpool"),
        pools_(op.node().op.ends_with("Pool")),
        ceil_mode_(op.FindInt("ceil_mode").value_or(0) != 0),
        auto_pad_(op.String("auto_pad")) {
    const size_t rank = kernel.size();
    Require(auto_pad_.empty() || auto_pad_ == "NOTSET" || auto_pad_ == "VALID" || is_same(),
            "unknown auto_pad '", auto_pad_, "'");
    const Dims strides = ListOf(op, "strides", rank, 1), dilations = ListOf(op, "dilations", rank, 1);
    const Dims pads = auto_pad_ == "VALID" ? Dims(2 * rank) : ListOf(op, "pads", 2 * rank, 0);
    extra_ = ListOf(op, "output_padding", rank, 0);
    for (size_t i = 0; i < rank; ++i) {
      Require(kernel[i] >= 1 && kernel[i] <= kMaxDimension, "a kernel cannot have ", kernel[i], " taps");
      axes_.push_back({.taps = kernel[i],
                       .stride = strides[i],
                       .dilation = dilations[i],
                       .pad_before = pads[i],
                       .pad_after = pads[rank + i]});
    }
    if (op.node().op != "ConvTranspose") return;
    output_shape_ = op.FindInts("output_shape").value_or(Dims{});
    if (output_shape_.size() == rank + 2)
      output_shape_.erase(output_shape_.begin(), output_shape_.begin() + 2);
    Require(output_shape_.empty() || output_shape_.size() == rank, "output_shape has the wrong length");
  }

  bool is_same() const { return auto_pad_ == "SAME_UPPER" || auto_pad_ == "SAME_LOWER"; }
  // With stride 1, and in every transposed window, the SAME modes add the same padding to any input.
  bool HasFixedPads(int axis) const {
    return output_shape_.empty() && (!is_same() || transposed_ || axes_[axis].stride == 1);
  }

  Expr Output(int index, const Expr& input) const {
    const SlidingAxis& axis = axes_[index];
    if (!output_shape_.empty()) return output_shape_[index];
    if (transposed_) {
      const int64_t cut = is_same() ? std::max<int64_t>(0, axis.Span() + extra_[index] - axis.stride)
                                    : axis.pad_before + axis.pad_after;
      return (input - 1) * axis.stride + (axis.Span() + extra_[index] - cut);
    }
    if (is_same()) return CeilDiv(input, Expr(axis.stride));
    const Expr room = input + (axis.pad_before + axis.pad_after - axis.Span());
    if (!ceil_mode_) return (pools_ ? TruncatedQuotient(room, axis.stride) : FloorDiv(room, axis.stride)) + 1;
    const Expr windows = CeilDiv(room, Expr(axis.stride)) + 1;
    if (axis.pad_after + axis.stride <= axis.Span()) return windows;
    // A last window that would start in the padding after the input is dropped.
    return Max(windows - 1, Min(windows, CeilDiv(input + axis.pad_before, Expr(axis.stride))));
  }

  SlidingAxis Resolve(int index, int64_t input) const {
    SlidingAxis axis = axes_[index];
    axis.input = input;
    axis.output = Output(index, input).constant().value_or(-1);
    if (transposed_) {
      const int64_t excess = CheckedMultiply(input - 1, axis.stride) + axis.Span() - axis.output;
      if (is_same() || !output_shape_.empty()) axis.pad_before = Before(excess + extra_[index]);
      axis.pad_after = excess - axis.pad_before;
    } else if (is_same()) {
      const int64_t total = std::max<int64_t>(0, (axis.output - 1) * axis.stride + axis.Span() - input);
      axis.pad_before = Before(total);
      axis.pad_after = total - axis.pad_before;
    }
    return axis;
  }

 private:
  int64_t Before(int64_t total) const {
    return std::max<int64_t>(0, auto_pad_ == "SAME_UPPER" ? total / 2 : total - total / 2);
  }

  bool transposed_, pools_, ceil_mode_;
  std::string auto_pad_;
  SlidingWindow axes_;
  Dims extra_, output_shape_;
};

// A pool may give an empty result.
void RequireWindowFits(const Op& op, const Expr& input, const Expr& output) {
  if (!ProvenLess(output, input == 0 || op.node().op.ends_with("Pool") ? 0 : 1)) return;
  Fail(ErrorKind::kInput, "the window does not fit an axis of length ", input.ToString());
}

Dims KernelOf(const Op& op, const Dims& input, const Dims& weights) {
  const Dims stated = op.FindInts(op.node().op == "Col2Im" ? "block_shape" : "kernel_shape").value_or(Dims{});
  if (weights.empty()) return stated;
  Require(weights.size() == input.size(), "the weights ", ListText(weights), " do not fit the input ",
          ListText(input));
  const Dims kernel(weights.begin() + 2, weights.end());
  Require(stated.empty() || stated == kernel, "kernel_shape differs from the weights ", ListText(weights));
  const int64_t groups = op.Int("group");
  const bool fits =
      groups >= 1 && weights[0] % groups == 0 &&
      input[1] == (op.node().op == "ConvTranspose" ? weights[0] : CheckedMultiply(weights[1], groups));
  Require(fits, "the weights ", ListText(weights), " in ", groups, " group(s) do not fit ", input[1],
          " channels");
  return kernel;
}

}  // namespace

SlidingWindow WindowOf(const Op& op, const Dims& input, const Dims& weights) {
  Require(input.size() >= 2, "the input needs a batch and a channel axis");
  SlidingWindow window;
  if (op.node().op.starts_with("Global")) {
    for (size_t i = 2; i < input.size(); ++i) window.push_back({.input = input[i], .taps = input[i]});
    return window;
  }
  const Dims kernel = KernelOf(op, input, weights);
  Require(kernel.size() + 2 == input.size(), "the kernel ", ListText(kernel), " does not fit the input ",
          ListText(input));
  if (CheckedProduct(kernel) > kMaxTaps)
    Fail(ErrorKind::kLimit, "the kernel ", ListText(kernel), " is too large");
  const WindowRule rule(op, kernel);
  for (size_t i = 0; i < kernel.size(); ++i) {
    window.push_back(rule.Resolve(static_cast<int>(i), input[i + 2]));
    RequireWindowFits(op, window[i].input, window[i].output);
  }
  return window;
}

Shape WindowOutputs(const Op& op, std::span<const Expr> lengths, std::span<const int64_t> kernel) {
  Require(kernel.size() == lengths.size(), "the kernel ", ListText(kernel), " does not fit ", lengths.size(),
          " spatial axes");
  const WindowRule rule(op, kernel);
  Shape outputs;
  for (size_t i = 0; i < kernel.size(); ++i) {
    outputs.push_back(rule.Output(static_cast<int>(i), lengths[i]));
    RequireWindowFits(op, lengths[i], outputs[i]);
  }
  return outputs;
}

std::optional<std::vector<int64_t>> FixedPadsOf(const Op& op, std::span<const int64_t> kernel) {
  const WindowRule rule(op, kernel);
  const int rank = static_cast<int>(kernel.size());
  Dims pads(2 * kernel.size());
  for (int i = 0; i < rank; ++i) {
    if (!rule.HasFixedPads(i)) return std::nullopt;
    const SlidingAxis axis = rule.Resolve(i, 1);
    pads[i] = axis.pad_before;
    pads[rank + i] = axis.pad_after;
  }
  return pads;
}

SlidingWindow Reversed(SlidingWindow window) {
  for (SlidingAxis& axis : window) std::swap(axis.input, axis.output);
  return window;
}

WindowSizes::WindowSizes(const SlidingWindow& window) {
  for (const SlidingAxis& axis : window) {
    input = CheckedMultiply(input, axis.input);
    output = CheckedMultiply(output, axis.output);
    taps = CheckedMultiply(taps, axis.taps);
  }
}

// Works from the last axis outwards: each step repeats the offsets so far once for every tap of the next
// axis.
void TapOffsets(const SlidingWindow& window, int64_t position, std::vector<int64_t>& offsets) {
  offsets.assign(1, 0);
  int64_t pitch = 1;
  for (auto axis = window.rbegin(); axis != window.rend(); ++axis) {
    const int64_t start = position % axis->output * axis->stride - axis->pad_before;
    const auto inner = static_cast<int64_t>(offsets.size());
    offsets.resize(inner * axis->taps);
    for (int64_t tap = axis->taps - 1; tap >= 0; --tap) {
      const int64_t at = start + tap * axis->dilation;
      const bool inside = at >= 0 && at < axis->input;
      const int64_t outside = at < axis->input + axis->pad_after ? kInPadding : kPastPadding;
      for (int64_t i = 0; i < inner; ++i) {
        const int64_t rest = offsets[i];
        offsets[tap * inner + i] = !inside ? std::min(outside, rest) : rest < 0 ? rest : at * pitch + rest;
      }
    }
    position /= axis->output;
    pitch *= axis->input;
  }
}

}  // namespace graphweld
