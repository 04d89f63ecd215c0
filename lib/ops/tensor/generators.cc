// Operators that make a tensor from a few numbers.
#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/infer/tracking.h"
#include "ops/reference/copy.h"
#include "ops/schema/families.h"
#include "ops/schema/parameters.h"
#include "ops/tensor/elementwise.h"
#include "support/error.h"

namespace graphweld {
namespace {

// Loaders turn most Constant nodes into constants. This is for those that take a function's attribute.
Tensor ValueOf(const Op& constant) {
  if (const auto value = constant.FindInt("value_int")) return Tensor::Int64s({*value}).Reshaped({});
  if (const auto values = constant.FindInts("value_ints")) return Tensor::Int64s(*values);
  if (const auto value = constant.FindFloat("value_float"))
    return Tensor::Scalar(ElementType::kFloat32, *value);
  if (const auto values = constant.FindFloats("value_floats"))
    return Tensor::FromDoubles(ElementType::kFloat32, {std::ssize(*values)}, *values);
  return constant.TensorAttribute("value");
}

void InferConstant(Inference& op) {
  if (const Tensor value = ValueOf(op)) op.Set(0, Type::Of(value));
}

void EvaluateConstant(Evaluation& op) {
  Tensor value = ValueOf(op);
  if (!value) Fail(ErrorKind::kUnsupported, "no kernel for a sparse or string Constant");
  op.Set(0, std::move(value));
}

Tensor FillOf(const Op& op) {
  const Tensor value = op.TensorAttribute("value");
  Require(!value || value.size() == 1, "value must have one element");
  return value ? value : Tensor::Scalar(ElementType::kFloat32, 0);
}

void InferConstantOfShape(Inference& op) {
  const Type fill = Type::Of(FillOf(op));
  const std::optional<Shape> shape = ShapeSpelledBy(op.input(0));
  if (!shape) return op.Set(0, fill.element, std::nullopt);
  for (const Expr& dim : *shape) Require(!ProvenLess(dim, 0), "a dimension is negative");
  Type type = Type::OfTensor(fill.element, shape);
  if (fill.elements && IsTrackable(type)) type.elements.emplace(*type.StaticSize(), fill.elements->front());
  op.Set(0, std::move(type));
}

void EvaluateConstantOfShape(Evaluation& op) {
  const Dims dims = op.input(0).ToInts();
  op.Set(0, StridedCopy(FillOf(op), dims, Dims(dims.size())));
}

Expr RealRangeLength(const Op& op) {
  const Tensor start = op.Known(0), limit = op.Known(1), delta = op.Known(2);
  if (!start || !limit || !delta) return Expr::Unknown();
  const double steps = std::ceil((limit.DoubleAt(0) - start.DoubleAt(0)) / delta.DoubleAt(0));
  Require(steps < 0x1p62 && delta.DoubleAt(0) != 0, "a Range has no end");
  return static_cast<int64_t>(std::max(steps, 0.0));
}

std::optional<Expr> ScalarOf(const Type& type) {
  return type.elements && type.elements->size() == 1 ? std::optional(type.elements->front()) : std::nullopt;
}

void InferRange(Inference& op) {
  const ElementType element = op.input(0).element;
  if (IsFloat(element)) return op.Set(0, element, Shape{RealRangeLength(op)});
  const auto start = ScalarOf(op.input(0)), limit = ScalarOf(op.input(1)), delta = ScalarOf(op.input(2));
  Require(delta != Expr(0), "a Range has no end");
  if (!start || !limit || !delta || !ProvenDifferent(*delta, 0)) return op.Set(0, element, UnknownShape(1));
  const Expr sign = ProvenLess(0, *delta) ? 1 : -1;
  const Expr length = CeilDiv(Max((*limit - *start) * sign, 0), *delta * sign);
  Type type = Type::OfTensor(element, Shape{length});
  if (IsTrackable(type)) {
    type.elements.emplace();
    for (int64_t i = 0; i < *length.constant(); ++i) type.elements->push_back(*start + *delta * i);
  }
  op.Set(0, std::move(type));
}

void EvaluateRange(Evaluation& op) {
  const Tensor &start = op.input(0), &delta = op.input(2);
  Tensor result(start.type(), op.InferredDims());
  for (int64_t i = 0; i < result.size(); ++i) {
    if (IsFloat(result.type())) {
      result.SetDouble(i, start.DoubleAt(0) + static_cast<double>(i) * delta.DoubleAt(0));
    } else {
      result.SetInt(i, Bits(start.IntAt(0)) + Bits(i) * Bits(delta.IntAt(0)));
    }
  }
  op.Set(0, std::move(result));
}

void InferEyeLike(Inference& op) { op.Set(0, DataTypeOf(op, op.input(0).element), op.input(0).shape); }

void EvaluateEyeLike(Evaluation& op) {
  const Tensor& x = op.input(0);
  Require(x.rank() == 2, "EyeLike needs a matrix");
  const int64_t rows = x.dims()[0], columns = x.dims()[1], k = std::clamp(op.Int("k"), -rows, columns);
  Tensor result(DataTypeOf(op, x.type()), x.dims());
  for (int64_t row = std::max<int64_t>(-k, 0); row < rows && row + k < columns; ++row)
    result.SetInt(row * columns + row + k, 1);
  op.Set(0, std::move(result));
}

constexpr Operator kGeneratorOperators[] = {
    {"Constant", 0, InferConstant, EvaluateConstant, NoFlops},
    {"ConstantOfShape", 0, InferConstantOfShape, EvaluateConstantOfShape, NoFlops},
    {"Range", 0, InferRange, EvaluateRange, NoFlops},
    {"EyeLike", 0, InferEyeLike, EvaluateEyeLike, NoFlops},
};

}  // namespace

OperatorFamily GeneratorOperators() { return kGeneratorOperators; }

}  // namespace graphweld
