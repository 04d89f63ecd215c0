// Data movement and shape arithmetic.
#include <algorithm>
#include <limits>

#include "fuzz/graphs/motifs.h"
#include "support/error.h"

namespace graphweld::fuzz {
namespace {

constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

int64_t AnyAxis(Draft& g, const Term& x) {
  Require(x.rank() > 0, "no axis");
  return g.Int(0, x.rank() - 1);
}

Term Regrouped(Draft& g, const Term& x) {
  Sizes sizes = x.sizes();
  const int64_t axis = AnyAxis(g, x), parts = g.Pick({2, 2, 3});
  const Size size = sizes[axis];
  if (axis > 0 && g.Chance()) {
    sizes[axis - 1] = {sizes[axis - 1].first * size.first, sizes[axis - 1].second * size.second};
    sizes.erase(sizes.begin() + axis);
  } else if (size.first % parts == 0 && size.second % parts == 0) {
    sizes[axis] = {size.first / parts, size.second / parts};
    sizes.insert(sizes.begin() + axis + g.Int(0, 1), parts);
  } else if (g.Chance()) {
    std::swap(sizes[axis], sizes[AnyAxis(g, x)]);
  }
  return Reshape(g, x, sizes);
}

Term Squeezed(Draft& g, const Term& x) {
  List ones;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) == Size(1)) ones.push_back(g.Spelling(axis, x));
  }
  if (ones.empty()) return Unsqueeze(g, x, g.Int(0, x.rank()));
  return g("Squeeze", {x}, g.Chance(0.15) ? Parameters() : Parameters{{"axes", List{g.Pick(ones)}}});
}

Term AnySlice(Draft& g, const Term& x) {
  const int64_t axis = AnyAxis(g, x), size = x.dim(axis);
  if (g.Chance(0.15))
    return Slice(g, x, axis, g.Pick<int64_t>({-1, size, g.Int(0, size)}), g.Pick<int64_t>({-kEnd, 0, -size}),
                 -g.Int(1, 2));
  return Slice(g, x, axis, g.Pick<int64_t>({0, 0, 1, -size, -2, g.Int(0, size)}),
               g.Pick<int64_t>({kEnd, kEnd, size, -1, 1000, g.Int(0, size)}), g.Pick({1, 1, 1, 2}));
}

Term AnyPad(Draft& g, const Term& x) {
  List pads(2 * x.rank());
  for (int64_t i = g.Int(0, 2); i > 0; --i)
    pads[AnyAxis(g, x) + (g.Chance() ? x.rank() : 0)] = g.Pick({-1, 1, 1, 2});
  if (g.Chance(0.2))
    return g("Pad", {x},
             {{"pads", pads}, {"mode", g.Pick({"edge", "reflect", g.opset() >= 19 ? "wrap" : "edge"})}});
  return g("Pad", {x},
           {{"pads", pads}, {g.opset() < 11 ? "value" : "constant_value", g.Pick({0.0, 0.0, 1.0})}});
}

Term AnyGather(Draft& g, const Term& x) {
  const int64_t axis = AnyAxis(g, x), size = std::min(x.size(axis).first, x.size(axis).second);
  Require(size > 0, "nothing to gather");
  const auto low = static_cast<double>(g.opset() >= 11 ? -size : 0), high = static_cast<double>(size - 1);
  List order = g.Permutation(size);
  if (g.Chance()) std::ranges::sort(order);
  const List dims = g.Draws(g.Int(0, 2), 1, 3);
  const Term indices = g.Chance(0.3)
                           ? g.Ints(order)
                           : g.Weights(g.Pick({ElementType::kInt64, ElementType::kInt32}), dims, low, high);
  return g("Gather", {x, indices}, {{"axis", g.Spelling(axis, x)}});
}

Term Reduced(Draft& g, const Term& x) {
  const int64_t axis = AnyAxis(g, x);
  const bool keep = g.Chance();
  List axes = {g.Spelling(axis, x)};
  if (axis > 0 && g.Chance(0.3)) axes.push_back(g.Int(0, axis - 1));
  const Term y = g(g.Pick({"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceL1",
                           "ReduceLogSumExp", "ReduceSumSquare", "ReduceProd"}),
                   {x}, {{"axes", axes}, {"keepdims", keep}});
  return !keep && g.Chance() ? Unsqueeze(g, y, std::min(axis, y.rank())) : y;
}

