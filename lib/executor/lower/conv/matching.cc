// Finds what a convolution absorbs.
#include <cmath>

#include "executor/lower/activations.h"
#include "executor/lower/conv/convolution.h"
#include "ops/schema/op.h"
#include "support/text.h"

namespace graphweld {
namespace {

// The other operand of a node with two, one of which is `value`.
const Value* Partner(const Node& node, const Value& value) {
  return node.input(node.input(0) == &value ? 1 : 0);
}

// The depthwise and Winograd kernels fuse these as well as any product does. The bias is the Conv's own.
constexpr kernels::EpilogueParts kPartsAfterConvolution =
    kernels::kFusesResidual | kernels::kFusesActivation | kernels::kFusesRescaling | kernels::kFusesAddend;

std::optional<Convolution> MatchConv(const Lowering& lowering, const Node& node) {
  if (!node.Is("Conv") || !IsImage(node.input(0))) return {};
  const Value *weights = node.input(1), *bias = node.input(2);
  if (!lowering.IsReady(*weights) || (bias != nullptr && !lowering.IsReady(*bias))) return {};
  const Op op(node);
  const Dims input = DimsOf(*node.input(0)), filters = DimsOf(*weights);
  if (bias != nullptr && DimsOf(*bias) != Dims{filters[0]}) return {};
  Convolution convolution = {
      .shape = {input[0], input[1], filters[0], KernelWindow(WindowOf(op, input, filters))},
      .groups = op.Int("group"),
      .input = node.input(0),
      .weights = Weights::Of(*weights),
      .epilogue = {.result = {node.output(), ChannelsLast(input.size())},
                   .columns = filters[0],
                   .bias = bias},
      .nodes = {&node}};
  if (!convolution.weights) convolution.computed_weights = weights;
  MatchEpilogue(lowering, kPartsAfterConvolution, Views::kStop, convolution.epilogue);
  return convolution;
}

// Whether `factor` broadcasts over `image` with one element for each channel of `images` images.
bool IsPerChannel(const Value& factor, const Value& image, int64_t images) {
  Dims dims = DimsOf(factor), expected(image.type.rank(), 1);
  expected[0] = images;
  expected[1] = DimsOf(image)[1];
  if (dims.size() + 1 == expected.size()) dims.insert(dims.begin(), 1);
  return dims == expected;
}

// Follows `scaling` with the node, if that scales or shifts each channel of `input` by a constant.
bool Compose(const Node& node, const Value& input, InputScaling& scaling) {
  const size_t channels = DimsOf(input)[1];
  std::vector<double> scale(channels, 1), shift(channels, 0);
  if (node.Is("BatchNormalization")) {
    const std::optional<ChannelAffine> affine = AffineOfBatchNormalization(node, input);
    if (!affine) return false;
    scale = affine->scale;
    shift = affine->shift;
  } else if (node.Is("Mul") || node.Is("Add")) {
    const Value& operand = *Partner(node, input);
    if (!operand.is_constant() || !IsPerChannel(operand, input, 1)) return false;
    (node.Is("Mul") ? scale : shift) = operand.constant.ToDoubles();
  } else {
    return false;
  }
  std::vector<float> new_scale(channels), new_shift(channels);
  for (size_t c = 0; c < channels; ++c) {
    new_scale[c] = static_cast<float>(scaling ? scaling.scale[c] * scale[c] : scale[c]);
    new_shift[c] = static_cast<float>(scaling ? scaling.shift[c] * scale[c] + shift[c] : shift[c]);
    if (!std::isfinite(new_scale[c]) || !std::isfinite(new_shift[c])) return false;
  }
  scaling.scale = std::move(new_scale);
  scaling.shift = std::move(new_shift);
  return true;
}

// The 1x1 convolution of `input`, which `node` reads, with the nodes in between as its scaling.
std::optional<Convolution> MatchScaledConv(const Lowering& lowering, const Node& node, const Value& input) {
  if (!IsImage(&input) || DimsOf(*node.output()) != DimsOf(input)) return {};
  InputScaling scaling;
  std::vector<const Node*> nodes;
  const Value* scaled = &input;
  if (const Value* gate = node.Is("Mul") ? Partner(node, input) : nullptr; gate && !gate->is_constant()) {
    if (!lowering.IsReady(*gate) || !IsPerChannel(*gate, input, DimsOf(input)[0])) return {};
    scaling.gate = gate;
    nodes = {&node};
    scaled = node.output();
  } else {
    for (const Node* next = &node; next && Compose(*next, *scaled, scaling);
         next = lowering.SoleReader(*scaled)) {
      nodes.push_back(next);
      scaled = next->output();
    }
  }
  if (!scaling) return {};
  if (const std::optional<ActivationMatch> match = MatchActivation(lowering, *scaled)) {
    scaling.activation = match->activation;
    nodes.insert(nodes.end(), match->nodes.begin(), match->nodes.end());
    scaled = match->result;
  }
  const Node* reader = lowering.SoleReader(*scaled);
  std::optional<Convolution> convolution = reader ? MatchConv(lowering, *reader) : std::nullopt;
  if (!convolution || convolution->input != scaled || convolution->groups != 1 ||
      !convolution->shape.window.IsIdentity()) {
    return {};
  }
  convolution->input = &input;
  convolution->scaling = std::move(scaling);
  convolution->nodes.insert(convolution->nodes.begin(), nodes.begin(), nodes.end());
  return convolution;
}

}  // namespace

std::optional<ChannelAffine> AffineOfBatchNormalization(const Node& node, const Value& input) {
  const Op op(node);
  if (node.input(0) != &input || node.outputs.size() != 1 || op.FindInt("training_mode") == 1) return {};
  const size_t channels = DimsOf(input)[1];
  std::vector<double> operands[4];
  for (int i = 0; i < 4; ++i) {
    if (!node.input(i + 1)->is_constant() || node.input(i + 1)->constant.size() != channels) return {};
    operands[i] = node.input(i + 1)->constant.ToDoubles();
  }
  const auto& [gamma, beta, mean, variance] = operands;
  const double epsilon = op.Float("epsilon");
  ChannelAffine affine = {gamma, beta};
  for (size_t c = 0; c < channels; ++c) {
    affine.scale[c] /= std::sqrt(variance[c] + epsilon);
    affine.shift[c] -= mean[c] * affine.scale[c];
  }
  return affine;
}

std::string Convolution::Name(std::string_view algorithm) const {
  std::string name = scaling ? "scale+" : "";
  if (scaling.activation != kernels::Activation()) name += StrCat(NameOf(scaling.activation), "+");
  return StrCat(name, algorithm, shape.window.height.taps, "x", shape.window.width.taps, epilogue.Suffix());
}

kernels::Window KernelWindow(const SlidingWindow& window) {
  const auto convert = [](const SlidingAxis& axis) {
    return kernels::WindowAxis{axis.input,  axis.output,   axis.taps,
                               axis.stride, axis.dilation, axis.pad_before};
  };
  return {convert(window.size() == 2 ? window.front() : SlidingAxis()), convert(window.back())};
}

std::optional<Convolution> MatchConvolution(const Lowering& lowering, const Node& node) {
  if (node.Is("Conv")) return MatchConv(lowering, node);
  if (node.Is("BatchNormalization")) return MatchScaledConv(lowering, node, *node.input(0));
  if (!node.Is("Mul")) return {};
  std::optional<Convolution> convolution = MatchScaledConv(lowering, node, *node.input(0));
  return convolution ? convolution : MatchScaledConv(lowering, node, *node.input(1));
}

}  // namespace graphweld
