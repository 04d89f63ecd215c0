// Elementwise identities, spelt-out activations and normalizations.
#include <cmath>

#include "fuzz/graphs/motifs.h"
#include "support/error.h"

namespace graphweld::fuzz {
namespace {

using enum ElementType;

Term Power(Draft& g, const Term& x, double exponent) { return g("Pow", {x, g.Number(x.type(), exponent)}); }
Term Square(Draft& g, const Term& x) { return g.Chance() ? x * x : Power(g, x, 2); }
Term Inverse(Draft& g, const Term& x) {
  return g.Chance() ? 1 / x : g.Chance() ? g("Reciprocal", {x}) : Power(g, x, -1);
}
Term InverseRoot(Draft& g, const Term& x) {
  return g.Chance(0.7) ? Inverse(g, g("Sqrt", {x})) : Power(g, x, -0.5);
}
Term OverRoot(Draft& g, const Term& x, const Term& v) {
  return g.Chance() ? x / (g.Chance(0.7) ? g("Sqrt", {v}) : Power(g, v, 0.5)) : x * InverseRoot(g, v);
}
Term ScaledProduct(Draft& g, const Term& a, const Term& b, double k) {
  return g.Chance() ? Times(g, a * b, k) : g.Chance() ? Times(g, a, k) * b : a * Times(g, b, k);
}
Term Ramp(Draft& g, const Term& x, double top) {
  if (g.Chance()) return g("Clip", {x}, {{"min", 0.0}, {"max", top}});
  if (g.Chance()) return g("Min", {g("Relu", {x}), g.Number(x.type(), top)});
  return g("Max", {g("Min", {x, g.Number(x.type(), top)}), g.Number(x.type(), 0)});
}

Term Neutral(Draft& g, const Term& x) {
  switch (g.Int(0, 9)) {
    case 0:
      return g.Chance() ? x + 0 : x - 0;
    case 1:
      return g.Chance() ? x * 1 : x / 1;
    case 2:
      return Power(g, x, 1);
    case 3:
      return g(g.Pick({"Sum", "Mean", "Max", "Min"}), Terms(g.Int(1, 3), x));
    case 4:
      return g("Neg", {g("Neg", {x})});
    case 5:
      return g(g.Pick({"Add", "Sub"}), {g.Twin(x), g("Neg", {x})});
    case 6:
      return g.Chance() ? x * 0 : x - x;  // NOLINT(misc-redundant-expression)
    case 7:
      return g.Chance() ? x + Broadcastable(g, x, 0, 0) : x * Broadcastable(g, x, 1, 1);
    case 8:
      return g(g.Pick({"Identity", "Dropout"}), {x});
    default: {
      const auto any = [&] { return g.Pick({"Relu", "Abs", "Sign", "Floor", "Ceil", "Round"}); };
      const char* inner = any();
      return g(g.Chance() ? inner : any(), {g(inner, {x})});
    }
  }
}

Term Logic(Draft& g, const Term& x) {
  Term c = Condition(g, x);
  const auto truth = [&] { return g.Chance() ? g.Number(kBool, g.Chance()) : Broadcastable(g, c); };
  for (int64_t i = g.Int(0, 2); i > 0; --i) {
    switch (g.Int(0, 3)) {
      case 0:
        c = g(g.Pick({"And", "Or", "Xor"}), {c, g.Chance(0.8) ? truth() : g.Twin(c)});
        break;
      case 1:
        c = g("Not", {g.Chance() ? c : g("Not", {c})});
        break;
      case 2:
        c = g("Where", {c, truth(), truth()});
        break;
      default:
        c = g.Chance() ? truth() : Cast(g, Cast(g, c, g.Pick({kInt64, kFloat32, kUint8})), kBool);
    }
  }
  if (g.Chance(0.2)) return x * Cast(g, c, x.type());
  return g("Where", {c, x, g.Chance() ? g.Twin(x) : Broadcastable(g, x)});
}

Term Clamps(Draft& g, const Term& x) {
  Term y = x;
  for (int64_t i = g.Int(2, 3); i > 0; --i) {
    const double low = g.Pick({-1.0, -0.5, 0.0, 0.5, 1.0}), high = low + g.Pick({-0.5, 0.0, 0.5, 1.0, 2.0});
    switch (g.Int(0, 4)) {
      case 0:
        y = g("Relu", {y});
        break;
      case 1:
        y = g("Clip", {y}, {{"min", low}, {"max", high}});
        break;
      case 2:
        y = g("Clip", {y}, {{g.Pick({"min", "max"}), low}});
        break;
      default:
        y = g(g.Pick({"Max", "Min"}), {y, g.Chance(0.8) ? g.Number(x.type(), low) : Broadcastable(g, y)});
    }
  }
  return y;
}

Term ConstantChain(Draft& g, const Term& x) {
  Term y = x;
  const char* op = "Mul";
  for (int64_t i = g.Int(2, 4); i > 0; --i) {
    if (g.Chance(0.6)) op = g.Pick({"Add", "Add", "Sub", "Mul", "Mul", "Div"});
    y = g(op, {y, g.Chance() ? g.Number(x.type(), g.Pick({2.0, 3.0, -1.5, 0.25, 7.0}))
                             : Broadcastable(g, y, 1, 3)});
  }
  return y;
}

Term Casts(Draft& g, const Term& x) {
  Term y = g.Chance() ? x : g("Abs", {x}) * 20;
  for (int64_t i = g.Int(1, 3); i > 0; --i) {
    y = Cast(g, y,
             g.Pick({kFloat32, kFloat32, kFloat64, kFloat16, kBfloat16, kInt64, kInt32, kInt16, kBool}));
    if (g.Chance(0.2)) y = Transpose(g, y, g.Permutation(y.rank()));
  }
  return g.Chance(0.8) ? Cast(g, y, x.type()) : g("CastLike", {y, x});
}

Term HardActivation(Draft& g, const Term& x) {
  switch (g.Int(0, 3)) {
    case 0:
      return Times(g, Ramp(g, x + g.Pick({3.0, 1.0}), 6), 1.0 / 6);
    case 1:
      return Ramp(g, Times(g, x, g.Pick({0.2, -0.7})) + 0.5, 1);
    case 2:
      return ScaledProduct(g, x, Ramp(g, x + 3, 6), 1.0 / 6);
    default:
      return x *
             g("HardSigmoid", {x}, {{"alpha", g.Pick({1.0 / 6, 0.2})}, {"beta", g.Pick({0.5, 0.5, 0.4})}});
  }
}

Term SmoothActivation(Draft& g, const Term& x) {
  const auto denominator = [&] { return g("Exp", {g.Chance() ? g("Neg", {x}) : x * -1}) + 1; };
  const auto softplus = [&] { return g.Chance() ? g("Softplus", {x}) : g("Log", {g("Exp", {x}) + 1}); };
  switch (g.Int(0, 5)) {
    case 0:
      return Inverse(g, denominator());
    case 1:
      return x / denominator();
    case 2:
      return x * g("Sigmoid", {g.Chance() ? x : x * 1.702});
    case 3:
      return softplus();
    case 4:
      return x * g("Tanh", {softplus()});
    default:
      return x * g("Tanh", {g("Where", {g("Greater", {x, g.Number(x.type(), 20)}), x, softplus()})});
  }
}

Term Leaky(Draft& g, const Term& x) {
  const Term scaled = x * g.Pick({0.1, 0.5, 1.5, -0.2}), zero = g.Number(x.type(), 0);
  if (g.Chance()) return g("Max", {x, scaled});
  return g.Chance() ? g("Where", {g("Greater", {x, zero}), x, scaled})
                    : g("Where", {g("Less", {x, zero}), scaled, x});
}

Term Gelu(Draft& g, const Term& x) {
  const double root_half = std::sqrt(0.5);
  if (g.Chance(0.15)) {
    return ScaledProduct(g, x, g.Number(x.type(), 1) - g("Erf", {Times(g, g("Neg", {x}), root_half)}), 0.5);
  }
  const auto cubic = [&] {
    if (g.Chance()) return ScaledProduct(g, x, Square(g, x) * 0.044715 + 1, 0.7978845608);
    return Times(g, x + (g.Chance() ? Power(g, x, 3) : Square(g, x) * x) * 0.044715, 0.7978845608);
  };
  const Term curve = g.Chance() ? g("Erf", {Times(g, x, root_half)}) : g("Tanh", {cubic()});
  return g.Chance(0.8) ? ScaledProduct(g, x, curve + 1, 0.5) : x * (Times(g, curve, 0.5) + 0.5);
}

Term Softmax(Draft& g, const Term& x) {
  const int64_t axis = g.Axis(x);
  if (g.Chance()) return g("Log", {g("Softmax", {x}, {{"axis", axis}})});
  const Parameters along = {{"axes", List{axis}}, {"keepdims", 1}};
  const Term e = g("Exp", {x - g("ReduceMax", {x}, along)});
  return e / g("ReduceSum", {e}, along);
}

Term Gate(Draft& g, const Term& x) {
  if (g.Chance()) return g.Twin(x) * Inverse(g, g("Abs", {x}) + 1);
  const List axes = x.rank() == 4 && g.Chance(0.8) ? List{2, g.Spelling(3, x)} : List{g.Axis(x)};
  const Term gate = g("Sigmoid", {g("ReduceMean", {x}, {{"axes", axes}, {"keepdims", 1}})});
  return g.Chance() ? x + x * gate : x * gate;
}

Term Normalization(Draft& g, const Term& input) {
  const bool widened = input.type() == kFloat16 && g.Chance();
  const Term x = widened ? Cast(g, input, kFloat32) : g.Chance(0.2) ? input + g.Twin(input) : input;
  const int64_t first = g.Chance(0.7) ? x.rank() - 1 : g.Int(0, x.rank() - 1);
  List axes, dims;
  for (int64_t axis = first; axis < x.rank(); ++axis)
    axes.push_back(g.Spelling(axis, x)), dims.push_back(x.dim(axis));
  const auto mean = [&](const Term& v) { return g("ReduceMean", {v}, {{"axes", axes}, {"keepdims", 1}}); };
  const auto weights = [&] { return g.Weights(x.type(), dims); };
  const double epsilon = g.Pick({1e-5, 1e-3, 0.1});
  const Parameters parameters = {{"axis", axes[0]}, {"epsilon", epsilon}};
  Term y;
  if (const int64_t form = g.Int(0, 5); form == 0) {
    y = OverRoot(g, x, mean(Square(g, x)) + epsilon);
  } else if (form == 1) {
    y = g.Chance() ? g("RMSNormalization", {x, weights()}, parameters)
                   : g("LayerNormalization", {x, weights(), g.Chance() ? weights() : Term()}, parameters);
  } else {
    const Term centre = mean(x), deviation = x - centre, variance = mean(Square(g, deviation)) + epsilon;
    const Term scale = form == 2 ? InverseRoot(g, variance) * weights() : Term();
    y = !scale       ? OverRoot(g, deviation, variance)
        : g.Chance() ? deviation * scale
                     : x * scale + (weights() - centre * scale);
  }
  if (widened) return Cast(g, y, input.type());
  if (g.Chance(0.7)) y = y * weights();
  return g.Chance() ? y + weights() : y;
}

Term ChannelNormalization(Draft& g, const Term& x) {
  const int64_t groups = g.Pick<int64_t>({1, 2, x.dim(1)});
  const auto filled = [&](double value) { return g.Weights(x.type(), {groups}, value, value); };
  const auto weights = [&] { return g.Weights(x.type(), {x.dim(1)}); };
  Term y;
  if (g.Chance()) {
    const Term grouped = g("Reshape", {x, g.Ints({0, groups, -1})});
    y = g("Reshape", {g("InstanceNormalization", {grouped, filled(1), filled(0)}, {{"epsilon", 0.01}}),
                      g("Shape", {x})});
  } else if (g.Chance()) {
    y = g("InstanceNormalization", {x, weights(), weights()}, {{"epsilon", 0.01}});
  } else {
    y = g("GroupNormalization", {x, weights(), weights()}, {{"num_groups", groups}, {"epsilon", 0.01}});
  }
  return Affine(g, y, 1);
}

constexpr Motif kAlgebraMotifs[] = {
    {Neutral, 0, 5, 3},
    {Logic, 0, 5, 3},
    {Clamps, 0, 5, 2},
    {ConstantChain, 0, 5, 3},
    {Casts, 0, 5, 2},
    {HardActivation, 0, 5, 2},
    {SmoothActivation, 0, 5, 2},
    {Leaky},
    {Gelu, 0, 5, 2},
    {Softmax, 1},
    {Gate, 1, 4, 2},
    {Normalization, 1, 4, 5},
    {ChannelNormalization, 3, 4, 2},
    {Pointwise, 0, 5, 3},
};

}  // namespace

std::span<const Motif> AlgebraMotifs() { return kAlgebraMotifs; }

Term Broadcastable(Draft& g, const Term& x, double low, double high) {
  List dims;
  for (int64_t axis = g.Int(0, x.rank()); axis < x.rank(); ++axis) {
    dims.push_back(x.dim(axis) == 1 && g.Chance(0.1)    ? 2
                   : x.size(axis).fixed() && g.Chance() ? x.dim(axis)
                                                        : 1);
  }
  return g.Weights(x.type(), dims, low, high);
}

Term AlongAxis(Draft& g, const Term& x, int64_t axis, double low, double high) {
  if (g.Chance(0.15)) return Broadcastable(g, x, low, high);
  if (g.Chance(0.2)) return g.Number(x.type(), g.Real(low, high));
  List dims(x.rank() - (g.Chance() ? 0 : axis), 1);
  dims.end()[axis - x.rank()] = x.dim(axis);
  return g.Weights(x.type(), dims, low, high);
}

Term Condition(Draft& g, const Term& x) {
  if (g.Chance()) return g.Input(kBool, x.sizes());
  return g(g.Pick({"Greater", "Less", "LessOrEqual", "Equal"}), {x, g.Number(x.type(), 0)});
}

Term Pointwise(Draft& g, const Term& x) {
  switch (g.Int(0, 4)) {
    case 0:
      return g(g.Pick({"Add", "Add", "Sub", "Mul", "Max"}), {x, g.Twin(x)});
    case 1:
      return g(g.Pick({"Add", "Mul"}), {x, g.Constant(Tensor::Scalar(x.type(), g.Real(1, 2)))});
    case 2:
      return g("Relu", {x});
    default:
      return g(g.Pick({"Abs",   "Neg",  "Sigmoid", "Tanh", "Erf",  "Exp",       "Softplus",    "Softsign",
                       "Elu",   "Selu", "Celu",    "Gelu", "Mish", "HardSwish", "HardSigmoid", "LeakyRelu",
                       "Swish", "Sin",  "Cos",     "Atan", "Sinh", "Asinh"}),
               {x});
  }
}

Term Times(Draft& g, const Term& x, double factor) { return g.Chance() ? x * factor : x / (1 / factor); }

Term Cast(Draft& g, const Term& x, ElementType type) {
  Require(type != kBfloat16 || g.opset() >= 13, "too old");
  return g("Cast", {x}, {{"to", static_cast<int>(type)}});
}

}  // namespace graphweld::fuzz
