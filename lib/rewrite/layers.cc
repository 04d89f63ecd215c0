#include "rewrite/layers.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ops/op.h"

namespace graphweld {
namespace {

void CheckCount(std::span<const double> values, int64_t channels) {
  if (std::ssize(values) != channels) RefuseMatch(values.size(), " numbers for ", channels, " channels");
  if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) {
    RefuseMatch("a factor is not finite");
  }
}

// Returns the largest magnitude. Four maxima keep the loop from waiting for each one.
template <typename T>
double LargestMagnitude(std::span<const T> values) {
  T largest[4] = {};
  size_t i = 0;
  for (; i + 4 <= values.size(); i += 4) {
    for (size_t k = 0; k < 4; ++k) largest[k] = std::max(largest[k], std::abs(values[i + k]));
  }
  for (; i < values.size(); ++i) largest[0] = std::max(largest[0], std::abs(values[i]));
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
    const double* by_column = &factors[0] + (of_outputs == inputs_first_ ? row / (rows / groups_) * columns : 0);
    if (of_outputs != inputs_first_) {
      const double factor = factors[row];
      for (int64_t i = 0; i < length; ++i) weights[i] = static_cast<T>(weights[i] * factor);
    } else if (taps_ == 1) {
      for (int64_t i = 0; i < length; ++i) weights[i] = static_cast<T>(weights[i] * by_column[i]);
    } else {
      for (int64_t i = 0; i < length; ++i) weights[i] = static_cast<T>(weights[i] * by_column[i / taps_]);
    }
    largest = std::max(largest, LargestMagnitude<T>({weights, static_cast<size_t>(length)}));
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
  if (!FitsRange(largest, weights_.type())) RefuseMatch("the scaled weights do not fit ", NameOf(weights_.type()));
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
  std::vector<double> response(outputs());
  for (int64_t row = 0, index = 0; row < rows; ++row) {
    const int64_t first_column = row / (rows / groups_) * columns;
    for (int64_t column = first_column; column < first_column + columns; ++column) {
      double sum = 0;
      for (int64_t tap = 0; tap < taps_; ++tap) sum += weights[index++];
      response[inputs_first_ ? column : row] += alpha * sum * values[inputs_first_ ? row : column];
    }
  }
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
