// Resize and Upsample.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>

#include "ops/nn/operands.h"
#include "ops/nn/resampling.h"
#include "ops/reference/broadcast.h"
#include "ops/reference/copy.h"
#include "ops/schema/families.h"

namespace graphweld {
namespace {

void InferResize(Inference& op) {
  const Type& x = op.input(0);
  op.Set(0, x.element,
         x.shape          ? std::optional(ResampledShape(op, *x.shape))
         : op.Has("axes") ? std::nullopt
                          : op.FindExprs("sizes"));
}

Tensor Interpolated(const Tensor& source, int axis, const ResampledAxis& samples) {
  Dims dims = source.dims();
  dims[axis] = samples.output;
  Tensor result(ElementType::kFloat64, dims);
  const AxisLayout from(source.dims(), axis), to(dims, axis);
  const std::vector<double> x = source.ToDoubles();
  double* y = result.mutable_values<double>().data();
  for (int64_t outer = 0; outer < to.outer && result.size() > 0; ++outer) {
    for (size_t tap = 0; tap < samples.weights.size(); ++tap) {
      const double* in = &x[from.Offset(outer, samples.positions[tap], 0)];
      double* out = y + to.Offset(outer, static_cast<int64_t>(tap) / samples.taps, 0);
      for (int64_t i = 0; i < to.inner; ++i) out[i] += samples.weights[tap] * in[i];
    }
  }
  return result;
}

void EvaluateResize(Evaluation& op) {
  const ElementType type = op.input(0).type();
  Tensor y = op.input(0);
  const std::vector<ResampledAxis> axes = ResamplingOf(op, y.dims());
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (axes[axis].IsIdentity()) continue;
    y = axes[axis].taps == 1 ? Taken(y, axis, axes[axis].positions) : Interpolated(y, axis, axes[axis]);
  }
  if (y.type() != type) {
    std::vector<double> values = y.ToDoubles();
    if (!IsFloat(type))
      std::ranges::transform(values, values.begin(), [](double x) { return std::nearbyint(x); });
    y = Tensor::FromDoubles(type, y.dims(), values);
  }
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (axes[axis].extrapolated.empty()) continue;
    Dims positions(axes[axis].output);
    std::iota(positions.begin(), positions.end(), 0);
    for (int64_t position : axes[axis].extrapolated) positions[position] = -1;
    y = Taken(y, axis, positions, Tensor::Scalar(type, op.Float("extrapolation_value")));
  }
  op.Set(0, y);
}

// A multiplication and an addition for each tap of two resized axes.
std::optional<double> ResizeFlops(const Op& op) {
  const std::string mode = op.String("mode");
  return FlopsPerOutput(op, mode == "nearest" ? 0 : mode == "cubic" ? 16 : 8);
}

constexpr Operator kResizeOperators[] = {
    {"Resize", 0, InferResize, EvaluateResize, ResizeFlops},
    {"Upsample", 0, InferResize, EvaluateResize, ResizeFlops},
};

}  // namespace

OperatorFamily ResizeOperators() { return kResizeOperators; }

}  // namespace graphweld
