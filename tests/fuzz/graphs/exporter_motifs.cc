// The habits of particular exporters and quantizers.
#include "fuzz/graphs/motifs.h"

namespace graphweld::fuzz {
namespace {

using enum ElementType;

Term Projected(Draft& g, const Term& x, int64_t width) {
  const Term product = g("MatMul", {x, g.Weights(x.type(), {x.dim(-1), width})});
  return g.Chance(0.7) ? product + g.Weights(x.type(), {width}) : product;
}

Term SequenceFirst(Draft& g, const Term& x) {
  const Term rows = Projected(g, Transpose(g, x, {1, 0, 2}), 6);
  const Term heads = Transpose(g, Reshape(g, rows, {x.size(1), x.size(0), 2, 3}), {1, 2, 0, 3});
  const Term mixed = g("Softmax", {heads}, {{"axis", 3}});
  const Term merged = Reshape(g, Transpose(g, mixed, {2, 0, 1, 3}), {x.size(1), x.size(0), 6});
  return Transpose(g, Projected(g, merged, 4), {1, 0, 2});
}

Term ChannelsLastClassifier(Draft& g, const Term& x) {
  const Term image = Transpose(g, x, {0, 2, 3, 1});
  const Term rows = g.Chance() ? g("Flatten", {image}) : g("Reshape", {image, g.Ints({0, -1})});
  return Projected(g, rows, 3);
}

Term NormalizedTokens(Draft& g, const Term& x) {
  return Affine(g, g("Reshape", {Projected(g, x, 4), g.Ints({-1, g.Pick({4, 4, 2})})}), 1);
}

Term SpatialNormalization(Draft& g, const Term& x) {
  List axes = {1};
  if (g.Chance()) axes = x.rank() == 3 ? List{2} : List{2, 3};
  const bool pooled = axes[0] == 2 && g.Chance(0.3);
  const auto mean = [&](const Term& v) {
    return pooled ? g("GlobalAveragePool", {v}) : g("ReduceMean", {v}, {{"axes", axes}});
  };
  const Term deviation = x - mean(x);
  return deviation / g("Sqrt", {mean(deviation * deviation) + 0.01}) * AlongAxis(g, x, 1) +
         AlongAxis(g, x, 1);
}

Term PartialRotation(Draft& g, const Term& x) {
  const Terms parts = Split(g, x, 3, {2, x.dim(3) - 2});
  const Term angles = g.Input(x.type(), {x.size(0), x.size(2), 1});
  const Term turned =
      g("RotaryEmbedding", {parts[0], g("Cos", {angles}), g("Sin", {angles})}, {{"interleaved", g.Chance()}});
  return Join(g, {turned, parts[1]}, 3);
}

Term Comparisons(Draft& g, const Term& x) {
  const Term a = g.Chance() ? x : g.Input(kInt64, x.sizes()), b = g.Twin(a);
  const Term below = g.Chance() ? g("Less", {a, b}) : g("Greater", {b, a});
  return Cast(g, g.Chance() ? g("Not", {below}) : g("Or", {below, g("Equal", {a, b})}), x.type());
}

Term Decision(Draft& g, const Term& x) {
  const int64_t axis = g.Axis(x);
  const Term scores = g.Chance() ? g("Softmax", {x}, {{"axis", axis}}) : g("Sigmoid", {g("Neg", {x}) * 2});
  return g(g.Pick({"ArgMax", "ArgMin"}), {scores}, {{"axis", axis}, {"keepdims", g.Chance()}});
}

// x[arange(batch)[:, None], arange(length)], through one flat Gather or a GatherND.
Term CountingGather(Draft& g, const Term& x) {
  const auto size = [&](int64_t axis) { return g("Gather", {g("Shape", {x}), g.Index(axis)}); };
  const auto count = [&](int64_t axis) { return g("Range", {g.Number(kInt64, 0), size(axis), g.Index(1)}); };
  const Term rows = Unsqueeze(g, count(0), 1), columns = Unsqueeze(g, count(1), 0);
  if (g.Chance())
    return g("Gather", {g("Reshape", {x, g.Ints({-1})}), rows * size(g.Pick({1, 1, 1, 0})) + columns});
  const auto spread = [&](const Term& index) {
    return Unsqueeze(g, g("Expand", {index, g("Shape", {x})}), 2);
  };
  return g("GatherND", {x, Join(g, {spread(rows), spread(columns)}, 2)});
}

Term DynamicQuantization(Draft& g, const Term& x) {
  const Terms quantized = g.Node("DynamicQuantizeLinear", {x}, {}, 3);
  const int64_t width = g.Channels().first;
  const Term weights = g.Weights(kUint8, {x.dim(-1), width}, 0, 255);
  const Term zero = g.Weights(kUint8, g.Chance() ? List{} : List{width}, 100, 150);
  const Term product = g("MatMulInteger", {quantized[0], weights, quantized[2], zero});
  return g("Cast", {product}, {{"to", 1}}) * (quantized[1] * 0.01) + g.Weights(kFloat32, {width});
}

constexpr Motif kExporterMotifs[] = {
    {SequenceFirst, 3, 3},
    {ChannelsLastClassifier, 4, 4},
    {NormalizedTokens, 3, 3},
    {SpatialNormalization, 3, 4, 2},
    {PartialRotation, 4, 4, 2},
    {Comparisons},
    {Decision, 1, 3},
    {CountingGather, 2, 2, 2},
    {DynamicQuantization, 2, 3},
};

}  // namespace

std::span<const Motif> ExporterMotifs() { return kExporterMotifs; }

}  // namespace graphweld::fuzz
