// Linear layers and windows, with what can be folded into them on either side.
#include <cmath>

#include "fuzz/graphs/motifs.h"
#include "support/error.h"

namespace graphweld::fuzz {
namespace {

Term MaybeWeights(Draft& g, const Term& like, const List& dims) {
  return g.Chance(0.6) ? g.Weights(like.type(), dims) : Term();
}

Parameters Window(Draft& g, const List& kernel, bool dilated) {
  const int64_t rank = std::ssize(kernel);
  Parameters parameters = {{"kernel_shape", kernel}};
  if (g.Chance(0.4)) parameters.emplace_back("strides", g.Chance() ? List(rank, 2) : g.Draws(rank, 1, 3));
  if (g.Chance(0.15)) {
    parameters.emplace_back("auto_pad", g.Pick({"VALID", "SAME_UPPER", "SAME_LOWER"}));
    return parameters;
  }
  if (dilated && g.Chance(0.15)) parameters.emplace_back("dilations", g.Draws(rank, 1, 2));
  List pads;
  const bool centred = g.Chance(0.6);
  for (int64_t i = 0; i < 2 * rank; ++i)
    pads.push_back(centred ? kernel[i % rank] / 2 : g.Int(0, kernel[i % rank] - 1));
  if (g.Chance(0.6)) parameters.emplace_back("pads", pads);
  return parameters;
}

Term Convolve(Draft& g, const Term& x, int64_t taps = 0) {
  const int64_t channels = x.dim(1), group = g.Pick<int64_t>({1, 1, 1, 2, channels});
  Require(channels > 0, "no channels");
  const int64_t filters =
      group == 1 ? (g.Chance(0.3) ? channels : g.Channels().first) : group * g.Pick({1, 1, 2});
  const List kernel = taps || g.Chance(0.8) ? List(x.rank() - 2, taps ? taps : g.Pick({1, 1, 3, 3, 3, 5, 7}))
                                            : g.Draws(x.rank() - 2, 1, 4);
  const bool transposed = !taps && g.Chance(0.15);
  List dims = transposed ? List{channels, filters / group} : List{filters, channels / group};
  dims.insert(dims.end(), kernel.begin(), kernel.end());
  Parameters parameters = taps == 1 && g.Chance(0.8) ? Parameters() : Window(g, kernel, true);
  parameters.emplace_back("group", group);
  const int64_t terms = channels / group * kernel[0] + 1;
  const double bound = 1 / std::sqrt(static_cast<double>(terms));
  return g(transposed ? "ConvTranspose" : "Conv",
           {x, g.Weights(x.type(), dims, -bound, bound), MaybeWeights(g, x, {filters})}, parameters);
}

Term Pool(Draft& g, const Term& x) {
  if (g.Chance(0.1)) return g(g.Pick({"GlobalAveragePool", "GlobalMaxPool"}), {x});
  const bool average = g.Chance();
  Parameters parameters = Window(g, g.Draws(x.rank() - 2, 2, 3), g.Chance(0.3));
  if (average && g.Chance()) parameters.emplace_back("count_include_pad", 1);
  if (g.Chance(0.2) && parameters.back().name == "pads") parameters.emplace_back("ceil_mode", 1);
  return g(average ? "AveragePool" : "MaxPool", {x}, parameters);
}

Term Padded(Draft& g, const Term& x) {
  List pads = g.Draws(2 * x.rank(), g.Chance(0.1) ? -1 : 0, g.Pick({1, 1, 2}));
  if (g.Chance(0.9)) pads[0] = pads[1] = pads[x.rank()] = pads[x.rank() + 1] = 0;
  Parameters parameters = {{"pads", pads}};
  if (g.Chance(0.3))
    parameters.emplace_back(g.opset() < 11 ? "value" : "constant_value", g.Pick({0.0, -1.0, 1.0, -HUGE_VAL}));
  if (g.Chance(0.1)) parameters.emplace_back("mode", "edge");
  return g("Pad", {g.Chance(0.3) ? g("Relu", {x}) : x}, parameters);
}

Term Resized(Draft& g, const Term& x) {
  std::vector<double> scales = {1, 1};
  List sizes = {x.dim(0), x.dim(1)};
  const bool whole = g.Chance(0.6);
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    scales.push_back(whole ? 2 : g.Pick({0.5, 0.75, 1.0, 1.5, 3.0}));
    sizes.push_back(g.Int(2, 9));
  }
  const Term factors = g.Constant(Tensor::FromDoubles(ElementType::kFloat32, {x.rank()}, scales));
  Parameters parameters = {{"mode", g.Pick({"nearest", "nearest", "linear"})}};
  if (g.opset() < 11) return g(g.opset() < 10 ? "Upsample" : "Resize", {x, factors}, parameters);
  if (g.Chance(0.1)) parameters[0] = {"mode", "cubic"};
  // ONNX's tests and ONNX Runtime align corners differently where a scaled length is no whole number.
  parameters.emplace_back(
      "coordinate_transformation_mode",
      g.Pick({"half_pixel", "asymmetric", whole ? "align_corners" : "half_pixel", "pytorch_half_pixel"}));
  parameters.emplace_back("nearest_mode",
                          g.Pick({"floor", "ceil", "round_prefer_floor", "round_prefer_ceil"}));
  const Term none = g.opset() < 13 ? g.Constant(Tensor(ElementType::kFloat32, {0})) : Term();
  if (g.Chance(0.7)) return g("Resize", {x, none, factors}, parameters);
  return g("Resize", {x, none, none, Join(g, {DimOf(g, x, 0), g.Ints({sizes.begin() + 1, sizes.end()})})},
           parameters);
}

Term Around(Draft& g, Term x, int64_t axis, int64_t most) {
  for (int64_t i = g.Int(0, most); i > 0; --i) x = Affine(g, x, axis);
  return x;
}

Term ConvolutionLayer(Draft& g, const Term& x) {
  Term y = Around(g, Convolve(g, g.Chance(0.2) ? Padded(g, x) : g.Chance() ? x : Around(g, x, 1, 2)), 1, 2);
  if (g.Chance(0.3)) y = y + (y.sizes() == x.sizes() ? x : g.Twin(y));
  return g.Chance() ? Pointwise(g, y) : y;
}

Term InvertedResidual(Draft& g, const Term& x) {
  const Term wide = Pointwise(g, Convolve(g, x, 1));
  const int64_t taps = g.Pick({3, 5}), channels = wide.dim(1);
  Term y = g("Conv", {wide, g.Weights(x.type(), {channels, 1, taps, taps})},
             {{"group", channels}, {"pads", List(4, taps / 2)}, {"strides", List(2, g.Pick({1, 1, 2}))}});
  if (g.Chance(0.3)) y = y * g("Sigmoid", {Convolve(g, g("GlobalAveragePool", {y}), 1)});
  y = Convolve(g, Pointwise(g, y), 1);
  return y.sizes() == x.sizes() ? y + x : g.Chance() ? y : Join(g, {x, y}, 1);
}

Term Windows(Draft& g, const Term& x) {
  switch (g.Int(0, 3)) {
    case 0:
      return Pool(g, Padded(g, x));
    case 1:
      return g("AveragePool", {Convolve(g, x, 1)},
               {{"kernel_shape", List(x.rank() - 2, 2)}, {"strides", List(x.rank() - 2, 2)}});
    case 2:
      return g.Chance() ? Convolve(g, Resized(g, x), 1) : Resized(g, x);
    default:
      return Pool(g, x);
  }
}

Term Linear(Draft& g, const Term& x, int64_t width) {
  if (x.rank() != 2 || g.Chance()) {
    const Term product = g("MatMul", {x, g.Weights(x.type(), {x.dim(-1), width})});
    return g.Chance(0.6) ? product + g.Weights(x.type(), {width}) : product;
  }
  const bool transposed = g.Chance();
  const Term weights = g.Weights(x.type(), transposed ? List{width, x.dim(1)} : List{x.dim(1), width});
  return g(
      "Gemm", {x, weights, MaybeWeights(g, x, g.Pick({List{width}, List{1, width}, List{}}))},
      {{"transB", transposed}, {"alpha", g.Pick({1.0, 1.0, 0.5})}, {"beta", g.Pick({1.0, 1.0, 2.0, 0.0})}});
}

Term DenseLayer(Draft& g, const Term& x) {
  const int64_t last = x.rank() - 1;
  Term y = Around(g, Linear(g, g.Chance() ? x : Around(g, x, last, 2), g.Channels().first), last, 2);
  if (g.Chance(0.2)) y = Affine(g, Transpose(g, y, g.Permutation(y.rank())), g.Int(0, last));
  return g.Chance() ? Pointwise(g, y) : y;
}

Term FlattenedLayer(Draft& g, const Term& x) {
  Sizes sizes = x.sizes();
  sizes.back() = g.Channels();
  Term y = Linear(g, g("Reshape", {x, g.Ints({-1, x.dim(-1)})}), sizes.back().first);
  y = g("Reshape", {y, ShapeFor(g, x, sizes)});
  return g.Chance() ? y : FlattenedLayer(g, Pointwise(g, y));
}

Term ChannelsLastLayer(Draft& g, const Term& x) {
  Term y = Linear(g, Transpose(g, g.Chance() ? x : Convolve(g, x), {0, 2, 3, 1}), g.Channels().first);
  if (g.Chance()) y = Linear(g, Pointwise(g, y), g.Channels().first);
  return Transpose(g, y, {0, 3, 1, 2});
}

Term SiblingLayers(Draft& g, const Term& x) {
  const int64_t width = g.Channels().first;
  const Term gated = Pointwise(g, Linear(g, x, width)) * Linear(g, x, width);
  return g.Chance() ? gated : Join(g, {gated, Linear(g, x, g.Channels().first)}, x.rank() - 1);
}

Term Products(Draft& g, const Term& x) {
  List swapped(x.rank());
  std::iota(swapped.begin(), swapped.end(), 0);
  std::swap(swapped.back(), swapped.end()[-2]);
  const Term other = g.Twin(x);
  Terms operands =
      g.Chance() ? Terms{x, Transpose(g, other, swapped)} : Terms{Transpose(g, x, swapped), other};
  if (g.Chance(0.1)) operands[1] = g.Input(x.type(), {operands[0].size(-1)});
  const Term y = x.rank() == 2 && g.Chance() ? g("Gemm", operands, {{"transA", g.Chance(0.2)}, {"beta", 0.5}})
                                             : g("MatMul", operands);
  return g.Chance() ? y : y + (g.Chance() ? g.Twin(y) : Broadcastable(g, y));
}

Term Einsum(Draft& g, const Term& x) {
  const Sizes sizes = {x.size(0), x.size(1), x.rank() > 2 ? x.size(2) : g.AnySize(), g.AnySize()};
  std::string equation = std::string("abc").substr(0, x.rank()), used = equation;
  Terms operands = {x};
  if (g.Chance(0.8)) {
    Sizes second;
    equation += ',';
    for (const int64_t letter : g.Permutation(4)) {
      if (!second.empty() && g.Chance(0.4)) continue;
      second.push_back(sizes[letter]);
      used += equation.append(1, static_cast<char>('a' + letter)).back();
    }
    operands.push_back(g.Input(x.type(), second));
  }
  equation += "->";
  for (const int64_t letter : g.Chance() ? g.Permutation(4) : List{0, 1, 2, 3}) {
    const char name = static_cast<char>('a' + letter);
    if (used.find(name) != std::string::npos && g.Chance(0.7)) equation += name;
  }
  return g("Einsum", operands, {{"equation", equation.c_str()}});
}

Term Recurrent(Draft& g, const Term& x) {
  const std::string op = g.Pick({"LSTM", "GRU", "RNN"});
  const int64_t hidden = g.Channels().first, rows = hidden * (op == "LSTM" ? 4 : op == "GRU" ? 3 : 1);
  const int64_t directions = g.Pick({1, 1, 2});
  Parameters parameters = {{"hidden_size", hidden},
                           {"direction", directions == 2 ? "bidirectional" : g.Pick({"forward", "reverse"})}};
  if (op == "GRU") parameters.emplace_back("linear_before_reset", g.Chance());
  const auto state = [&] {
    const Sizes sizes = {directions, x.size(1), hidden};
    if (g.Chance(0.4)) return g.Chance() ? Term() : g.Input(x.type(), sizes);
    return g("Expand", {g.Number(x.type(), 0), ShapeFor(g, x, sizes)});
  };
  const Term lengths = g.Chance(0.2)
                           ? g.Input(ElementType::kInt32, {x.size(1)}, 1,
                                     static_cast<double>(std::min(x.size(0).first, x.size(0).second)))
                           : Term();
  return g.Pick(
      g.Node(op,
             {x, g.Weights(x.type(), {directions, rows, x.dim(2)}),
              g.Weights(x.type(), {directions, rows, hidden}, -0.5, 0.5),
              MaybeWeights(g, x, {directions, 2 * rows}), lengths, state(), op == "LSTM" ? state() : Term()},
             parameters, op == "LSTM" ? 3 : 2));
}

Term QuantizedLayer(Draft& g, const Term& x) {
  const Term scale = g.Constant(Tensor::Scalar(ElementType::kFloat32, 1.0 / 32));
  const Term zero = g.Constant(Tensor::Scalar(ElementType::kInt8, 3));
  const Term rounded = g("DequantizeLinear", {g("QuantizeLinear", {x, scale, zero}), scale, zero});
  const Term weights =
      g("DequantizeLinear", {g.Weights(ElementType::kInt8, {x.dim(-1), 4}, -50, 50), scale, zero});
  return Affine(g, g("MatMul", {rounded, weights}), x.rank() - 1);
}

constexpr Motif kLayerMotifs[] = {
    {ConvolutionLayer, 4, 4, 8},
    {ConvolutionLayer, 3, 5, 2},
    {InvertedResidual, 4, 4, 2},
    {Windows, 4, 4, 4},
    {Windows, 3, 5},
    {DenseLayer, 2, 2, 4},
    {DenseLayer, 1, 4, 3},
    {FlattenedLayer, 3, 4, 2},
    {ChannelsLastLayer, 4, 4},
    {SiblingLayers, 2, 3, 2},
    {Products, 2, 2, 2},
    {Products, 3, 4},
    {Einsum, 2, 3, 2},
    {Recurrent, 3, 3, 2},
    {QuantizedLayer, 2, 3},
};

}  // namespace

std::span<const Motif> LayerMotifs() { return kLayerMotifs; }

Term Affine(Draft& g, const Term& x, int64_t axis) {
  if (axis == 1 && g.Chance(0.3)) {
    const auto weights = [&](double low) { return g.Weights(x.type(), {x.dim(1)}, low, 1.5); };
    return g("BatchNormalization", {x, weights(-1), weights(-1), weights(-1), weights(0.2)},
             {{"epsilon", g.Pick({1e-5, 0.1})}});
  }
  if (g.Chance(0.15)) return x / AlongAxis(g, x, axis, 1, 3);
  return g(g.Pick({"Mul", "Mul", "Add", "Add", "Sub"}), {x, AlongAxis(g, x, axis)});
}

}  // namespace graphweld::fuzz
