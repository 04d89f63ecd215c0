#include "executor/lower/elementwise/translation.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string_view>

#include "executor/lower/activations.h"
#include "executor/prepare/half_precision.h"
#include "executor/prepare/quantization/quantizers.h"
#include "ops/schema/op.h"

namespace graphweld {
namespace {

using kernels::BinaryOp;
using kernels::UnaryOp;
using enum ElementType;

const std::map<std::string_view, UnaryOp>& UnaryOps() {
  using enum UnaryOp;
  static const std::map<std::string_view, UnaryOp> ops = {
      {"Abs", kAbs},   {"Neg", kNeg},           {"Sqrt", kSqrt},         {"Reciprocal", kReciprocal},
      {"Exp", kExp},   {"Log", kLog},           {"Erf", kErf},           {"Sin", kSin},
      {"Cos", kCos},   {"Floor", kFloor},       {"Ceil", kCeil},         {"Round", kRound},
      {"Sign", kSign}, {"Softplus", kSoftplus}, {"Softsign", kSoftsign}, {"Mish", kMish},
      {"Not", kNot},   {"IsNaN", kIsNaN},       {"Atan", kAtan}};
  return ops;
}

const std::map<std::string_view, BinaryOp>& BinaryOps() {
  using enum BinaryOp;
  static const std::map<std::string_view, BinaryOp> ops = {
      {"Add", kAdd},     {"Sum", kAdd},         {"Mean", kAdd},
      {"Sub", kSub},     {"Mul", kMul},         {"Div", kDiv},
      {"Min", kMin},     {"Max", kMax},         {"Pow", kPow},
      {"PRelu", kPRelu}, {"Less", kLess},       {"LessOrEqual", kLessOrEqual},
      {"Equal", kEqual}, {"Greater", kGreater}, {"GreaterOrEqual", kGreaterOrEqual},
      {"And", kAnd},     {"Or", kOr},           {"Xor", kXor}};
  return ops;
}

// The kQuantize whose codes this instruction turns into integers, if it does.
std::optional<int> QuantizerBehind(const Translation& translation, int instruction) {
  const Instruction& integers = translation.instructions[instruction];
  const bool follows = integers.opcode == Opcode::kFloatToInteger &&
                       translation.instructions[integers.operands[0]].opcode == Opcode::kQuantize;
  const bool is_signed = follows && translation.instructions[integers.operands[0]].quantization->is_signed;
  return follows && integers.type == (is_signed ? kInt8 : kUint8) ? std::optional(integers.operands[0])
                                                                  : std::nullopt;
}

// Each method gives the instruction that holds its result.
class NodeTranslator {
 public:
  NodeTranslator(Translation& translation, const Node& node)
      : translation_(translation), node_(node), op_(node) {}

