// Operators that no rewrite looks for, for the sake of their inference and their kernels.
#include <algorithm>

#include "fuzz/graphs/motifs.h"
#include "support/error.h"

namespace graphweld::fuzz {
namespace {

using enum ElementType;

double LastIndex(const Term& x, int64_t axis) {
  const int64_t size = std::min(x.size(axis).first, x.size(axis).second);
  Require(size > 0, "no index");
  return static_cast<double>(size - 1);
}

Term AlongOneAxis(Draft& g, const Term& x) {
  const int64_t axis = g.Axis(x);
  switch (g.Int(0, 5)) {
    case 0:
      return g(g.Pick({"ArgMax", "ArgMin"}), {x}, {{"axis", axis}, {"keepdims", g.Chance()}});
    case 1:
      return g.Pick(g.Node("TopK", {x}, {{"axis", axis}, {g.opset() < 10 ? "k" : "K", g.Int(1, 2)}}, 2));
    case 2:
      return g("CumSum", {x, g.Index(axis)}, {{"exclusive", g.Chance()}, {"reverse", g.Chance()}});
    case 3:
      return g("LpNormalization", {x}, {{"axis", axis}, {"p", g.Int(1, 2)}});
    case 4:
      return g("Compress", {x, g.Input(kBool, {x.size(axis)})}, {{"axis", axis}});
    default:
      return g(g.Pick({"Softmax", "LogSoftmax", "Hardmax"}), {x},
               g.Chance(0.7) || x.rank() < 2 ? Parameters{{"axis", axis}} : Parameters());
  }
}

Term Indexed(Draft& g, const Term& x) {
  const int64_t axis = g.Int(0, x.rank() - 1);
  Sizes sizes = x.sizes();
  sizes[axis] = 1;  // So no element is written twice.
  const auto indices = [&] { return g.Input(kInt64, sizes, 0, LastIndex(x, axis)); };
  const auto rows = [&] { return g.Input(kInt64, {1, 1}, 0, LastIndex(x, 0)); };
  switch (g.Int(0, 5)) {
    case 0:
      return g("GatherElements", {x, indices()}, {{"axis", axis}});
    case 1:
      return g(g.opset() < 11 ? "Scatter" : "ScatterElements", {x, indices(), g.Input(x.type(), sizes)},
               {{"axis", axis}});
    case 2:
      return g("GatherND", {x, rows()});
    case 3:
      return g("ScatterND", {x, rows(), Slice(g, g.Twin(x), 0, 0, 1)},
               g.Chance() ? Parameters{{"reduction", g.Pick({"add", "mul"})}} : Parameters());
    case 4:
      return g("Gather", {x, indices()}, {{"axis", axis}});
    default:
      return g("OneHot", {indices(), g.Index(4), g.Weights(x.type(), {2})}, {{"axis", axis}});
  }
}

Term DataDependent(Draft& g, const Term& x) {
  const Term positions = g("NonZero", {g.Input(kBool, x.sizes())});
  return g("ReduceSum", {Pointwise(g, g("GatherND", {x, Transpose(g, positions, {1, 0})}))});
}

Term Arithmetic(Draft& g, const Term& x) {
  const ElementType type = g.Pick({kInt8, kUint8, kInt16, kInt32, kInt64, kUint32, kUint64});
  const Term a = g.Input(type, x.sizes(), -100, 100), b = Broadcastable(g, a, 1, 7);
  const Term y = g.Chance(0.2)
                     ? g("Mod", {a, b}, {{"fmod", g.Chance()}})
                     : g(g.Pick({"Add", "Sub", "Mul", "Div", "Max", "BitwiseAnd", "BitwiseXor"}), {a, b});
  return g.Chance() ? y : x + Cast(g, y, x.type());
}

Term OnImages(Draft& g, const Term& x) {
  switch (g.Int(0, 6)) {
    case 0:
      return g("SpaceToDepth", {x}, {{"blocksize", 2}});
    case 1:
      return g("DepthToSpace", {x},
               g.Chance() ? Parameters{{"blocksize", 2}, {"mode", "CRD"}} : Parameters{{"blocksize", 2}});
    case 2:
      return g("LRN", {x}, {{"size", 3}, {"alpha", 0.5}});
    case 3:
      return g("LpPool", {x}, {{"kernel_shape", g.Draws(2, 1, 2)}, {"p", g.Int(1, 3)}});
    case 4:
      return g.Node("MaxPool", {x}, {{"kernel_shape", g.Draws(2, 1, 2)}, {"storage_order", g.Chance()}},
                    2)[1];
    case 5:
      return g("Trilu", {x, g.Index(g.Int(-2, 2))}, {{"upper", g.Chance()}});
    default:
      return g("GridSample", {x, g.Input(x.type(), {x.size(0), 2, 3, 2}, -1.3, 1.3)},
               {{"padding_mode", g.Pick({"zeros", "border", "reflection"})}, {"align_corners", g.Chance()}});
  }
}

constexpr Motif kOperatorMotifs[] = {
    {AlongOneAxis, 1, 4, 3}, {Indexed, 1, 3, 3}, {DataDependent, 1, 3}, {Arithmetic}, {OnImages, 4, 4, 3}};

}  // namespace

std::span<const Motif> OperatorMotifs() { return kOperatorMotifs; }

}  // namespace graphweld::fuzz
