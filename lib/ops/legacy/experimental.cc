// The experimental operators that ONNX removed at opset 10, written at the earliest opset that can hold them.
#include <limits>

#include "ops/expansion/expansion.h"
#include "ops/schema/families.h"
#include "ops/schema/parameters.h"
#include "support/integers.h"

namespace graphweld {
namespace {

Value* ScaledInput(Expansion& op, std::string_view factor) {
  op.UseOpset(kFirstOpset);
  return op.Make("Mul", {op.input(0), op.Number(op.Float(factor), op.input(0))});
}

void ExpandAffine(Expansion& op) {
  Value* scaled = ScaledInput(op, "alpha");
  op.Set(0, op.Plus(scaled, op.Number(op.Float("beta"), scaled)));
}

void ExpandImageScaler(Expansion& op) {
  Value *scaled = ScaledInput(op, "scale"), *bias = nullptr;
  if (const auto shifts = op.FindFloats("bias"); shifts && !shifts->empty())
    bias = op.Constant(Tensor::FromDoubles(KnownElement(scaled), {std::ssize(*shifts), 1, 1}, *shifts));
  op.Set(0, op.Plus(scaled, bias));
}

// alpha * activation(beta * x)
void ExpandScaledActivation(Expansion& op, const char* activation) {
  op.Set(0, op.Times(op.Make(activation, {ScaledInput(op, "beta")}), op.Float("alpha")));
}

// `border` is what to cut from the left, top, right and bottom. `scale` is the height and width to keep
// instead.
void ExpandCrop(Expansion& op) {
  const Dims border = op.Ints("border"), size = op.FindInts("scale").value_or(Dims());
  Require(border.size() == 4 && (size.empty() || size.size() == 2), "border needs 4 entries, and scale 2");
  const Dims starts = {border[1], border[0]};
  Dims ends;
  for (const int axis : {0, 1}) {
    const int64_t cut = border[3 - axis];
    Require(starts[axis] >= 0 && cut >= 0, "border has a negative entry");
    ends.push_back(!size.empty() ? CheckedAdd(starts[axis], size[axis])
                   : cut > 0     ? -cut
                                 : std::numeric_limits<int64_t>::max());
  }
  op.UseOpset(kFirstOpset);
  op.Set(0, op.Make("Slice", {op.input(0)}, {{"starts", starts}, {"ends", ends}, {"axes", Dims{2, 3}}}));
}

void ExpandDynamicSlice(Expansion& op) {
  op.UseOpset(10);
  op.Set(0, op.Make("Slice", op.node().inputs));
}

// The shape is an attribute, the input's elements or the input's shape, and may be extended.
Value* ShapeToFill(Expansion& op) {
  op.UseOpset(kFirstOpset);
  Value* shape = op.input(0);
  if (!shape) return op.List(op.FindInts("shape").value_or(Dims()));
  shape = op.Int("input_as_shape") != 0 ? op.Cast(shape, ElementType::kInt64) : op.Make("Shape", {shape});
  if (!op.Has("extra_shape")) return shape;
  return op.Make("Concat", {shape, op.List(op.Ints("extra_shape"))}, {{"axis", int64_t{0}}});
}

void ExpandConstantFill(Expansion& op) {
  const ElementType type = DataTypeOf(op, ElementType::kFloat32);
  Require(IsPlain(type), "dtype is ", NameOf(type));
  const Tensor value = Tensor::Scalar(type, op.Float("value")).Reshaped({1});
  op.Set(0, op.Make("ConstantOfShape", {ShapeToFill(op)}, {{"value", value}}));
}

void ExpandGivenTensorFill(Expansion& op) {
  const std::vector<double> values = op.FindFloats("values").value_or(std::vector<double>());
  Value* given = op.Constant(Tensor::FromDoubles(ElementType::kFloat32, {std::ssize(values)}, values));
  op.Set(0, op.Make("Reshape", {given, ShapeToFill(op)}));
}

void ExpandEarlyNormalization(Expansion& op) {
  op.UseOpset(kFirstOpset);
  const std::vector<Attribute> axes = {
      {"axes", op.Int("across_channels") != 0 ? Dims{0, 1, 2, 3} : Dims{0, 2, 3}}};
  Value* y = op.Make("Sub", {op.input(0), op.Make("ReduceMean", {op.input(0)}, axes)});
  if (op.Int("normalize_variance") != 0)
    y = op.Make("Div", {y, op.Make("Sqrt", {op.Make("ReduceMean", {op.Make("Mul", {y, y})}, axes)})});
  op.Set(0, y);
}

void ExpandEarlyThresholdedRelu(Expansion& op) {
  op.UseOpset(kFirstOpset);
  op.Set(0, op.Make("ThresholdedRelu", {op.input(0)}, op.node().attributes));
}

constexpr Operator Experimental(std::string_view name, void (*expand)(Expansion&), std::string_view inputs,
                                std::string_view attributes, int last_version = kLastOpset) {
  return {
      .name = name, .last_version = last_version, .signature = {inputs, "Y", attributes}, .expand = expand};
}

constexpr Operator kExperimentalDefinitions[] = {
    Experimental("Affine", ExpandAffine, "X", "alpha=1.0 beta=0.0"),
    Experimental("ConstantFill", ExpandConstantFill, "input?",
                 "dtype=1 extra_shape:ints? input_as_shape=0 shape:ints? value=0.0"),
    Experimental("Crop", ExpandCrop, "input", "border:ints scale:ints?"),
    Experimental("DynamicSlice", ExpandDynamicSlice, "data starts ends axes?", ""),
    Experimental("GivenTensorFill", ExpandGivenTensorFill, "input?",
                 "extra_shape:ints? input_as_shape=0 shape:ints? values:floats?"),
    Experimental("ImageScaler", ExpandImageScaler, "input", "bias:floats? scale=1.0"),
    Experimental(
        "ParametricSoftplus", [](Expansion& op) { ExpandScaledActivation(op, "Softplus"); }, "X",
        "alpha=1.0 beta=1.0"),
    Experimental(
        "Scale", [](Expansion& op) { op.Set(0, ScaledInput(op, "scale")); }, "input", "scale=1.0"),
    Experimental(
        "ScaledTanh", [](Expansion& op) { ExpandScaledActivation(op, "Tanh"); }, "input",
        "alpha=1.0 beta=1.0"),
    // These two entered the standard. From opset 7, ValidateModel reads ThresholdedRelu as the standard's.
    Experimental("MeanVarianceNormalization", ExpandEarlyNormalization, "input",
                 "across_channels=0 normalize_variance=1", 8),
    Experimental("ThresholdedRelu", ExpandEarlyThresholdedRelu, "X", "alpha=1.0", 6),
};

}  // namespace

OperatorFamily ExperimentalOperators() { return kExperimentalDefinitions; }

}  // namespace graphweld