Term Broadcast(Draft& g, const Term& x) {
  if (g.Chance(0.3)) return g("Tile", {x, g.Ints(g.Draws(x.rank(), 1, g.Int(1, 2)))});
  Sizes sizes = x.sizes();
  for (Size& size : sizes) size = size == Size(1) ? Size(g.Int(1, 3)) : g.Chance() ? size : Size(1);
  if (g.Chance(0.2)) sizes.insert(sizes.begin(), g.Int(1, 2));
  return g("Expand", {x, ShapeFor(g, x, sizes)});
}

Term Move(Draft& g, const Term& x) {
  switch (g.Int(0, 12)) {
    case 0:
    case 1:
    case 2:
      return Transpose(g, x, g.Permutation(x.rank()));
    case 3:
    case 4:
      return Regrouped(g, x);
    case 5:
      return Squeezed(g, x);
    case 6:
      return g.Chance() ? Unsqueeze(g, x, g.Int(0, x.rank()))
                        : g("Flatten", {x}, {{"axis", g.Int(0, x.rank())}});
    case 7:
    case 8:
      return AnySlice(g, x);
    case 9:
      return AnyPad(g, x);
    case 10:
      return AnyGather(g, x);
    case 11:
      return Broadcast(g, x);
    default:
      return Join(g, g.Chance(0.2) ? Terms{x} : Terms{x, g.Twin(x)}, AnyAxis(g, x));
  }
}

Term Moves(Draft& g, const Term& x) {
  Term y = x;
  for (int64_t i = g.Int(1, 4); i > 0; --i) y = Move(g, y);
  return y;
}

Term Repeats(Draft& g, const Term& x) {
  const auto move = g.Pick({AnySlice, AnySlice, AnyPad, AnyGather, Regrouped, Reduced});
  return move(g, move(g, x));
}

// What a Transpose or a Reshape may be pushed through.
Term Work(Draft& g, const Term& x) {
  switch (g.Int(0, 9)) {
    case 0:
      return x + Broadcastable(g, x);
    case 1:
      return g(g.Pick({"Softmax", "LogSoftmax"}), {x}, {{"axis", g.Axis(x)}});
    case 2:
      return g.Chance() ? AnySlice(g, x) : AnyPad(g, x);
    case 3:
      return x * g("ReduceMean", {x}, {{"axes", List{g.Axis(x)}}});
    case 4:
      return Join(g, {x, Pointwise(g, x)}, AnyAxis(g, x));
    case 5:
      return g("LayerNormalization", {x, g.Weights(x.type(), {x.dim(-1)})}, {{"epsilon", 0.01}});
    case 6:
      return g("MatMul", {x, g.Weights(x.type(), {x.dim(-1), x.dim(-1)})});
    case 7:
      return g.Chance() ? Reduced(g, x) : g("PRelu", {x, Broadcastable(g, x)});
    default:
      return Pointwise(g, x);
  }
}

Term ThereAndBack(Draft& g, const Term& x) {
  const bool transposed = g.Chance(0.6);
  const List order = g.Permutation(x.rank());
  List inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int64_t>(i);
  Term y = transposed ? Transpose(g, x, order) : Regrouped(g, x);
  if (g.Chance(0.3)) y = y * (transposed ? Transpose(g, g.Twin(x), order) : Reshape(g, g.Twin(x), y.sizes()));
  for (int64_t i = g.Int(0, 3); i > 0; --i) y = Work(g, y);
  if (!transposed) return g("Reshape", {y, g.Chance() ? g("Shape", {x}) : ShapeFor(g, x, x.sizes())});
  return Transpose(g, y, y.rank() == x.rank() ? inverse : g.Permutation(y.rank()));
}

Term Pieces(Draft& g, const Term& x) {
  const int64_t axis = AnyAxis(g, x), size = x.dim(axis), cut = g.Int(1, std::max<int64_t>(size - 1, 1));
  Terms parts;
  if (const int64_t form = g.Int(0, 3); form == 0) {
    parts = Split(g, x, axis, {cut, size - cut});
  } else if (form == 1 && size <= 4) {
    for (int64_t i = 0; i < size; ++i)
      parts.push_back(Unsqueeze(g, g("Gather", {x, g.Index(i)}, {{"axis", axis}}), axis));
  } else {
    parts = {Slice(g, x, axis, 0, cut),
             Slice(g, x, axis, g.Chance(0.8) ? cut : cut - size, g.Chance() ? kEnd : size)};
  }
  if (g.Chance(0.4)) std::ranges::reverse(parts);
  for (Term& part : parts) part = g.Chance(0.3) ? Pointwise(g, part) : part;
  const Term y = Join(g, parts, axis);
  return g.Chance(0.3) ? Moves(g, y) : y;
}

