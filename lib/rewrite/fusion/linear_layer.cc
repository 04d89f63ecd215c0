#include "rewrite/fusion/linear_layer.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ops/schema/op.h"

namespace graphweld {
namespace {

// Subtracting a mean from nearby data is exact. Behind the layer, it has to cancel products that were rounded
// at the size of the mean times the weights. Up to this norm of them, that costs 2e-6 in float32.
constexpr double kMaxShiftedNorm = 32;

void CheckCount(std::span<const double> values, int64_t channels) {
  if (std::ssize(values) != channels) RefuseMatch(values.size(), " numbers for ", channels, " channels");
  if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) {
    RefuseMatch("a factor is not finite");
  }
}

// Multiplies in place, and returns the largest magnitude. Blocks of a fixed length compile to vector code.
template <typename T, typename Factor>
double ScaleRow(T* __restrict row, int64_t length, const Factor& factor_at) {
  constexpr int kBlock = 16;
  T largest[kBlock] = {};
  const auto scale = [&](int64_t i, T& bound) {
    row[i] = static_cast<T>(row[i] * factor_at(i));
    bound = std::max(bound, std::abs(row[i]));
  };
  int64_t start = 0;
  for (; start + kBlock <= length; start += kBlock) {
    for (int k = 0; k < kBlock; ++k) scale(start + k, largest[k]);
  }
  for (; start < length; ++start) scale(start, largest[0]);
  return *std::ranges::max_element(largest);
}

}  // namespace

Layer::Layer(const Node& node) : node_(node) {
  const bool convolves = node.Is("Conv") || node.Is("ConvTranspose");
  if (!convolves && !node.Is("Gemm") && !node.Is("MatMul")) RefuseMatch(node.op, " is not a linear layer");
  weights_ = node.input(1)->constant;
  if (!IsFloat(weights_.type()) || weights_.size() == 0) RefuseMatch("the weights are not constant floats");
  if (convolves ? weights_.rank() < 3 : weights_.rank() != 2) {
    RefuseMatch("the weights have rank ", weights_.rank());
  }
  const Dims& dims = weights_.dims();
  inputs_first_ = node.Is("Gemm") ? Op(node).Int("transB") == 0 : !node.Is("Conv");
  if (convolves) {
    groups_ = Op(node).Int("group");
    if (groups_ < 1 || dims[0] % groups_ != 0) RefuseMatch("the groups do not divide the weights");
    taps_ = weights_.size() / (dims[0] * dims[1]);
    channel_axis_from_end_ = weights_.rank() - 1;
  }
  group_inputs_ = inputs_first_ ? dims[0] / groups_ : dims[1];
  group_outputs_ = inputs_first_ ? dims[1] : dims[0] / groups_;
}

template <typename T>
double Layer::ScaleInto(T* weights, std::span<const double> factors, bool of_outputs) const {
  const int64_t rows = weights_.dims()[0], columns = weights_.dims()[1], length = columns * taps_;
  double largest = 0;
  for (int64_t row = 0; row < rows; ++row, weights += length) {
    const double* by_column =
        &factors[0] + (of_outputs == inputs_first_ ? row / (rows / groups_) * columns : 0);
    const auto scale = [&](const auto& factor_at) {
      largest = std::max(largest, ScaleRow(weights, length, factor_at));
    };
    if (of_outputs != inputs_first_) {
      scale([factor = factors[row]](int64_t) { return factor; });
    } else if (taps_ == 1) {
      scale([by_column](int64_t i) { return by_column[i]; });
    } else {
      scale([by_column, taps = taps_](int64_t i) { return by_column[i / taps]; });
    }
  }
  return largest;
}

Tensor Layer::Scale(std::span<const double> factors, bool of_outputs) const {
  CheckCount(factors, of_outputs ? outputs() : inputs());
  Tensor result;
  double largest = 0;
  if (weights_.type() == ElementType::kFloat32) {
    result = Tensor(weights_.type(), weights_.dims());
    std::memcpy(result.mutable_bytes().data(), weights_.bytes().data(), weights_.byte_size());
    largest = ScaleInto(result.mutable_values<float>().data(), factors, of_outputs);
    // Weights that all but vanish have lost their precision.
    if (largest < 0x1p-100 && std::ranges::any_of(factors, [](double factor) { return factor != 0; })) {
      if (!(result == weights_)) RefuseMatch("the scaled weights underflow");
    }
  } else {
    std::vector<double> values = weights_.ToDoubles();
    largest = ScaleInto(values.data(), factors, of_outputs);
    result = Tensor::FromDoubles(weights_.type(), weights_.dims(), values);
  }
  weights_.ReleasePages();
  if (!FitsRange(largest, weights_.type()))
    RefuseMatch("the scaled weights do not fit ", NameOf(weights_.type()));
  return result;
}

Tensor Layer::ScaleOutputs(std::span<const double> factors) const { return Scale(factors, true); }

Tensor Layer::ScaleInputs(std::span<const double> factors) const {
  if (node_.Is("Gemm") && Op(node_).Int("transA") != 0) RefuseMatch("the input is transposed");
  return Scale(factors, false);
}

std::vector<double> Layer::Response(std::span<const double> values) const {
  CheckCount(values, inputs());
  if (node_.Is("ConvTranspose")) RefuseMatch("a transposed convolution does not respond evenly");
  if (node_.Is("Gemm") && Op(node_).Int("transA") != 0) RefuseMatch("the input is transposed");
  const double alpha = node_.Is("Gemm") ? Op(node_).Float("alpha") : 1;
  const int64_t rows = weights_.dims()[0], columns = weights_.dims()[1];
  const std::vector<double> weights = weights_.ToDoubles();
  std::vector<double> response(outputs()), squares(outputs());
  for (int64_t row = 0, index = 0; row < rows; ++row) {
    const int64_t first_column = row / (rows / groups_) * columns;
    for (int64_t column = first_column; column < first_column + columns; ++column) {
      const int64_t output = inputs_first_ ? column : row;
      for (int64_t tap = 0; tap < taps_; ++tap) {
        const double term = alpha * weights[index++] * values[inputs_first_ ? row : column];
        response[output] += term;
        squares[output] += term * term;
      }
    }
  }
  if (const double norm = std::sqrt(std::ranges::max(squares)); norm > kMaxShiftedNorm)
    RefuseMatch("the shift would leave terms of ", norm, " to cancel in the layer's sums");
  return response;
}

std::vector<double> AlongAxis(const Numbers& constant, int axis_from_end, int64_t channels) {
  if (constant.values.size() == 1) return std::vector<double>(channels, constant.values[0]);
  const int axis = static_cast<int>(constant.dims.size()) - axis_from_end;
  if (axis < 0 || constant.dims[axis] != channels || std::ssize(constant.values) != channels) {
    RefuseMatch("a constant of shape ", ListText(constant.dims), " does not line up with the ", channels,
                " channels");
  }
  return constant.values;
}

}  // namespace graphweld
