// Attention and rotary embeddings as exporters spell them.
#include <cmath>

#include "fuzz/graphs/motifs.h"

namespace graphweld::fuzz {
namespace {

using enum ElementType;

Term Positions(Draft& g, const Term& x, int64_t axis) {
  return g("Range", {g.Index(0), g("Gather", {g("Shape", {x}), g.Index(axis)}), g.Index(1)});
}

// Gives the function that rotates [batch, head, position, size].
std::function<Term(const Term&)> Rotation(Draft& g, const Term& like) {
  const int64_t size = like.dim(3), half = size / 2;
  const bool interleaved = g.Chance(0.3), whole = g.Chance(0.7);
  const auto pair = [&g, interleaved](const Term& a, const Term& b) {
    if (!interleaved) return Join(g, {a, b}, a.rank() - 1);
    Sizes sizes = a.sizes();
    sizes.back() = 2 * a.dim(-1);
    return Reshape(g, Join(g, {Unsqueeze(g, a, a.rank()), Unsqueeze(g, b, a.rank())}, a.rank()), sizes);
  };
  Term angles = g.Chance() ? Unsqueeze(g, Cast(g, Positions(g, like, 2), like.type()), 1) *
                                 g.Weights(like.type(), {half})
                           : g.Input(like.type(), {g.Chance() ? like.size(0) : 1, 1, like.size(2), half});
  if (whole) angles = pair(angles, angles);
  const Term cosines = g("Cos", {angles}), sines = g("Sin", {angles});
  return [=, &g](const Term& x) {
    const Term a = interleaved ? Slice(g, x, 3, 0, size, 2) : Slice(g, x, 3, 0, half);
    const Term b = interleaved ? Slice(g, x, 3, 1, size, 2) : Slice(g, x, 3, half, size);
    return whole ? x * cosines + pair(g("Neg", {b}), a) * sines
                 : pair(a * cosines - b * sines, b * cosines + a * sines);
  };
}

Term Masked(Draft& g, const Term& scores, const Term& queries, const Term& keys) {
  const Term fill =
      g.Number(scores.type(), scores.type() == kFloat16 ? -6e4 : g.Pick({-1e9, -3e38, -1e4, -HUGE_VAL}));
  Sizes sizes = scores.sizes();
  for (size_t axis = 0; axis + 1 < sizes.size(); ++axis) sizes[axis] = g.Chance() ? sizes[axis] : 1;
  Term visible;
  switch (g.Int(0, 3)) {
    case 0:
      return scores + g.Input(scores.type(), sizes);
    case 1:
      visible = g("Greater", {g.Input(kFloat32, sizes), g.Number(kFloat32, -1.5)});
      break;
    case 2:
      visible = g("LessOrEqual", {Unsqueeze(g, Positions(g, keys, keys.rank() - 2), 0),
                                  Unsqueeze(g, Positions(g, queries, keys.rank() - 2), 1)});
      break;
    default: {
      const Term ones =
          g("Expand", {g.Number(kFloat32, 1), ShapeFor(g, scores, {scores.size(-2), scores.size(-1)})});
      visible = Cast(g, g("Trilu", {ones, g.Chance(0.2) ? g.Index(1) : Term()}, {{"upper", 0}}), kBool);
    }
  }
  if (g.Chance()) return scores + g("Where", {visible, g.Number(scores.type(), 0), fill});
  return g.Chance() ? g("Where", {visible, scores, fill}) : g("Where", {g("Not", {visible}), fill, scores});
}

Term Attend(Draft& g, Term q, Term k, const Term& v) {
  const int64_t rank = q.rank(), scaled = g.Int(0, 3);
  List swapped(rank);
  std::iota(swapped.begin(), swapped.end(), 0);
  std::swap(swapped[rank - 1], swapped[rank - 2]);
  const double scale = g.Pick({0.5, 0.125, 0.3, -0.5});
  const Term keys = Transpose(g, k, swapped);
  Term scores =
      g("MatMul", {scaled <= 1 ? Times(g, q, scale) : q, scaled == 1 ? Times(g, keys, scale) : keys});
  if (scaled == 2) scores = Times(g, scores, scale);
  if (g.Chance(0.1)) scores = g("Tanh", {scores / 5}) * 5;
  for (int64_t i = g.Int(0, 2); i > 0; --i) scores = Masked(g, scores, q, k);
  if (g.Chance(0.05)) scores = Times(g, scores, 0.5);
  const bool widened = q.type() == kFloat16 && g.Chance();
  Term weights =
      g("Softmax", {widened ? Cast(g, scores, kFloat32) : scores}, {{"axis", g.Spelling(rank - 1, q)}});
  if (widened) weights = Cast(g, weights, q.type());
  if (g.Chance(0.1)) weights = g("Where", {g("IsNaN", {weights}), g.Number(q.type(), 0), weights});
  return g("MatMul", {weights, v});
}

Term Repeated(Draft& g, const Term& x, int64_t times) {
  if (times == 1) return x;
  Sizes wide = x.sizes(), merged = wide;
  const int64_t axis = g.Chance(0.9) ? 2 : 1;
  wide.insert(wide.begin() + axis, times);
  merged[1] = x.dim(1) * times;
  return Reshape(g, g("Expand", {Unsqueeze(g, x, axis), ShapeFor(g, x, wide)}), merged);
}

Term SelfAttention(Draft& g, const Term& x) {
  const int64_t shared_heads = g.Int(1, 2), repeats = g.Pick({1, 1, 2}), heads = shared_heads * repeats,
                size = g.Pick({2, 4, 8});
  const auto project = [&](int64_t count) {
    const Term y = g("MatMul", {x, g.Weights(x.type(), {x.dim(2), count * size}, -0.5, 0.5)});
    return g.Chance() ? y : y + g.Weights(x.type(), {count * size});
  };
  Terms parts = g.Chance() ? Terms{project(heads), project(shared_heads), project(shared_heads)}
                           : Split(g, project(heads + 2 * shared_heads), 2,
                                   {heads * size, shared_heads * size, shared_heads * size});
  for (Term& part : parts)
    part = Transpose(g, Reshape(g, part, {x.size(0), x.size(1), part.dim(2) / size, size}), {0, 2, 1, 3});
  if (g.Chance(0.4)) {
    const auto rotate = Rotation(g, parts[0]);
    parts[0] = rotate(parts[0]);
    parts[1] = rotate(parts[1]);
  }
  if (g.Chance(0.25)) {
    const Sizes past = {x.size(0), shared_heads, g.Pick({Size(3), Size(3, 0), Size(2, 5)}), size};
    for (const int i : {1, 2}) g.Expose(parts[i] = Join(g, {g.Input(x.type(), past), parts[i]}, 2));
  }
  const Term y = Attend(g, parts[0], Repeated(g, parts[1], repeats), Repeated(g, parts[2], repeats));
  return Reshape(g, Transpose(g, y, {0, 2, 1, 3}), {x.size(0), x.size(1), heads * size});
}

Term CrossAttention(Draft& g, const Term& x) {
  Sizes sizes = x.sizes();
  sizes.end()[-2] = g.AnySize();
  if (x.rank() > 2 && g.Chance(0.2)) sizes[g.Int(0, x.rank() - 3)] = 1;
  const Term keys = g.Input(x.type(), sizes);
  sizes.back() = g.Chance() ? sizes.back() : g.Channels();
  return Attend(g, x, keys, g.Input(x.type(), sizes));
}

Term SharedBias(Draft& g, const Term& x) {
  const Term bias = g.Input(x.type(), {x.size(-2), x.size(-2)}), mask = g.Input(x.type(), {x.size(-2)});
  Term y = x;
  for (int layer = 0; layer < 2; ++layer) {
    y = g("MatMul",
          {g("Softmax", {g("MatMul", {y, Transpose(g, y, {0, 2, 1})}) + bias + mask}, {{"axis", 2}}), y});
  }
  return y;
}

Term Rotary(Draft& g, const Term& x) { return Rotation(g, x)(x); }

Term AttentionOperator(Draft& g, const Term& x) {
  const Sizes sizes = {x.size(0), g.Chance() ? x.size(1) : 1, g.Chance() ? x.size(2) : g.AnySize(),
                       x.size(3)};
  const Term mask = g.Chance() ? g.Input(x.type(), {x.size(2), sizes[2]}) : Term();
  return g("Attention", {x, g.Input(x.type(), sizes), g.Input(x.type(), sizes), mask},
           {{"is_causal", !mask && g.Chance()}, {"softcap", g.Pick({0.0, 0.0, 2.0})}});
}

constexpr Motif kTransformerMotifs[] = {
    {SelfAttention, 3, 3, 10}, {CrossAttention, 2, 4, 4},    {SharedBias, 3, 3},
    {Rotary, 4, 4, 3},         {AttentionOperator, 4, 4, 2},
};

}  // namespace

std::span<const Motif> TransformerMotifs() { return kTransformerMotifs; }

}  // namespace graphweld::fuzz