  std::optional<int> Translate() {
    if (const std::optional<int> result = IsHeldAsInteger(TypeOf(0)) ? OnIntegers() : std::nullopt)
      return Cast(*result, kInt64, ResultType());
    if (const std::optional<kernels::Activation> activation = ActivationOf(node_)) {
      return Add({.opcode = Opcode::kActivate, .operands = {Input(0), -1, -1}, .activation = *activation});
    }
    if (const auto unary = UnaryOps().find(node_.op); unary != UnaryOps().end()) {
      return IsHeldAsFloat(TypeOf(0)) ? std::optional(Unary(unary->second, Input(0))) : std::nullopt;
    }
    if (const auto binary = BinaryOps().find(node_.op); binary != BinaryOps().end())
      return Fold(binary->second);
    if (node_.op == "Cast" && IsByte(node_.input(0)) && ResultType() == kFloat32) return CodesAsFloats(0);
    if (node_.op == "Cast" || node_.op == "CastLike") return Cast(Input(0), TypeOf(0), ResultType());
    if (node_.op == "Where") {
      return Add({IsHeldAsFloat(ResultType()) ? Opcode::kSelect : Opcode::kIntegerSelect,
                  {Input(0), Input(1), Input(2)}});
    }
    if (node_.op == "QuantizeLinear" || node_.op == "DequantizeLinear") return Quantization();
    if (TypeOf(0) != kFloat32) return std::nullopt;
    if (node_.op == "BatchNormalization") return BatchNormalization();
    if (node_.op == "Clip" && node_.opset >= 11) {
      const int above = node_.input(1) ? Binary(BinaryOp::kMax, Input(0), Input(1)) : Input(0);
      return node_.input(2) ? Binary(BinaryOp::kMin, above, Input(2)) : above;
    }
    if (node_.op == "IsInf") {
      // Nothing equals NaN, which stands for an infinity that is not looked for.
      const auto is = [&](const char* attribute, double infinity) {
        return Binary(BinaryOp::kEqual, Input(0), Scalar(op_.Int(attribute) ? infinity : NAN));
      };
      return Binary(BinaryOp::kOr, is("detect_positive", INFINITY), is("detect_negative", -INFINITY));
    }
    if (node_.op == "Elu" || node_.op == "Selu") {
      const int elu = Binary(BinaryOp::kElu, Input(0), Scalar(op_.Float("alpha")));
      return node_.op == "Elu" ? elu : Binary(BinaryOp::kMul, elu, Scalar(op_.Float("gamma")));
    }
    return std::nullopt;
  }

 private:
  ElementType TypeOf(int input) const { return node_.input(input)->type.element; }
  ElementType ResultType() const { return node_.output()->type.element; }

  int Add(Instruction instruction) {
    translation_.instructions.push_back(instruction);
    return static_cast<int>(translation_.instructions.size()) - 1;
  }
  int Load(Source source) {
    translation_.sources.push_back(std::move(source));
    return Add({.view = static_cast<int>(translation_.sources.size()) - 1});
  }
  int Scalar(double value) { return Load({.constant = Tensor::Scalar(kFloat32, value)}); }
  int Input(int index) {
    const Value& value = *node_.input(index);
    if (const std::optional<int> known = translation_.Find(value)) return *known;
    return translation_.values.emplace_back(&value, Load({&value})).second;
  }
  int Unary(UnaryOp op, int x) {
    return Add({.opcode = Opcode::kUnary, .operands = {x, -1, -1}, .unary = op});
  }
  int Binary(BinaryOp op, int a, int b, Opcode opcode = Opcode::kBinary) {
    return Add({.opcode = opcode, .operands = {a, b, -1}, .binary = op});
  }
  int Convert(Opcode opcode, int x, ElementType type) {
    return Add({.opcode = opcode, .operands = {x, -1, -1}, .type = type});
  }

  // The operators that have instructions of their own for integers. The result is still to be wrapped.
  std::optional<int> OnIntegers() {
    using enum BinaryOp;
    const auto number = [&](int value) { return Load({.constant = Tensor::Scalar(kInt64, value)}); };
    const auto apply = [&](BinaryOp op, int a, int b) { return Binary(op, a, b, Opcode::kIntegerBinary); };
    const std::string& name = node_.op;
    if (name == "Neg") return apply(kSub, number(0), Input(0));
    if (name == "Abs") return apply(kMax, Input(0), apply(kSub, number(0), Input(0)));
    if (name == "Sign") return apply(kMin, apply(kMax, Input(0), number(-1)), number(1));
    if (name == "Relu") return apply(kMax, Input(0), number(0));
    if (name == "BitwiseNot") return apply(kXor, Input(0), number(-1));
    if (name == "BitwiseAnd") return apply(kAnd, Input(0), Input(1));
    if (name == "BitwiseOr") return apply(kOr, Input(0), Input(1));
    if (name == "BitwiseXor") return apply(kXor, Input(0), Input(1));
    if (name == "Mod")
      return Add(
          {op_.Int("fmod") ? Opcode::kIntegerRemainder : Opcode::kIntegerModulo, {Input(0), Input(1), -1}});
    if (name != "Clip") return std::nullopt;
    const int above = node_.input(1) ? apply(kMax, Input(0), Input(1)) : Input(0);
    return node_.input(2) ? apply(kMin, above, Input(2)) : above;
  }

