#include "passes/lowering/spellings.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "ops/schema/op.h"
#include "passes/layout/rearrangement.h"
#include "support/text.h"

namespace graphweld {
namespace {

using Values = std::vector<Value*>;

Value* Times(Builder& builder, Value* x, double factor) {
  return factor == 1 ? x : builder.Make("Mul", {x, NumberLike(builder, *x, factor)});
}

Value* Plus(Builder& builder, Value* x, double addend) {
  return builder.Make("Add", {x, NumberLike(builder, *x, addend)});
}

Values SpellGelu(Builder& builder, const Node& node) {
  Value* x = node.input(0);
  if (Op(node).String("approximate") != "tanh") {
    Value* erf =
        builder.Make("Erf", {builder.Make("Div", {x, NumberLike(builder, *x, std::numbers::sqrt2)})});
    return {Times(builder, builder.Make("Mul", {x, Plus(builder, erf, 1)}), 0.5)};
  }
  Value* cubic = Times(builder, builder.Make("Pow", {x, NumberLike(builder, *x, 3)}), 0.044715);
  Value* tanh = builder.Make(
      "Tanh", {Times(builder, builder.Make("Add", {x, cubic}), std::sqrt(2 / std::numbers::pi))});
  return {builder.Make("Mul", {Times(builder, x, 0.5), Plus(builder, tanh, 1)})};
}

Values SpellHardSwish(Builder& builder, const Node& node) {
  Value* gate = builder.Make("HardSigmoid", {node.input(0)}, {{"alpha", 1.0f / 6}, {"beta", 0.5f}});
  return {builder.Make("Mul", {node.input(0), gate})};
}

Values SpellSwish(Builder& builder, const Node& node) {
  Value* gate = builder.Make("Sigmoid", {Times(builder, node.input(0), Op(node).Float("alpha"))});
  return {builder.Make("Mul", {node.input(0), gate})};
}

// LayerNormalization and RMSNormalization. Half-precision data has its statistics taken in float32.
Values SpellRowNormalization(Builder& builder, const Node& node) {
  const Op op(node);
  const ElementType type = node.input(0)->type.element;
  Value* x = CastTo(builder, node.input(0), BitsOf(type) < 32 ? ElementType::kFloat32 : type);
  Dims axes;
  for (int64_t axis = op.Int("axis") - (op.Int("axis") < 0 ? 0 : KnownRank(*x)); axis < 0; ++axis)
    axes.push_back(axis);
  const auto mean_of = [&](Value* value) { return builder.Make("ReduceMean", {value}, {{"axes", axes}}); };
  Value* mean = node.op == "LayerNormalization" ? mean_of(x) : nullptr;
  if (mean) x = builder.Make("Sub", {x, mean});
  Value* variance = mean_of(builder.Make("Pow", {x, NumberLike(builder, *x, 2)}));
  Value* deviation = builder.Make("Sqrt", {Plus(builder, variance, op.Float("epsilon"))});
  Value* normalized = CastTo(builder, builder.Make("Div", {x, deviation}), node.input(1)->type.element);
  Values results = {builder.Make("Mul", {normalized, node.input(1)})};
  if (node.input(2)) results[0] = builder.Make("Add", {results[0], node.input(2)});
  if (node.outputs.size() == 1) return results;
  for (Value* statistic : {mean, builder.Make("Reciprocal", {deviation})})
    results.push_back(CastTo(builder, statistic, ElementType::kFloat32));
  return results;
}

// Each group is one channel of an InstanceNormalization. Before opset 21 the gain is one for each group.
Values SpellGroupNormalization(Builder& builder, const Node& node) {
  Value* x = node.input(0);
  const int64_t groups = Op(node).Int("num_groups");
  const bool by_group = node.opset < 21;
  const auto filled = [&](double value) {
    return builder.Constant(
        Tensor::FromDoubles(x->type.element, {groups}, std::vector<double>(groups, value)));
  };
  if (groups < 1 || groups > (1 << 20)) throw Refusal{"its number of groups is out of range"};
  Value* normalized =
      builder.Make("InstanceNormalization",
                   {builder.Make("Reshape", {x, builder.Ints({0, groups, -1})}),
                    by_group ? node.input(1) : filled(1), by_group ? node.input(2) : filled(0)},
                   {{"epsilon", static_cast<float>(Op(node).Float("epsilon"))}});
  Value* y = builder.Make("Reshape", {normalized, builder.Make("Shape", {x})});
  if (by_group) return {y};
  Dims channels(KnownRank(*x) - 1, 1);
  channels[0] = -1;
  const auto by_channel = [&](int index) {
    return builder.Make("Reshape", {node.input(index), builder.Ints(channels)});
  };
  return {builder.Make("Add", {builder.Make("Mul", {y, by_channel(1)}), by_channel(2)})};
}

Values SpellCastLike(Builder& builder, const Node& node) {
  return {CastTo(builder, node.input(0), node.input(1)->type.element)};
}

// With NaN, "not less" is not "greater or equal".
Values SpellOrEqual(Builder& builder, const Node& node) {
  const bool is_greater = node.op == "GreaterOrEqual";
  if (IsInteger(node.input(0)->type.element))
    return {builder.Make("Not", {builder.Make(is_greater ? "Less" : "Greater", node.inputs)})};
  return {builder.Make("Or", {builder.Make(is_greater ? "Greater" : "Less", node.inputs),
                              builder.Make("Equal", node.inputs)})};
}

Values SpellTrilu(Builder& builder, const Node& node) {
  Value* x = node.input(0);
  Value* rows = Unsqueezed(builder, CountTo(builder, LengthOf(builder, x, -2)), {1});
  if (node.input(1)) rows = builder.Make("Add", {rows, node.input(1)});
  Value* columns = CountTo(builder, LengthOf(builder, x, -1));
  Value* outside = builder.Make(Op(node).Int("upper") ? "Less" : "Greater", {columns, rows});
  if (x->type.element == ElementType::kBool)
    return {builder.Make("And", {x, builder.Make("Not", {outside})})};
  return {builder.Make("Where", {outside, NumberLike(builder, *x, 0), x})};
}

// A short-time transform of a real signal is a strided convolution with the windowed waves.
Values SpellStft(Builder& builder, const Node& node) {
  constexpr int64_t kLongestFrame = 4096;
  const Op op(node);
  Value* signal = node.input(0);
  const Tensor step = op.Known(1), window = op.Known(2), stated = op.Known(3);
  const int64_t length = window ? window.size() : stated && !node.input(2) ? stated.IntAt(0) : 0;
  if (!step || length < 1 || length > kLongestFrame || KnownRank(*signal) != 3 || signal->type.dim(2) != 1)
    throw Refusal{
        StrCat("before opset 17 it needs a real signal, a constant step and a constant window of at most ",
               kLongestFrame)};
  const int64_t bins = op.Int("onesided") ? length / 2 + 1 : length;
  std::vector<double> waves;
  for (int64_t filter = 0; filter < 2 * bins; ++filter) {
    for (int64_t i = 0; i < length; ++i) {
      const double angle =
          -2 * std::numbers::pi * static_cast<double>(filter / 2 * i % length) / static_cast<double>(length);
      waves.push_back((filter % 2 ? std::sin(angle) : std::cos(angle)) * (window ? window.DoubleAt(i) : 1));
    }
  }
  Value* filters = builder.Constant(Tensor::FromDoubles(signal->type.element, {2 * bins, 1, length}, waves));
  Value* frames = builder.Make("Conv", {Permute(builder, signal, {0, 2, 1}), filters},
                               {{"strides", IntList({step.IntAt(0)})}});
  return {builder.Make("Reshape", {Permute(builder, frames, {0, 2, 1}), builder.Ints({0, 0, bins, 2})})};
}

// Max, Min, Clip and Relu of integers.
Values SpellBySelection(Builder& builder, const Node& node) {
  Value* result = node.input(0);
  const ElementType type = result->type.element, wide = BitsOf(type) < 32 ? ElementType::kInt32 : type;
  result = CastTo(builder, result, wide);
  const Values bounds = node.op == "Relu" ? Values{NumberLike(builder, *result, 0)}
                                          : Values(node.inputs.begin() + 1, node.inputs.end());
  for (size_t i = 0; i < bounds.size(); ++i) {
    if (!bounds[i]) continue;
    Value* bound = CastTo(builder, bounds[i], wide);
    const bool is_upper = node.op == "Min" || (node.op == "Clip" && i == 1);
    result =
        builder.Make("Where", {builder.Make(is_upper ? "Greater" : "Less", {result, bound}), bound, result});
  }
  return {CastTo(builder, result, type)};
}

// Before opset 12 the base and the exponent are floats of one type.
Values SpellMixedPow(Builder& builder, const Node& node) {
  const ElementType type = node.input(0)->type.element, real = IsFloat(type) ? type : ElementType::kFloat64;
  Value* power =
      builder.Make("Pow", {CastTo(builder, node.input(0), real), CastTo(builder, node.input(1), real)});
  return {CastTo(builder, power, type)};
}

Values SpellRotaryEmbedding(Builder& builder, const Node& node) {
  return {SpeltOutRotaryEmbedding(builder, node)};
}

}  // namespace

std::vector<Value*> SpeltOut(Builder& builder, const Node& node) {
  static const std::map<std::string_view, Values (*)(Builder&, const Node&)> kSpellings = {
      {"Attention", SpeltOutAttention},
      {"CastLike", SpellCastLike},
      {"Gelu", SpellGelu},
      {"GreaterOrEqual", SpellOrEqual},
      {"GroupNormalization", SpellGroupNormalization},
      {"HardSwish", SpellHardSwish},
      {"LayerNormalization", SpellRowNormalization},
      {"LessOrEqual", SpellOrEqual},
      {"RMSNormalization", SpellRowNormalization},
      {"RotaryEmbedding", SpellRotaryEmbedding},
      {"STFT", SpellStft},
      {"Swish", SpellSwish},
      {"Trilu", SpellTrilu},
  };
  const auto spelling = kSpellings.find(node.op);
  if (spelling != kSpellings.end() && !builder.CanMake(node.op)) return spelling->second(builder, node);
  const int opset = builder.model().OpsetOf();
  const bool selects = node.op == "Max" || node.op == "Min" || node.op == "Clip" || node.op == "Relu";
  if (selects && IsInteger(node.input(0)->type.element) && opset < (node.op == "Relu" ? 14 : 12))
    return SpellBySelection(builder, node);
  return node.op == "Pow" && opset < 12 ? SpellMixedPow(builder, node) : Values();
}

int KnownRank(const Value& value) {
  if (!value.type.shape) throw Refusal{StrCat("the rank of '", value.name, "' is not known")};
  return value.type.rank();
}

int64_t KnownSize(const Value& value, int axis) {
  const std::optional<int64_t> size = value.type.shape ? value.type.dim(axis).constant() : std::nullopt;
  if (!size) throw Refusal{StrCat("axis ", axis, " of '", value.name, "' has no fixed size")};
  return *size;
}

Value* NumberLike(Builder& builder, const Value& like, double number) {
  if (!IsPlain(like.type.element))
    throw Refusal{StrCat("the element type of '", like.name, "' is not known")};
  return builder.Constant(Tensor::Scalar(like.type.element, number));
}

Value* CastTo(Builder& builder, Value* value, ElementType type) {
  if (type == ElementType::kUnknown) throw Refusal{"an element type is not known"};
  if (value->type.element == type) return value;
  return builder.Make("Cast", {value}, {{"to", static_cast<int64_t>(type)}});
}

Value* SliceOf(Builder& builder, Value* value, int64_t axis, int64_t start, int64_t end) {
  return builder.Make("Slice", {value, builder.Ints({start}), builder.Ints({end}), builder.Ints({axis})});
}

Value* LengthOf(Builder& builder, Value* value, int64_t axis) {
  Value* index = builder.Constant(Tensor::Scalar(ElementType::kInt64, static_cast<double>(axis)));
  return builder.Make("Gather", {builder.Make("Shape", {value}), index});
}

Value* CountTo(Builder& builder, Value* length) {
  return builder.Make("Range", {NumberLike(builder, *length, 0), length, NumberLike(builder, *length, 1)});
}

Value* Unsqueezed(Builder& builder, Value* value, std::vector<int64_t> axes) {
  return builder.Make("Unsqueeze", {value}, {{"axes", std::move(axes)}});
}

}  // namespace graphweld