Term Concats(Draft& g, const Term& x) {
  const int64_t axis = AnyAxis(g, x), size = x.dim(axis);
  Sizes sizes = x.sizes();
  sizes[axis] = g.Chance(0.2) ? Size(0) : g.AnySize();
  const Term y = Join(g, {Join(g, {x, g.Input(x.type(), sizes)}, axis), g.Twin(x)}, axis);
  return g.Chance() ? y : g.Chance() ? Slice(g, y, axis, g.Int(0, 1), size + g.Int(-1, 1)) : AnyGather(g, y);
}

Term Shuffle(Draft& g, const Term& x) {
  Term y = x;
  for (int64_t i = g.Int(1, 2); i > 0; --i) y = Regrouped(g, y);
  List order(y.rank());
  std::iota(order.begin(), order.end(), 0);
  const int64_t axis = AnyAxis(g, y);
  std::swap(order[axis], order[std::max<int64_t>(axis - 1, 0)]);
  return g("Reshape", {Transpose(g, y, order), ShapeFor(g, x, x.sizes())});
}

// A small integer that depends on the shape of x.
Term Count(Draft& g, const Term& x, int depth) {
  if (depth == 0) return g.Chance(0.7) ? DimOf(g, x, AnyAxis(g, x)) : g.Ints({g.Int(-2, 4)});
  const Term a = Count(g, x, depth - 1), b = Count(g, x, static_cast<int>(g.Int(0, depth - 1)));
  switch (g.Int(0, 7)) {
    case 0:
      return g(g.Pick({"Div", "Mod"}), {a, g.Ints({g.Pick({2, 3, -2})})});
    case 1:
      return g("Where", {g(g.Pick({"Equal", "Less", "Greater"}), {a, b}), b, DimOf(g, x, 0)});
    case 2:
      return g(g.Pick({"Neg", "Abs"}), {a});
    case 3:
      return Cast(g, g(g.Pick({"Floor", "Ceil", "Identity"}), {Cast(g, a, ElementType::kFloat32) / 2}),
                  ElementType::kInt64);
    case 4:
      return g(g.Pick({"ReduceProd", "ReduceSum", "ReduceMax"}), {Join(g, {a, b})});
    default:
      return g(g.Pick({"Add", "Sub", "Mul", "Max", "Min"}), {a, b});
  }
}

Term ComputedShape(Draft& g, const Term& x) {
  const int64_t axis = AnyAxis(g, x);
  const auto count = [&] { return Count(g, x, static_cast<int>(g.Int(0, 2))); };
  const auto scalar = [&] { return g("Reshape", {count(), g.Ints({})}); };
  switch (g.Int(0, 6)) {
    case 0:
      return g("Slice", {x, g.Chance() ? g.Ints({0}) : count(), count(), g.Ints({axis})});
    case 1:
      return x + Cast(g, count(), x.type());
    case 2:
      return g("Gather", {x, g("Range", {g.Index(0), scalar(), g.Index(g.Int(1, 2))})}, {{"axis", axis}});
    case 3:
      return Cast(g, g("Range", {scalar(), scalar(), g.Index(g.Pick({1, 2, -1}))}), x.type());
    case 4:
      return g("Reshape",
               {x, g.Chance() ? Join(g, {count(), g.Ints({-1})}) : Join(g, {g.Ints({-1}), count()})});
    case 5:
      return g("Pad", {x, Join(g, {g.Ints(List(2 * x.rank() - 1, 0)), count()})});
    default:
      return Join(g, {count(), g("Shape", {Move(g, x)}), Unsqueeze(g, g("Size", {x}), 0)});
  }
}

Term Fill(Draft& g, const Term& x) {
  const Term shape = g.Chance() ? g("Shape", {x}) : ShapeFor(g, x, x.sizes());
  const Tensor value = Tensor::Scalar(x.type(), g.Pick({0.0, 1.0, 2.0})).Reshaped({1});
  const Term filled = g.Chance() ? g("ConstantOfShape", {shape}, {{"value", value}})
                                 : g("Expand", {Broadcastable(g, x), shape});
  const Term other = g.Chance(0.7) ? x : Reduced(g, x);
  return g.Chance(0.2) ? Move(g, filled) : g(g.Pick({"Add", "Mul", "Max", "Sub"}), {other, filled});
}

