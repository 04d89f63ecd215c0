// A convolution with the neighbours that it absorbs, and the layers that compute it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "executor/lower/conv/layer.h"
#include "executor/lower/product/epilogue.h"
#include "executor/lower/product/weights.h"
#include "kernels/conv/grouped.h"
#include "ops/nn/window.h"

namespace graphweld {

// activation(x * scale + shift) by channel, before a 1x1 convolution.
struct InputScaling {
  std::vector<float> scale, shift;  // Constants, as from a BatchNormalization,
  const Value* gate = nullptr;      // or a scale for each image, as from squeeze-and-excite.
  kernels::Activation activation;

  explicit operator bool() const { return !scale.empty() || gate != nullptr; }
};

struct ChannelAffine {
  std::vector<double> scale, shift;
};
// What a BatchNormalization of `input` does to each channel, if its parameters are constants.
std::optional<ChannelAffine> AffineOfBatchNormalization(const Node& node, const Value& input);

// epilogue(conv(scaling(input)))
struct Convolution {
  LayerShape shape;
  int64_t groups = 1;
  const Value* input = nullptr;
  InputScaling scaling;
  Weights weights;                          // [filter][channel of its group][tap], once arranged.
  const Value* computed_weights = nullptr;  // In place of `weights` when they are no constant.
  Epilogue epilogue;
  std::vector<const Node*> nodes;  // The Conv and its scaling.

  int64_t Depth() const { return shape.window.Taps() * shape.channels / groups; }
  kernels::Groups GroupSizes() const { return {groups, shape.channels / groups, shape.filters / groups}; }
  std::string Name(std::string_view algorithm) const;  // "conv3x3+add+relu"
};

kernels::Window KernelWindow(const SlidingWindow& window);

// The convolution that begins with `node`: a Conv, or the scaling before one. Its input need not be ready.
std::optional<Convolution> MatchConvolution(const Lowering& lowering, const Node& node);

enum class Algorithm { kGemm, kDepthwise, kWinograd2, kWinograd4, kGrouped };

// Those that can compute the convolution, the fastest by estimate first. Threads play no part, since the
// algorithms round differently.
std::vector<Algorithm> AlgorithmsFor(const Convolution& convolution, kernels::Target target);

// Offers the algorithms to tuning, and packs the weights for the one chosen.
Algorithm ChooseAlgorithm(Lowering& lowering, const Convolution& convolution);
LayerPointer MakeLayer(Lowering& lowering, const Convolution& convolution, Algorithm algorithm);

LayerPointer MakeGemmLayer(Lowering& lowering, const Convolution& convolution);
LayerPointer MakeDepthwiseLayer(Lowering& lowering, const Convolution& convolution);
LayerPointer MakeGroupedLayer(Lowering& lowering, const Convolution& convolution);
LayerPointer MakeWinogradLayer(Lowering& lowering, const Convolution& convolution, int tile);

// With few channels, a tap is too short a run for the GEMM. In a dense copy of the input that holds the
// padding of its rows, a whole row of taps is one run.
bool WantsStaging(const Convolution& convolution);
// The layer that makes this copy from the input as it lies, and the convolution that reads it.
LayerPointer MakeStagingLayer(Lowering& lowering, const Convolution& convolution);
Convolution AfterStaging(Convolution convolution);

}  // namespace graphweld
