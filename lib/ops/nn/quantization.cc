// Dynamic quantization, and the products on quantized operands.
#include <algorithm>
#include <array>
#include <cmath>

#include "ops/nn/convolution.h"
#include "ops/nn/linear_quantization.h"
#include "ops/nn/matrix.h"
#include "ops/nn/operands.h"
#include "ops/reference/blocks.h"
#include "ops/schema/families.h"
#include "ops/schema/schema.h"
#include "support/error.h"

namespace graphweld {
namespace {

using Operands = std::span<const double* const>;

// A scale or zero point, shaped so that it broadcasts to `dims`: one number, or one for each position along
// `axis`. Zero where it is omitted.
Tensor AlongAxis(const Evaluation& op, int index, const Dims& dims, int64_t axis) {
  if (!op.HasInput(index)) return Tensor::Scalar(ElementType::kInt32, 0);
  const Tensor& parameter = op.input(index);
  if (parameter.size() == 1) return parameter.Reshaped({});
  Dims shaped(dims.size() - NormalizeAxis(axis, static_cast<int>(dims.size())), 1);
  shaped[0] = *(dims.end() - std::ssize(shaped));
  Require(parameter.dims() == Dims{shaped[0]}, "input ", index, " of shape ", ListText(parameter.dims()),
          " does not fit axis ", axis, " of ", ListText(dims));
  return parameter.Reshaped(shaped);
}

// Rounds half to even, adds the zero point and saturates.
Tensor Quantized(const Tensor& scaled, const Tensor& zero_point, ElementType type) {
  const bool is_integer = !IsNarrowFloat(type);
  return MapDoubles(type, std::array{scaled, zero_point}, [&](Operands in, std::span<double> out) {
    for (size_t i = 0; i < out.size(); ++i)
      out[i] = (is_integer ? std::nearbyint(in[0][i]) : in[0][i]) + in[1][i];
  });
}

Tensor Quotient(const Tensor& a, const Tensor& b, ElementType precision) {
  return MapDoubles(precision, std::array{a, b}, [](Operands in, std::span<double> out) {
    for (size_t i = 0; i < out.size(); ++i) out[i] = in[0][i] / in[1][i];
  });
}

Tensor Centred(const Tensor& x, const Tensor& zero_point) {
  const ElementType type = IsNarrowFloat(x.type()) ? ElementType::kFloat64 : ElementType::kInt32;
  const Tensor centred = MapDoubles(type, std::array{x, zero_point}, [](Operands in, std::span<double> out) {
    for (size_t i = 0; i < out.size(); ++i) out[i] = in[0][i] - in[1][i];
  });
  Require(centred.dims() == x.dims(), "a zero point does not fit its operand of shape ", ListText(x.dims()));
  return centred;
}

// A vector of scales or zero points holds one number, or one for each position along an axis of its operand.
void RequireOneOrEach(const Inference& op, std::initializer_list<int> parameters, int operand, int axis) {
  const Type& x = op.input(operand);
  for (const int index : parameters) {
    const Type& parameter = op.input(index);
    if (parameter.rank() != 1 || x.rank() < 2 || !ProvenDifferent(parameter.dim(0), 1)) continue;
    if (!ProvenDifferent(parameter.dim(0), x.dim(axis))) continue;
    Fail(ErrorKind::kInput, "its ", SchemaOf(op.node())->inputs[index], " has shape ",
         ShapeText(*parameter.shape), ", but axis ", NormalizeAxis(axis, x.rank()), " of ",
         ShapeText(*x.shape), " needs [", x.dim(axis).ToString(), "]");
  }
}

void InferDynamicQuantizeLinear(Inference& op) {
  op.Set(0, ElementType::kUint8, op.input(0).shape);
  op.Set(1, ElementType::kFloat32, Shape{});
  op.Set(2, ElementType::kUint8, Shape{});
}

void EvaluateDynamicQuantizeLinear(Evaluation& op) {
  float low = 0, high = 0;
  for (double x : op.input(0).ToDoubles()) {
    low = std::min(low, static_cast<float>(x));
    high = std::max(high, static_cast<float>(x));
  }
  const float step = high == low ? 1 : (high - low) / 255;
  const Tensor scale = Tensor::Scalar(ElementType::kFloat32, step);
  const Tensor zero_point = Tensor::Scalar(ElementType::kUint8, std::nearbyint(-low / step));
  op.Set(0, Quantized(Quotient(op.input(0), scale, scale.type()), zero_point, zero_point.type()));
  op.Set(1, scale);
  op.Set(2, zero_point);
}

// A vector holds one number for each row of the left operand, or for each column of the right one.
Tensor MatrixParameter(const Evaluation& op, int index, int operand) {
  if (op.HasInput(index) && op.input(index).rank() > 1) return op.input(index);
  return AlongAxis(op, index, op.input(operand).dims(), operand == 0 ? -2 : -1);
}

// Scales the sums of a quantized product in single precision, as the runtimes do.
void Requantize(Evaluation& op, const Tensor& sums, const Tensor& left_scale, const Tensor& right_scale) {
  const std::array operands = {sums, left_scale, right_scale, op.input(6)};
  const Tensor scaled = MapDoubles(ElementType::kFloat32, operands, [](Operands in, std::span<double> out) {
    for (size_t i = 0; i < out.size(); ++i) {
      const float factor =
          static_cast<float>(in[1][i]) * static_cast<float>(in[2][i]) / static_cast<float>(in[3][i]);
      out[i] = in[0][i] * factor;
    }
  });
  const Tensor result = Quantized(scaled, op.input(7), op.input(7).type());
  Require(result.size() == sums.size(), "its scales do not fit its result");
  op.Set(0, result.Reshaped(sums.dims()));
}

// Sums of products of 9-bit numbers are exact in double. In the result they wrap.
Tensor Wrapped(const Tensor& sums) {
  return Tensor::FromInts(ElementType::kInt32, sums.dims(), sums.ToInts());
}

void InferMatMulInteger(Inference& op) {
  RequireOneOrEach(op, {2}, 0, -2);
  RequireOneOrEach(op, {3}, 1, -1);
  op.Set(0, ElementType::kInt32, MatMulShape(op.input(0).shape, op.input(1).shape));
}

void EvaluateMatMulInteger(Evaluation& op) {
  op.Set(0, Wrapped(MatMul(Centred(op.input(0), MatrixParameter(op, 2, 0)),
                           Centred(op.input(1), MatrixParameter(op, 3, 1)), ElementType::kFloat64)));
}

void InferQLinearMatMul(Inference& op) {
  RequireOneOrEach(op, {1, 2}, 0, -2);
  RequireOneOrEach(op, {4, 5}, 3, -1);
  op.Set(0, op.input(7).element, MatMulShape(op.input(0).shape, op.input(3).shape));
}

void EvaluateQLinearMatMul(Evaluation& op) {
  const Tensor sums = MatMul(Centred(op.input(0), MatrixParameter(op, 2, 0)),
                             Centred(op.input(3), MatrixParameter(op, 5, 3)), ElementType::kFloat64);
  Requantize(op, sums, MatrixParameter(op, 1, 0), MatrixParameter(op, 4, 3));
}

// Both convolutions have the zero point of the image as input 2.
Tensor ConvolveCentred(const Evaluation& op, int weights, int weights_zero_point) {
  const std::vector<double> bias = DoublesOrZeros(op, 8, op.InferredDims()[1]);
  const Tensor &x = op.input(0), &w = op.input(weights);
  return Convolve(op, Centred(x, AlongAxis(op, 2, x.dims(), 1)),
                  Centred(w, AlongAxis(op, weights_zero_point, w.dims(), 0)), bias);
}

void InferConvInteger(Inference& op) {
  RequireOneOrEach(op, {2}, 0, 1);
  RequireOneOrEach(op, {3}, 1, 0);
  op.Set(0, ElementType::kInt32, ConvolutionShape(op, 1));
}

void EvaluateConvInteger(Evaluation& op) { op.Set(0, Wrapped(ConvolveCentred(op, 1, 3))); }
std::optional<double> ConvIntegerFlops(const Op& op) { return ConvolutionFlops(op, 1, false); }

void InferQLinearConv(Inference& op) {
  RequireOneOrEach(op, {1, 2}, 0, 1);
  RequireOneOrEach(op, {4, 5, 6, 7, 8}, 3, 0);
  op.Set(0, op.input(7).element, ConvolutionShape(op, 3));
}

void EvaluateQLinearConv(Evaluation& op) {
  const Tensor sums = ConvolveCentred(op, 3, 5);
  Requantize(op, sums, op.input(1), AlongAxis(op, 4, sums.dims(), 1));
}

std::optional<double> QLinearConvFlops(const Op& op) { return ConvolutionFlops(op, 3, op.HasInput(8)); }

constexpr Operator kQuantizationOperators[] = {
    {"ConvInteger", kQuantization, InferConvInteger, EvaluateConvInteger, ConvIntegerFlops},
    {"DequantizeLinear", kQuantization, InferDequantizeLinear, EvaluateDequantizeLinear},
    {"DynamicQuantizeLinear", kQuantization, InferDynamicQuantizeLinear, EvaluateDynamicQuantizeLinear},
    {"MatMulInteger", kQuantization, InferMatMulInteger, EvaluateMatMulInteger, MatMulFlops},
    {"QLinearConv", kQuantization, InferQLinearConv, EvaluateQLinearConv, QLinearConvFlops},
    {"QLinearMatMul", kQuantization, InferQLinearMatMul, EvaluateQLinearMatMul, MatMulFlops},
    {"QuantizeLinear", kQuantization, InferQuantizeLinear, EvaluateQuantizeLinear},
};

}  // namespace

OperatorFamily QuantizationOperators() { return kQuantizationOperators; }

}  // namespace graphweld
