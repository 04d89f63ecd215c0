// Linear quantization, and the products on quantized operands.
#include <algorithm>
#include <array>
#include <cmath>

#include "ops/nn/convolution.h"
#include "ops/nn/matrix.h"
#include "ops/nn/operands.h"
#include "ops/reference/blocks.h"
#include "ops/reference/copy.h"
#include "ops/schema/families.h"
#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

using Operands = std::span<const double* const>;

// The type that an attribute names, where 0 or no attribute means `otherwise`.
ElementType TypeAttribute(const Op& op, std::string_view name, ElementType otherwise) {
  const int64_t number = op.FindInt(name).value_or(0);
  const std::optional<ElementType> type = number == 0 ? otherwise : ElementTypeFromNumber(number);
  Require(type.has_value(), name, " is no element type");
  return *type;
}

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

// The same for QuantizeLinear and DequantizeLinear, whose parameters may also be given for blocks.
Tensor ParameterOf(const Evaluation& op, int index) {
  const Dims& dims = op.input(0).dims();
  const int64_t block = op.FindInt("block_size").value_or(0), stated_axis = op.FindInt("axis").value_or(1);
  if (block <= 0 || !op.HasInput(index) || op.input(index).size() == 1)
    return AlongAxis(op, index, dims, stated_axis);
  const int axis = NormalizeAxis(stated_axis, op.input(0).rank());
  Dims blocks = dims, positions(dims[axis]);
  blocks[axis] = CeilDiv(dims[axis], block);
  Require(op.input(index).dims() == blocks, "input ", index, " needs the shape ", ListText(blocks));
  for (int64_t i = 0; i < dims[axis]; ++i) positions[i] = i / block;
  return Taken(op.input(index), axis, positions);
}

// Rounds half to even, adds the zero point and saturates.
Tensor Quantized(const Tensor& scaled, const Tensor& zero_point, ElementType type) {
  return MapDoubles(type, std::array{scaled, zero_point}, [](Operands in, std::span<double> out) {
    for (size_t i = 0; i < out.size(); ++i) out[i] = std::nearbyint(in[0][i]) + in[1][i];
  });
}

Tensor Quotient(const Tensor& a, const Tensor& b, ElementType precision) {
  return MapDoubles(precision, std::array{a, b}, [](Operands in, std::span<double> out) {
    for (size_t i = 0; i < out.size(); ++i) out[i] = in[0][i] / in[1][i];
  });
}

// (x - zero_point) * scale
Tensor Dequantized(const Tensor& x, const Tensor& zero_point, const Tensor& scale, ElementType type) {
  return MapDoubles(type, std::array{x, zero_point, scale}, [](Operands in, std::span<double> out) {
    for (size_t i = 0; i < out.size(); ++i) out[i] = (in[0][i] - in[1][i]) * in[2][i];
  });
}

Tensor Centred(const Tensor& x, const Tensor& zero_point) {
  const Tensor centred =
      Dequantized(x, zero_point, Tensor::Scalar(ElementType::kInt32, 1), ElementType::kInt32);
  Require(centred.dims() == x.dims(), "a zero point does not fit its operand of shape ", ListText(x.dims()));
  return centred;
}

void InferQuantizeLinear(Inference& op) {
  op.Set(0, op.HasInput(2) ? op.input(2).element : TypeAttribute(op, "output_dtype", ElementType::kUint8),
         op.input(0).shape);
}

// The division is rounded to the scale's type, which decides the ties.
void EvaluateQuantizeLinear(Evaluation& op) {
  const ElementType scale_type = IsFloat(op.input(1).type()) ? op.input(1).type() : ElementType::kFloat64;
  const Tensor scaled = Quotient(op.input(0), ParameterOf(op, 1), TypeAttribute(op, "precision", scale_type));
  op.Set(0, Quantized(scaled, ParameterOf(op, 2), op.InferredTypes()[0].element));
}

void InferDequantizeLinear(Inference& op) {
  op.Set(0, TypeAttribute(op, "output_dtype", op.input(1).element), op.input(0).shape);
}

void EvaluateDequantizeLinear(Evaluation& op) {
  op.Set(0, Dequantized(op.input(0), ParameterOf(op, 2), ParameterOf(op, 1), op.InferredTypes()[0].element));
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
  op.Set(0, ElementType::kInt32, MatMulShape(op.input(0).shape, op.input(1).shape));
}

void EvaluateMatMulInteger(Evaluation& op) {
  op.Set(0, Wrapped(MatMul(Centred(op.input(0), MatrixParameter(op, 2, 0)),
                           Centred(op.input(1), MatrixParameter(op, 3, 1)), ElementType::kFloat64)));
}

void InferQLinearMatMul(Inference& op) {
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

void InferConvInteger(Inference& op) { op.Set(0, ElementType::kInt32, ConvolutionShape(op, 1)); }
void EvaluateConvInteger(Evaluation& op) { op.Set(0, Wrapped(ConvolveCentred(op, 1, 3))); }
std::optional<double> ConvIntegerFlops(const Op& op) { return ConvolutionFlops(op, 1, false); }

void InferQLinearConv(Inference& op) { op.Set(0, op.input(7).element, ConvolutionShape(op, 3)); }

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