  // Combines all inputs from the left.
  std::optional<int> Fold(BinaryOp op) {
    Opcode opcode = Opcode::kBinary;
    if (IsHeldAsInteger(TypeOf(0))) {
      if (op == BinaryOp::kPow || op == BinaryOp::kPRelu) return std::nullopt;
      opcode = ResultType() == kBool ? Opcode::kIntegerComparison : Opcode::kIntegerBinary;
    }
    int result = Input(0);
    for (int i = 1; i < op_.input_count(); ++i) {
      // Only an exponent can be of another type.
      result = Binary(op, result, Cast(Input(i), TypeOf(i), TypeOf(0)), opcode);
    }
    if (node_.op == "Mean") return Binary(BinaryOp::kDiv, result, Scalar(op_.input_count()));
    return opcode == Opcode::kIntegerBinary ? Cast(result, kInt64, ResultType()) : result;
  }

  int Cast(int x, ElementType from, ElementType to) {
    if (from == to) return x;
    if (IsHeldAsInteger(to)) {
      if (IsHeldAsFloat(from)) return Convert(Opcode::kFloatToInteger, x, to);
      return to == kInt64 ? x : Convert(Opcode::kWrap, x, to);
    }
    if (IsHeldAsInteger(from)) x = Convert(Opcode::kIntegerToFloat, x, kFloat32);
    if (IsHalf(to)) return Convert(Opcode::kRoundToHalf, x, to);
    return to == kBool ? Unary(UnaryOp::kNot, Unary(UnaryOp::kNot, x)) : x;
  }

  // y = (x - mean) * (scale / sqrt(variance + epsilon)) + bias, for each channel.
  std::optional<int> BatchNormalization() {
    const Dims dims = DimsOf(*node_.input(0));
    if (dims.size() < 2 || node_.outputs.size() > 1 || op_.FindInt("training_mode").value_or(0))
      return std::nullopt;
    for (int i = 1; i <= 4; ++i) {
      const Tensor& parameter = node_.input(i)->constant;
      if (parameter.type() != kFloat32 || parameter.dims() != Dims{dims[1]}) return std::nullopt;
    }
    std::vector<double> factors = node_.input(1)->constant.ToDoubles();
    const double epsilon = op_.Float("epsilon");
    for (int64_t i = 0; i < dims[1]; ++i)
      factors[i] /= std::sqrt(node_.input(4)->constant.DoubleAt(i) + epsilon);
    const auto by_channel = [&](const Tensor& tensor) {
      return Load({nullptr, tensor, static_cast<int>(dims.size()) - 2});
    };
    const int centred = Binary(BinaryOp::kSub, Input(0), by_channel(node_.input(3)->constant));
    const int scaled =
        Binary(BinaryOp::kMul, centred, by_channel(Tensor::FromDoubles(kFloat32, {dims[1]}, factors)));
    return Binary(BinaryOp::kAdd, scaled, by_channel(node_.input(2)->constant));
  }

  // The real numbers that an input of bytes stands for. Codes never pass through integers on their way.
  int Dequantized(int index, const kernels::Quantization& quantization) {
    const std::optional<int> known = translation_.Find(*node_.input(index));
    if (!known) {
      const int load = Load({node_.input(index)});
      translation_.instructions[load].quantization = quantization;
      return load;
    }
    int reals = QuantizerBehind(translation_, *known).value_or(-1);
    if (reals < 0) reals = Cast(*known, TypeOf(index), kFloat32);
    if (quantization.zero_point != 0) reals = Binary(BinaryOp::kSub, reals, Scalar(quantization.zero_point));
    return quantization.scale == 1 ? reals : Binary(BinaryOp::kMul, reals, Scalar(quantization.scale));
  }
  int CodesAsFloats(int index) { return Dequantized(index, {.is_signed = TypeOf(index) == kInt8}); }

