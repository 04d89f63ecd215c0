// Arithmetic on the constant weights of a linear layer: Conv, ConvTranspose, Gemm or MatMul.
// The weights may have other readers, so each result is a new tensor. Everything here throws a Refusal.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"
#include "rewrite/language/rule_value.h"

namespace graphweld {

class Layer {
 public:
  explicit Layer(const Node& node);

  Value* weights() const { return node_.input(1); }
  // Channels.
  int64_t inputs() const { return groups_ * group_inputs_; }
  int64_t outputs() const { return groups_ * group_outputs_; }
  int channel_axis_from_end() const { return channel_axis_from_end_; }  // 1 is the last axis.

  // The weights with one factor for each channel.
  Tensor ScaleOutputs(std::span<const double> factors) const;
  Tensor ScaleInputs(std::span<const double> factors) const;
  // What each output channel gains when each input channel is raised by a constant, away from any border.
  // Refuses constants so large that the layer's sums would lose the data beside them.
  std::vector<double> Response(std::span<const double> values) const;

 private:
  Tensor Scale(std::span<const double> factors, bool of_outputs) const;
  template <typename T>
  double ScaleInto(T* weights, std::span<const double> factors, bool of_outputs) const;

  const Node& node_;
  Tensor weights_;  // As [group][output][input][tap], or with `inputs_first_` as [group][input][output][tap].
  bool inputs_first_ = false;
  int64_t groups_ = 1, group_inputs_ = 0, group_outputs_ = 0, taps_ = 1;
  int channel_axis_from_end_ = 1;
};

// One number for each channel, from a constant that varies along no other axis when it is broadcast.
std::vector<double> AlongAxis(const Numbers& constant, int axis_from_end, int64_t channels);

}  // namespace graphweld
