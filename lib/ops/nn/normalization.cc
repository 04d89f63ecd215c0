// The normalizations, and Softmax with its kin.
#include <algorithm>
#include <cmath>
#include <functional>
#include <tuple>
#include <utility>

#include "ops/nn/arithmetic.h"
#include "ops/nn/operands.h"
#include "ops/reference/broadcast.h"
#include "ops/reference/copy.h"
#include "ops/schema/families.h"
#include "ops/tensor/elementwise.h"
#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

using RowFunction = std::function<void(std::span<double> row)>;

// Applies `function` in place to each line along the middle axis.
void ForEachRow(std::vector<double>& x, const AxisLayout& layout, const RowFunction& function) {
  if (x.empty()) return;
  std::vector<double> row(layout.length);
  for (int64_t outer = 0; outer < layout.outer; ++outer) {
    for (int64_t inner = 0; inner < layout.inner; ++inner) {
      double* first = &x[layout.Offset(outer, 0, inner)];
      for (int64_t k = 0; k < layout.length; ++k) row[k] = first[k * layout.inner];
      function(row);
      for (int64_t k = 0; k < layout.length; ++k) first[k * layout.inner] = row[k];
    }
  }
}

// Rows that run from `axis` to the end.
AxisLayout TrailingRows(const Dims& dims, int axis) {
  AxisLayout layout(dims, axis);
  layout.length *= layout.inner;
  layout.inner = 1;
  return layout;
}

void SetLikeInput(Evaluation& op, const std::vector<double>& y) {
  op.Set(0, Tensor::FromDoubles(op.input(0).type(), op.input(0).dims(), y));
}

void MapRows(Evaluation& op, bool trailing, int64_t axis, const RowFunction& function) {
  const Dims& dims = op.input(0).dims();
  const int index = NormalizeAxis(axis, static_cast<int>(dims.size()));
  std::vector<double> x = op.input(0).ToDoubles();
  ForEachRow(x, trailing ? TrailingRows(dims, index) : AxisLayout(dims, index), function);
  SetLikeInput(op, x);
}

void LogSoftmax(std::span<double> row) {
  const double largest = std::ranges::max(row);
  double total = 0;
  for (double x : row) total += std::exp(x - largest);
  const double logarithm = std::log(total);
  for (double& x : row) x = x - largest - logarithm;
}

void Hardmax(std::span<double> row) {
  const auto largest = std::ranges::max_element(row);
  std::ranges::fill(row, 0);
  *largest = 1;
}

// Before opset 13 the input is flattened to a matrix at the axis.
template <void (*kFunction)(std::span<double>)>
void EvaluateSoftmax(Evaluation& op) {
  MapRows(op, op.opset() < 13, op.Int("axis"), kFunction);
}

void InferAlongAxis(Inference& op) {
  if (op.input(0).shape) NormalizeAxis(op.Int("axis"), op.input(0).rank());
  InferLikeInput(op);
}

void EvaluateLpNormalization(Evaluation& op) {
  const int64_t p = op.Int("p");
  Require(p == 1 || p == 2, "p must be 1 or 2");
  MapRows(op, false, op.Int("axis"), [p](std::span<double> row) {
    double sum = 0;
    for (double x : row) sum += p == 1 ? std::abs(x) : x * x;
    const double norm = p == 1 ? sum : std::sqrt(sum);
    for (double& x : row) x = norm == 0 ? 0 : x / norm;
  });
}

void EvaluateLrn(Evaluation& op) {
  const int64_t size = op.Int("size");
  Require(size > 0 && size <= kMaxDimension, "size cannot be ", size);
  const double alpha = op.Float("alpha") / static_cast<double>(size), beta = op.Float("beta"),
               bias = op.Float("bias");
  MapRows(op, false, 1, [&](std::span<double> row) {
    const std::vector<double> x(row.begin(), row.end());
    for (int64_t c = 0; c < std::ssize(x); ++c) {
      double sum = 0;
      const int64_t last = std::min<int64_t>(std::ssize(x) - 1, c + size / 2);
      for (int64_t i = std::max<int64_t>(0, c - (size - 1) / 2); i <= last; ++i) sum += x[i] * x[i];
      row[c] /= std::pow(bias + alpha * sum, beta);
    }
  });
}

struct Moments {
  double mean = 0, variance = 0;
};