  int Quantized(int reals, const kernels::Quantization& quantization) {
    const int codes =
        Add({.opcode = Opcode::kQuantize, .operands = {reals, -1, -1}, .quantization = quantization});
    return Cast(codes, kFloat32, ResultType());
  }

  // y = (x - zero) * scale, or y = saturate(round(x / scale) + zero), for a tensor or along an axis.
  std::optional<int> Quantization() {
    const bool quantizes = QuantizesToBytes(&node_);
    if (!quantizes && !DequantizesBytes(&node_)) return std::nullopt;
    if (const std::optional<kernels::Quantization> whole = QuantizationOf(node_))
      return quantizes ? Quantized(Input(0), *whole) : Dequantized(0, *whole);
    const Value* zero = node_.input(2);
    const Dims dims = DimsOf(*node_.input(0));
    int trailing_axes = 0;
    for (const Value* parameter : {static_cast<const Value*>(node_.input(1)), zero}) {
      if (!parameter) continue;
      if (translation_.Find(*parameter) || parameter->type.rank() > std::min<int>(std::ssize(dims), 1))
        return std::nullopt;
      if (parameter->type.StaticSize() == 1) continue;
      const int axis = NormalizeAxis(op_.FindInt("axis").value_or(1), static_cast<int>(dims.size()));
      if (parameter->type.StaticSize() != dims[axis]) return std::nullopt;
      trailing_axes = static_cast<int>(dims.size()) - 1 - axis;
    }
    const int scale = Load({node_.input(1), {}, trailing_axes});
    int offset = Scalar(0);
    if (zero && zero->is_constant()) {
      offset = Load(
          {nullptr, Tensor::FromDoubles(kFloat32, DimsOf(*zero), zero->constant.ToDoubles()), trailing_axes});
    } else if (zero) {
      offset = Cast(Load({zero, {}, trailing_axes}), TypeOf(2), kFloat32);
    }
    if (!quantizes) return Binary(BinaryOp::kMul, Binary(BinaryOp::kSub, CodesAsFloats(0), offset), scale);
    const int rounded = Unary(UnaryOp::kRound, Binary(BinaryOp::kDiv, Input(0), scale));
    return Quantized(Binary(BinaryOp::kAdd, rounded, offset), {.is_signed = ResultType() == kInt8});
  }

  Translation& translation_;
  const Node& node_;
  Op op_;
};

}  // namespace

std::optional<int> Translation::Find(const Value& value) const {
  const auto found = std::ranges::find(values, &value, &std::pair<const Value*, int>::first);
  return found == values.end() ? std::nullopt : std::optional(found->second);
}

Instruction Translation::StoreOf(const Value& value, int view) const {
  const int result = Find(value).value();
  const std::optional<int> quantizer = IsByte(&value) ? QuantizerBehind(*this, result) : std::nullopt;
  Instruction store = quantizer ? instructions[*quantizer] : Instruction{.operands = {result, -1, -1}};
  store.opcode = Opcode::kStore;
  store.view = view;
  return store;
}

bool Translation::Append(const Node& node) {
  const auto is_held = [&](const Value* value) {
    // Any other node on halves would have to round its result.
    if (value && IsHalf(value->type.element)) return node.Is("Cast") || node.Is("CastLike");
    return !value || IsHeldAsFloat(value->type.element) || IsHeldAsInteger(value->type.element);
  };
  if (!node.input(0) || !node.output() || node.inputs.size() > kMostInstructions / 4) return false;
  if (!std::ranges::all_of(node.inputs, is_held) || !is_held(node.output())) return false;
  const std::optional<int> result = NodeTranslator(*this, node).Translate();
  if (result) values.emplace_back(node.output(), *result);
  return result.has_value();
}

}  // namespace graphweld
