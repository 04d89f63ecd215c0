// ONNX Runtime's QLinear operators, each a standard one between DequantizeLinear and QuantizeLinear.
#include <algorithm>
#include <numeric>

#include "ops/microsoft/family.h"
#include "ops/schema/schema.h"

namespace graphweld {
namespace {

// A scale or zero point of a whole tensor. Null where it is omitted.
Value* SingleParameter(const Expansion& op, int index) {
  Value* parameter = op.input(index);
  if (!parameter || parameter->type.StaticSize().value_or(1) == 1) return parameter;
  const std::vector<std::string>& names = SchemaOf(op.node())->inputs;
  Fail(ErrorKind::kInput, "its ", names[std::min<size_t>(index, names.size() - 1)], " has shape ",
       ShapeText(*parameter->type.shape), ", but needs one element");
}

// An operand is followed by its scale and its zero point.
Value* DequantizedOperand(Expansion& op, int index) {
  return op.Make("DequantizeLinear",
                 {op.input(index), SingleParameter(op, index + 1), SingleParameter(op, index + 2)});
}

// Without a zero point, the result has the type of the first input.
void SetQuantized(Expansion& op, Value* result, int scale) {
  Value* zero_point = op.HasInput(scale + 1) ? SingleParameter(op, scale + 1) : op.Number(0, op.input(0));
  op.Set(0, op.Make("QuantizeLinear", {result, SingleParameter(op, scale), zero_point}));
}

// The standard operator has the name without "QLinear".
std::string FloatOperatorOf(const Expansion& op) {
  return op.node().op.substr(std::string_view("QLinear").size());
}

void ExpandQLinearBinary(Expansion& op) {
  SetQuantized(op, op.Make(FloatOperatorOf(op), {DequantizedOperand(op, 0), DequantizedOperand(op, 3)}), 6);
}

void ExpandQLinearUnary(Expansion& op) {
  SetQuantized(op, op.Make(FloatOperatorOf(op), {DequantizedOperand(op, 0)}, op.node().attributes), 3);
}

void ExpandQLinearReduceMean(Expansion& op) {
  Value* x = DequantizedOperand(op, 0);
  SetQuantized(op, op.Make("ReduceMean", {x, op.List(op.Ints("axes"))}, op.Given({"keepdims"})), 3);
}

// Before opset 13 the axis and all after it count as one.
void ExpandQLinearSoftmax(Expansion& op) {
  Value* x = DequantizedOperand(op, 0);
  const int64_t axis = op.Int("axis");
  if (op.Int("opset") >= 13 || axis == -1 || axis == KnownRank(x) - 1)
    return SetQuantized(op, op.Make("Softmax", {x}, {{"axis", axis}}), 3);
  Value* rows = op.Make("Softmax", {op.Make("Flatten", {x}, {{"axis", axis}})});
  SetQuantized(op, op.Make("Reshape", {rows, op.Make("Shape", {x})}), 3);
}

void ExpandQLinearWhere(Expansion& op) {
  SetQuantized(op, op.Make("Where", {op.input(0), DequantizedOperand(op, 1), DequantizedOperand(op, 4)}), 7);
}

void ExpandQLinearConcat(Expansion& op) {
  Require(op.input_count() % 3 == 2, "each operand needs a scale and a zero point");
  std::vector<Value*> parts;
  for (int index = 2; index < op.input_count(); index += 3) parts.push_back(DequantizedOperand(op, index));
  SetQuantized(op, op.Make("Concat", std::move(parts), op.node().attributes), 0);
}

// Moves the channels of an image that has them last to the second axis, or back.
Value* MoveChannels(Expansion& op, Value* image, bool to_front) {
  if (op.FindInt("channels_last").value_or(1) == 0) return image;
  Dims order(KnownRank(image));
  Require(order.size() >= 3, "an image needs at least 3 axes");
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, to_front ? order.end() - 1 : order.begin() + 2, order.end());
  return op.Transpose(image, order);
}

std::vector<Attribute> WindowAttributes(const Expansion& op) {
  return op.Given({"auto_pad", "ceil_mode", "count_include_pad", "dilations", "group", "kernel_shape", "pads",
                   "strides"});
}

void ExpandQLinearPool(Expansion& op) {
  Value* x = op.Make("DequantizeLinear",
                     {MoveChannels(op, op.input(0), true), SingleParameter(op, 1), SingleParameter(op, 2)});
  SetQuantized(op, op.Make(FloatOperatorOf(op), {x}, WindowAttributes(op)), 3);
  op.Set(0, MoveChannels(op, op.outputs()[0], false));
}

void ExpandChannelsLast(Expansion& op, const char* standard_op) {
  std::vector<Value*> inputs = op.node().inputs;
  inputs[0] = MoveChannels(op, inputs[0], true);
  op.Set(0, MoveChannels(op, op.Make(standard_op, std::move(inputs), WindowAttributes(op)), false));
}

// These had 16-bit and 4-bit types before the standard.
void ExpandAsStandard(Expansion& op) {
  op.Set(0, op.Make(op.node().op, op.node().inputs, op.node().attributes));
}

constexpr Operator QLinear(std::string_view name, void (*expand)(Expansion&), std::string_view inputs,
                           std::string_view attributes = "") {
  return MicrosoftOperator(name, expand, {inputs, "Y", attributes}, kQuantization);
}

constexpr std::string_view kOneOperand = "X x_scale x_zero_point? y_scale y_zero_point?";
constexpr std::string_view kTwoOperands =
    "A A_scale A_zero_point? B B_scale B_zero_point? C_scale C_zero_point?";

constexpr Operator kQLinearOperators[] = {
    QLinear("DequantizeLinear", ExpandAsStandard, "x x_scale x_zero_point?", "axis:int?"),
    QLinear(
        "NhwcMaxPool", [](Expansion& op) { ExpandChannelsLast(op, "MaxPool"); }, "x",
        "kernel_shape:ints auto_pad:string? ceil_mode:int? dilations:ints? pads:ints? strides:ints?"),
    QLinear("QLinearAdd", ExpandQLinearBinary, kTwoOperands),
    QLinear(
        "QLinearAveragePool", ExpandQLinearPool, kOneOperand,
        "kernel_shape:ints auto_pad:string? ceil_mode:int? channels_last=0 count_include_pad:int? pads:ints? "
        "strides:ints?"),
    QLinear("QLinearConcat", ExpandQLinearConcat, "Y_scale Y_zero_point inputs...", "axis:int"),
    QLinear(
        "QLinearConv", [](Expansion& op) { ExpandChannelsLast(op, "QLinearConv"); },
        "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B?",
        "auto_pad:string? channels_last=0 dilations:ints? group:int? kernel_shape:ints? pads:ints? "
        "strides:ints?"),
    QLinear("QLinearGlobalAveragePool", ExpandQLinearPool, kOneOperand, "channels_last=0"),
    QLinear("QLinearLeakyRelu", ExpandQLinearUnary, kOneOperand, "alpha:float?"),
    QLinear("QLinearMul", ExpandQLinearBinary, kTwoOperands),
    QLinear("QLinearReduceMean", ExpandQLinearReduceMean, kOneOperand, "axes:ints keepdims:int"),
    QLinear("QLinearSigmoid", ExpandQLinearUnary, kOneOperand),
    QLinear("QLinearSoftmax", ExpandQLinearSoftmax, kOneOperand, "opset:int axis=-1"),
    QLinear("QLinearWhere", ExpandQLinearWhere,
            "condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point"),
    QLinear("QuantizeLinear", ExpandAsStandard, "x y_scale y_zero_point?", "axis:int?"),
};

}  // namespace

OperatorFamily QLinearOperators() { return kQLinearOperators; }

}  // namespace graphweld