constexpr Motif kLayoutMotifs[] = {
    {Moves, 0, 5, 8},   {Repeats, 1, 4, 3}, {ThereAndBack, 2, 4, 6},  {Pieces, 1, 4, 3}, {Concats, 1, 4, 2},
    {Shuffle, 2, 4, 2}, {Reduced, 1, 5, 2}, {ComputedShape, 1, 4, 6}, {Fill, 1, 4, 2},
};

}  // namespace

std::span<const Motif> LayoutMotifs() { return kLayoutMotifs; }

Term Transpose(Draft& g, const Term& x, const List& permutation) {
  const bool reverses = std::ranges::is_sorted(permutation, std::greater());
  return g(
      "Transpose", {x},
      permutation.empty() || (reverses && g.Chance()) ? Parameters() : Parameters{{"perm", permutation}});
}

Term Slice(Draft& g, const Term& x, int64_t axis, int64_t start, int64_t end, int64_t step) {
  Parameters parameters = {{"starts", List{start}}, {"ends", List{end}}, {"axes", List{g.Spelling(axis, x)}}};
  if (step != 1 || (g.opset() >= 10 && g.Chance())) parameters.emplace_back("steps", List{step});
  return g("Slice", {x}, parameters);
}

Term Unsqueeze(Draft& g, const Term& x, int64_t axis) {
  return g("Unsqueeze", {x}, {{"axes", List{g.opset() >= 11 && g.Chance(0.3) ? axis - x.rank() - 1 : axis}}});
}

Term DimOf(Draft& g, const Term& x, int64_t axis) {
  if (g.opset() >= 15 && g.Chance(0.3)) return g("Shape", {x}, {{"start", axis}, {"end", axis + 1}});
  const Term shape = g("Shape", {x});
  return g.Chance() ? Slice(g, shape, 0, axis, axis + 1)
                    : Unsqueeze(g, g("Gather", {shape, g.Index(axis)}), 0);
}

Term Join(Draft& g, const Terms& parts, int64_t axis) {
  Require(!parts.empty(), "nothing to join");
  return g("Concat", parts, {{"axis", g.Spelling(axis, parts[0])}});
}

Term ShapeFor(Draft& g, const Term& x, const Sizes& sizes) {
  const Sizes own = x.sizes();
  Terms parts;
  List fixed;
  for (const Size size : sizes) fixed.push_back(size.first);
  if (std::ranges::all_of(sizes, &Size::fixed) && (sizes.empty() || g.Chance(0.7))) return g.Ints(fixed);
  for (const Size size : sizes) {
    const int64_t axis = std::ranges::find(own, size) - own.begin();
    const bool from_x = axis < x.rank() && (!size.fixed() || g.Chance(0.3));
    parts.push_back(from_x ? DimOf(g, x, axis) : g.Ints({size.fixed() ? size.first : -1}));
  }
  return Join(g, parts);
}

Term Reshape(Draft& g, const Term& x, const Sizes& sizes) {
  List target;
  for (const Size size : sizes) {
    const int64_t axis = std::ssize(target);
    const bool copied = axis < x.rank() && x.size(axis) == size && (!size.fixed() || g.Chance(0.3));
    target.push_back(copied ? 0 : size.fixed() ? size.first : -1);
  }
  if (std::ranges::count(target, -1) <= 1 && g.Chance()) return g("Reshape", {x, g.Ints(target)});
  return g("Reshape", {x, ShapeFor(g, x, sizes)},
           g.opset() >= 14 && g.Chance(0.2) ? Parameters{{"allowzero", 1}} : Parameters());
}

Terms Split(Draft& g, const Term& x, int64_t axis, const List& lengths) {
  const int count = static_cast<int>(lengths.size());
  Parameters parameters = {{"axis", g.Spelling(axis, x)}};
  if (std::ranges::count(lengths, lengths[0]) != count || g.Chance()) {
    parameters.emplace_back("split", lengths);
  } else if (g.opset() >= 18) {
    parameters.emplace_back("num_outputs", count);
  }
  return g.Node("Split", {x}, parameters, count);
}

}  // namespace graphweld::fuzz