Moments MomentsOf(std::span<const double> row, bool centred = true) {
  Moments moments;
  for (double x : row) moments.mean += x;
  moments.mean = centred ? moments.mean / static_cast<double>(row.size()) : 0;
  for (double x : row) moments.variance += (x - moments.mean) * (x - moments.mean);
  moments.variance /= static_cast<double>(row.size());
  return moments;
}

// Returns the mean and the reciprocal of the standard deviation.
std::pair<double, double> Standardize(std::span<double> row, double epsilon, bool centred = true) {
  const Moments moments = MomentsOf(row, centred);
  const double inverse = 1 / std::sqrt(moments.variance + epsilon);
  for (double& x : row) x = (x - moments.mean) * inverse;
  return {moments.mean, inverse};
}

// y = y * input 1 + input 2, each broadcast.
void ScaleAndShift(const Evaluation& op, std::vector<double>& y) {
  for (int index : {1, 2}) {
    if (!op.HasInput(index)) continue;
    const std::vector<double> operand = BroadcastTo(op.input(index), op.input(0).dims()).ToDoubles();
    for (size_t i = 0; i < y.size(); ++i) y[i] = index == 1 ? y[i] * operand[i] : y[i] + operand[i];
  }
}

void InferLayerNormalization(Inference& op) {
  InferAlongAxis(op);
  std::optional<Shape> shape = op.input(0).shape;
  if (shape) std::fill(shape->begin() + NormalizeAxis(op.Int("axis"), op.input(0).rank()), shape->end(), 1);
  const std::optional<ElementType> stash = ElementTypeFromNumber(op.Int("stash_type"));
  Require(stash && IsFloat(*stash), "stash_type is no floating-point type");
  for (int index : {1, 2}) op.Set(index, *stash, shape);
}

void EvaluateLayerNormalization(Evaluation& op) {
  const Dims& dims = op.input(0).dims();
  const AxisLayout layout = TrailingRows(dims, NormalizeAxis(op.Int("axis"), op.input(0).rank()));
  const double epsilon = op.Float("epsilon");
  std::vector<double> y = op.input(0).ToDoubles(), means = ZeroDoubles({layout.outer}), inverses = means;
  for (int64_t row = 0; row < layout.outer; ++row) {
    std::tie(means[row], inverses[row]) =
        Standardize(std::span(y).subspan(row * layout.length, layout.length), epsilon);
  }
  ScaleAndShift(op, y);
  SetLikeInput(op, y);
  for (int index : {1, 2}) {
    if (!op.HasOutput(index)) continue;
    op.Set(index, Tensor::FromDoubles(op.InferredTypes()[index].element, op.InferredDims(index),
                                      index == 1 ? means : inverses));
  }
}

void InferRmsNormalization(Inference& op) {
  InferAlongAxis(op);
  op.Set(0, op.input(1).element, op.input(0).shape);
}

void EvaluateRmsNormalization(Evaluation& op) {
  const Dims& dims = op.input(0).dims();
  const double epsilon = op.Float("epsilon");
  std::vector<double> y = op.input(0).ToDoubles();
  ForEachRow(y, TrailingRows(dims, NormalizeAxis(op.Int("axis"), op.input(0).rank())),
             [&](std::span<double> row) { Standardize(row, epsilon, false); });
  ScaleAndShift(op, y);
  op.Set(0, Tensor::FromDoubles(op.input(1).type(), dims, y));
}

// InstanceNormalization has a group for each channel. Before opset 21 GroupNormalization scales whole groups.
void EvaluateGroupNormalization(Evaluation& op) {
  const Dims& dims = op.input(0).dims();
  Require(dims.size() >= 2, "the input needs a batch and a channel axis");
  const int64_t groups = op.FindInt("num_groups").value_or(dims[1]);
  Require(groups > 0 && dims[1] % groups == 0, groups, " groups do not divide ", dims[1], " channels");
  const int64_t scales = op.opset() < 21 ? groups : dims[1];
  const std::vector<double> scale = DoublesOrZeros(op, 1, scales), bias = DoublesOrZeros(op, 2, scales);
  const int64_t image = CheckedProduct(std::span(dims).subspan(1));
  const double epsilon = op.Float("epsilon");
  std::vector<double> y = op.input(0).ToDoubles();
  ForEachRow(y, AxisLayout({dims[0] * groups, image / groups}, 1),
             [&](std::span<double> row) { Standardize(row, epsilon); });
  for (int64_t at = 0, part = 0; at < std::ssize(y); at += image / scales, part = (part + 1) % scales) {
    for (double& x : std::span(y).subspan(at, image / scales)) x = x * scale[part] + bias[part];
  }
  SetLikeInput(op, y);
}

