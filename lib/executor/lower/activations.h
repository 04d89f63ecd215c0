// Recognises the activations that kernels apply to their own results.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "executor/lower/lowering.h"
#include "kernels/activation.h"

namespace graphweld {

// The value of a float32 constant with one element.
std::optional<float> FloatScalarOf(const Value* value);

// What the node computes from its input 0, if it is a float32 Relu, Clip, LeakyRelu, Sigmoid, Tanh,
// HardSigmoid, HardSwish, Swish or Gelu with constant parameters.
std::optional<kernels::Activation> ActivationOf(const Node& node);

struct ActivationMatch {
  kernels::Activation activation;
  std::vector<const Node*> nodes;  // To be absorbed.
  const Value* result = nullptr;
};

// An activation that is all that reads `value`: one of the above, or x * Sigmoid(x), or x * HardSigmoid(x).
// Nothing when fusions are off.
std::optional<ActivationMatch> MatchActivation(const Lowering& lowering, const Value& value);

std::string_view NameOf(const kernels::Activation& activation);  // "relu", "silu", ...

}  // namespace graphweld
