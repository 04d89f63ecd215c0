#include "executor/lower/activations.h"

#include <limits>

#include "ops/schema/op.h"

namespace graphweld {
namespace {

using kernels::Activation;
using kernels::ActivationKind;

std::optional<Activation> ClampOf(const Op& clip) {
  std::optional<double> low = clip.FindFloat("min");
  std::optional<double> high = clip.FindFloat("max");
  if ((!low && clip.Has("min")) || (!high && clip.Has("max"))) return std::nullopt;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Activation clamp = Activation::Clamp(static_cast<float>(low.value_or(-kInfinity)),
                                       static_cast<float>(high.value_or(kInfinity)));
  if (!(clamp.alpha <= clamp.beta)) return std::nullopt;
  return clamp;
}

// x * gate(x), where `gate` and `product` are the two readers of x.
std::optional<ActivationMatch> MatchSelfGating(const Lowering& lowering, const Node& gate,
                                               const Node& product) {
  if (!product.Is("Mul") || !lowering.CanAbsorb(gate)) return std::nullopt;
  std::optional<Activation> activation = ActivationOf(gate);
  if (!activation || lowering.SoleReader(*gate.output()) != &product) return std::nullopt;
  if (activation->kind == ActivationKind::kSigmoid) {
    activation = Activation::Silu();
  } else if (activation->kind == ActivationKind::kHardSigmoid) {
    activation->kind = ActivationKind::kHardSwish;
  } else {
    return std::nullopt;
  }
  return ActivationMatch{*activation, {&gate, &product}, product.output()};
}

}  // namespace

std::optional<float> FloatScalarOf(const Value* value) {
  if (!IsFloat32(value) || !value->is_constant() || value->constant.size() != 1) return std::nullopt;
  return static_cast<float>(value->constant.DoubleAt(0));
}

std::optional<Activation> ActivationOf(const Node& node) {
  if (!node.is_standard() || !IsFloat32(node.input(0))) return std::nullopt;
  Op op(node);
  auto parameter = [&](std::string_view name) { return static_cast<float>(op.Float(name)); };
  if (node.op == "Relu") return Activation::Relu();
  if (node.op == "Clip") return ClampOf(op);
  if (node.op == "LeakyRelu") return Activation{ActivationKind::kLeakyRelu, parameter("alpha")};
  if (node.op == "Sigmoid") return Activation{ActivationKind::kSigmoid};
  if (node.op == "Tanh") return Activation{ActivationKind::kTanh};
  if (node.op == "HardSigmoid") {
    return Activation{ActivationKind::kHardSigmoid, parameter("alpha"), parameter("beta")};
  }
  if (node.op == "HardSwish") return Activation::HardSwish();
  if (node.op == "Swish") return Activation{ActivationKind::kSilu, parameter("alpha")};
  if (node.op == "Gelu") {
    return Activation{op.String("approximate") == "tanh" ? ActivationKind::kGeluTanh
                                                         : ActivationKind::kGeluErf};
  }
  return std::nullopt;
}

std::optional<ActivationMatch> MatchActivation(const Lowering& lowering, const Value& value) {
  if (const Node* reader = lowering.SoleReader(value)) {
    std::optional<Activation> activation = ActivationOf(*reader);
    if (!activation || reader->input(0) != &value) return std::nullopt;
    return ActivationMatch{*activation, {reader}, reader->output()};
  }
  if (value.uses.size() != 2 || value.IsGraphOutput()) return std::nullopt;
  const Node& first = *value.uses[0].node;
  const Node& second = *value.uses[1].node;
  return first.Is("Mul") ? MatchSelfGating(lowering, second, first)
                         : MatchSelfGating(lowering, first, second);
}

std::string_view NameOf(const Activation& activation) {
  switch (activation.kind) {
    case ActivationKind::kNone:
      return "";
    case ActivationKind::kClamp:
      return activation == Activation::Relu() ? "relu" : "clip";
    case ActivationKind::kLeakyRelu:
      return "leakyrelu";
    case ActivationKind::kSigmoid:
      return "sigmoid";
    case ActivationKind::kTanh:
      return "tanh";
    case ActivationKind::kSilu:
      return "silu";
    case ActivationKind::kHardSigmoid:
      return "hardsigmoid";
    case ActivationKind::kHardSwish:
      return "hardswish";
    case ActivationKind::kGeluErf:
    case ActivationKind::kGeluTanh:
      return "gelu";
  }
  return "";
}

}  // namespace graphweld