void InferBatchNormalization(Inference& op) {
  InferLikeInput(op);
  for (int index = 1; index < op.output_count(); ++index)
    op.Set(index, op.input(3).element, op.input(3).shape);
}

void EvaluateBatchNormalization(Evaluation& op) {
  const Tensor& input = op.input(0);
  Require(input.rank() >= 1, "the input needs a batch axis");
  const Dims dims = input.rank() == 1 ? Dims{input.size(), 1} : input.dims();
  const AxisLayout layout =
      op.FindInt("spatial").value_or(1) != 0 ? AxisLayout(dims, 1) : TrailingRows(dims, 1);
  const auto operand = [&](int index) { return DoublesOrZeros(op, index, layout.length); };
  const std::vector<double> scale = operand(1), bias = operand(2);
  std::vector<double> mean = operand(3), variance = operand(4), y = input.ToDoubles();
  std::vector<double> channel(layout.outer * layout.inner);
  if (op.opset() < 14 && op.output_count() > 1 && op.HasOutput(1)) {
    Fail(ErrorKind::kUnsupported, "training before opset 14 has no kernel");
  }
  const bool training = op.FindInt("training_mode").value_or(0) != 0;
  const double epsilon = op.Float("epsilon"), momentum = op.Float("momentum");
  for (int64_t c = 0; c < layout.length && !y.empty(); ++c) {
    Moments moments{mean[c], variance[c]};
    if (training) {
      for (int64_t n = 0; n < layout.outer; ++n) {
        std::copy_n(&y[layout.Offset(n, c, 0)], layout.inner, &channel[n * layout.inner]);
      }
      moments = MomentsOf(channel);
      mean[c] = mean[c] * momentum + moments.mean * (1 - momentum);
      variance[c] = variance[c] * momentum + moments.variance * (1 - momentum);
    }
    const double factor = scale[c] / std::sqrt(moments.variance + epsilon);
    for (int64_t n = 0; n < layout.outer; ++n) {
      for (double& x : std::span(y).subspan(layout.Offset(n, c, 0), layout.inner)) {
        x = (x - moments.mean) * factor + bias[c];
      }
    }
  }
  SetLikeInput(op, y);
  op.Set(1, Tensor::FromDoubles(op.input(3).type(), op.input(3).dims(), mean));
  op.Set(2, Tensor::FromDoubles(op.input(4).type(), op.input(4).dims(), variance));
}

constexpr Operator kNormalizationOperators[] = {
    {"BatchNormalization", 0, InferBatchNormalization, EvaluateBatchNormalization, FlopsPerElement<2>},
    {"GroupNormalization", 0, InferLikeInput, EvaluateGroupNormalization, FlopsPerElement<7>},
    {"Hardmax", 0, InferAlongAxis, EvaluateSoftmax<Hardmax>},
    {"InstanceNormalization", 0, InferLikeInput, EvaluateGroupNormalization, FlopsPerElement<7>},
    {"LayerNormalization", 0, InferLayerNormalization, EvaluateLayerNormalization, FlopsPerElement<7>},
    {"LogSoftmax", 0, InferAlongAxis, EvaluateSoftmax<LogSoftmax>, FlopsPerElement<5>},
    {"LpNormalization", 0, InferAlongAxis, EvaluateLpNormalization, FlopsPerElement<3>},
    {"LRN", 0, InferLikeInput, EvaluateLrn, FlopsPerElement<7>},
    {.name = "MeanVarianceNormalization",
     .infer = InferLikeInput,
     .flops = FlopsPerElement<5>,
     .first_version = 9},
    {"RMSNormalization", 0, InferRmsNormalization, EvaluateRmsNormalization, FlopsPerElement<4>},
    {"Softmax", 0, InferAlongAxis, EvaluateSoftmax<Softmax>, FlopsPerElement<5>},
};

}  // namespace

OperatorFamily NormalizationOperators() { return kNormalizationOperators; }

}  // namespace graphweld
