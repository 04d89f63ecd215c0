// Where rewrites that hold for ordinary numbers and shapes go wrong: empty axes, extreme constants, integers
// that wrap, sequences, and parameters that are long enough for a data file.
#include <algorithm>

#include "fuzz/graphs/motifs.h"
#include "support/error.h"

namespace graphweld::fuzz {
namespace {

using enum ElementType;

// Another motif, on an axis that data or a Slice has emptied.
Term OnEmptyAxis(Draft& g, const Term& x) {
  g.AllowCorners();
  const int64_t axis = g.Int(0, x.rank() - 1);
  const Term keep = g("Greater", {g.Input(kFloat32, {x.size(axis)}), g.Number(kFloat32, g.Pick({1.2, 5.0}))});
  const Term rest = g.Chance(0.7) ? g("Compress", {x, keep}, {{"axis", axis}}) : Slice(g, x, axis, 1, 1);
  const std::span<const Motif> motifs =
      g.Pick({AlgebraMotifs, LayerMotifs, LayoutMotifs, TransformerMotifs})();
  const Motif& motif = motifs[g.Int(0, std::ssize(motifs) - 1)];
  Require(rest.rank() >= motif.min_rank && rest.rank() <= motif.max_rank, "another rank");
  return motif.build(g, rest);
}

// Constants that cancel, or of which one absorbs the other. None underflows float32, which a rewrite may
// avoid.
Term ExtremeConstants(Draft& g, const Term& x) {
  g.AllowCorners();
  Require(IsFloat(x.type()), "not a float");
  const double large = g.Pick({1e4, 12582912.0, 1e8, 1e20}), small = g.Pick({1e-6, 1e-12, 1e-15});
  switch (g.Int(0, 4)) {
    case 0:
      return g.Chance() ? x + large - large : x - large + (large + 1);
    case 1:
      return (x + large) * 0.5 - large / 2;
    case 2:
      return x * small * small * large * large;
    case 3:
      return small / (g("Relu", {x}) + 1 - 1 + small);
    default:
      return x / large * small / small * large;
  }
}

// Scales whose product rounds differently from the two steps, before an operator that shows it.
Term BeforeAStep(Draft& g, const Term& x) {
  g.AllowCorners();
  const Term whole = g("Floor", {x * 50});
  const double divisor = g.Pick({3.0, 7.0, 10.0, 49.0});
  const Term y =
      g.Chance() ? whole / divisor * (divisor * g.Pick({1.0, 3.0})) : whole * (1 / divisor) * divisor;
  if (g.Chance(0.3)) return Cast(g, g(g.Pick({"Greater", "Less"}), {y, whole}), x.type());
  return g.Chance(0.3) ? Cast(g, y, kInt32) : g(g.Pick({"Ceil", "Floor"}), {y});
}

// Arithmetic that wraps, on data or on sizes, before an operator that a known range would remove.
Term WrappingIntegers(Draft& g, const Term& x) {
  const ElementType type = g.Pick({kInt8, kUint8, kInt16, kUint16, kInt32, kUint32});
  const double large = SizeOf(type) == 1 ? 100 : SizeOf(type) == 2 ? 30000 : 2e9;
  Term y = x.rank() > 0 && g.Chance(0.4) ? Cast(g, DimOf(g, x, g.Int(0, x.rank() - 1)), type)
           : g.Chance() ? g.Input(type, x.sizes(), -large, large)
                        : Cast(g, g.Input(kInt64, {g.Int(1, 3)}, -3 * large, 3 * large), type);
  for (int64_t i = g.Int(1, 4); i > 0; --i) {
    const Term number = g.Number(type, g.Pick({0.0, 2.0, 3.0, large}));
    y = g.Chance(0.3)
            ? g(g.Pick({"Abs", "Relu", "Neg"}), {y})
            : g(g.Pick({"Add", "Sub", "Mul", "Mul", "Div", "Max", "Min"}), {y, g.Chance(0.8) ? number : y});
  }
  return g.Chance(0.3) ? g("Less", {y, g.Number(type, 0)}) : Cast(g, y, g.Pick({kInt64, kInt32, kFloat32}));
}

// A sequence that is copied, or leaves a branch or a loop.
Term PassedSequence(Draft& g, const Term& x) {
  const Term list = g("SequenceConstruct", {x, Pointwise(g, x)});
  const Body branch = [&](const Terms&) {
    return Terms{g.Chance()   ? g("SequenceErase", {g("SequenceInsert", {list, x})})
                 : g.Chance() ? g("SequenceConstruct", {x, x})
                              : list};
  };
  const Body step = [&](const Terms& in) {
    return Terms{in[1], g("SequenceErase", {g("SequenceInsert", {in[2], Pointwise(g, x)}), g.Index(0)})};
  };
  const auto same = [&](const Terms&) { return Terms{list}; };
  const Term go = g.Chance() ? g.Input(kBool, {}) : g.Constant(Tensor::Scalar(kBool, 1));
  Require(g.opset() >= 13, "too old");
  Term passed;
  if (g.Chance(0.6)) {
    passed = g.ControlFlow("If", {go}, {{"then_branch", {}, branch}, {"else_branch", {}, branch}}, same)[0];
  } else {
    passed = g.ControlFlow("Loop", {g.Index(g.Int(0, 3)), go, list}, {{"body", {g.Index(0), go, list}, step}},
                           same)[0];
  }
  if (g.Chance(0.3)) passed = g("Identity", {passed});
  return g("SequenceAt", {passed, g.Index(g.Int(-2, 1))});
}

// Runtimes read a Split's sizes while they load, and cannot find them in a data file.
Term LongParameters(Draft& g, const Term& x) {
  const List lengths = g.Draws(130, 1, 2);
  const Term row = g.Input(x.type(), {std::reduce(lengths.begin(), lengths.end())});
  const Terms parts = Split(g, row * g.Weights(x.type(), {row.dim(0)}), 0, lengths);
  return Join(g, {g.Pick(parts), g("Neg", {g.Pick(parts)})});
}

constexpr Motif kCornerMotifs[] = {{OnEmptyAxis, 1, 4, 8},    {ExtremeConstants, 0, 3, 3},
                                   {BeforeAStep, 1, 3, 2},    {WrappingIntegers, 0, 3, 5},
                                   {PassedSequence, 0, 3, 2}, {LongParameters}};

}  // namespace

std::span<const Motif> CornerMotifs() { return kCornerMotifs; }

}  // namespace graphweld::fuzz
