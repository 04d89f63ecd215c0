#include "ops/nn/resampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>

#include "ops/nn/arithmetic.h"
#include "support/error.h"

namespace graphweld {
namespace {

struct AxisScale {
  int64_t input = 0, output = 0;
  double scale = 1;
  double roi_start = 0, roi_end = 1;
};

std::vector<int> AxesOf(const Op& op, int rank) {
  std::vector<int> axes;
  for (int64_t axis : op.FindInts("axes").value_or(Dims{})) axes.push_back(NormalizeAxis(axis, rank));
  if (axes.empty()) {
    axes.resize(rank);
    std::iota(axes.begin(), axes.end(), 0);
  }
  return axes;
}

// Exporters leave an operand out either by name or as an empty tensor.
bool IsGiven(const Op& op, std::string_view name) {
  if (!op.Has(name)) return false;
  const int index = op.InputIndex(name);
  if (index < 0) return true;
  const Tensor known = op.Known(index);
  return known ? known.size() > 0 : op.node().input(index)->type.StaticSize() != 0;
}

bool KeepsAspectRatio(const Op& op) {
  const std::string policy = op.String("keep_aspect_ratio_policy");
  if (policy.empty() || policy == "stretch") return false;
  Require(policy == "not_larger" || policy == "not_smaller", "unknown keep_aspect_ratio_policy '", policy,
          "'");
  return true;
}

// Runtimes multiply in single precision, where 10 * 0.7f is 7.
int64_t ScaledLength(int64_t length, double scale) {
  const float product = static_cast<float>(length) * static_cast<float>(scale);
  Require(scale > 0 && product <= static_cast<float>(kMaxDimension), "a scale cannot be ", scale);
  return scale == std::floor(scale) ? length * static_cast<int64_t>(scale) : static_cast<int64_t>(product);
}

Expr ScaledLength(const Expr& length, double scale) {
  if (length.is_constant()) return ScaledLength(*length.constant(), scale);
  constexpr int64_t kDenominator = 16;  // Such fractions multiply lengths without rounding.
  const double numerator = scale * kDenominator;
  if (numerator != std::floor(numerator) || numerator <= 0 || numerator > 65536) return Expr::Unknown();
  const int64_t common = std::gcd(static_cast<int64_t>(numerator), kDenominator);
  return FloorDiv(length * (static_cast<int64_t>(numerator) / common), kDenominator / common);
}

void ApplySizes(const Op& op, const std::vector<int>& axes, std::vector<AxisScale>& scales) {
  const Dims sizes = op.Ints("sizes");
  Require(sizes.size() == axes.size(), "sizes needs ", axes.size(), " entries");
  std::vector<double> ratios;
  for (size_t i = 0; i < axes.size(); ++i) {
    AxisScale& axis = scales[axes[i]];
    Require(sizes[i] >= 0 && sizes[i] <= kMaxDimension && (axis.input > 0 || sizes[i] == 0),
            "an axis of length ", axis.input, " cannot be resized to ", sizes[i]);
    axis.output = sizes[i];
    axis.scale = axis.input > 0 ? static_cast<double>(sizes[i]) / static_cast<double>(axis.input) : 1;
    ratios.push_back(axis.scale);
  }
  if (!KeepsAspectRatio(op) || axes.empty()) return;
  const bool shrink = op.String("keep_aspect_ratio_policy") == "not_larger";
  const double scale = shrink ? std::ranges::min(ratios) : std::ranges::max(ratios);
  for (int axis : axes) {
    scales[axis].scale = scale;
    scales[axis].output = std::llround(scale * static_cast<double>(scales[axis].input));
  }
}

std::vector<AxisScale> ScalesOf(const Op& op, const Dims& input) {
  const std::vector<int> axes = AxesOf(op, static_cast<int>(input.size()));
  std::vector<AxisScale> scales;
  for (int64_t length : input) scales.push_back({.input = length, .output = length});
  if (IsGiven(op, "sizes")) {
    ApplySizes(op, axes, scales);
    return scales;
  }
  const std::vector<double> factors = op.FindFloats("scales").value_or(std::vector<double>{});
  Require(factors.size() == axes.size(), "scales or sizes needs ", axes.size(), " entries");
  for (size_t i = 0; i < axes.size(); ++i) {
    scales[axes[i]].scale = factors[i];
    scales[axes[i]].output = ScaledLength(input[axes[i]], factors[i]);
  }
  return scales;
}

// The modes, with those implied before opset 11.
class Resampler {
 public:
  explicit Resampler(const Op& op)
      : mode_(op.String("mode")),
        transformation_(op.opset() < 11 ? "asymmetric" : op.String("coordinate_transformation_mode")),
        rounding_(op.String("nearest_mode")),
        cubic_(op.FindFloat("cubic_coeff_a").value_or(0)),
        antialias_(op.FindInt("antialias").value_or(0) != 0),
        exclude_outside_(op.FindInt("exclude_outside").value_or(0) != 0) {
    if (mode_ == "bilinear") mode_ = "linear";
    Require(mode_ == "nearest" || mode_ == "linear" || mode_ == "cubic", "unknown mode '", mode_, "'");
  }

  bool crops() const { return transformation_ == "tf_crop_and_resize"; }

  ResampledAxis Sample(const AxisScale& scale) const {
    ResampledAxis axis{.input = scale.input, .output = scale.output};
    const bool unchanged = scale.scale == 1 && scale.roi_start == 0 && scale.roi_end == 1;
    const bool nearest = unchanged || mode_ == "nearest";
    const double stretch = antialias_ && scale.output > 0 ? std::min(scale.scale, 1.0) : 1.0;
    if (!nearest) axis.taps = 2 * static_cast<int64_t>(std::ceil((mode_ == "cubic" ? 2 : 1) / stretch));
    axis.weights = ZeroDoubles({axis.output, axis.taps});
    axis.positions.resize(axis.weights.size());
    const auto last = static_cast<double>(scale.input - 1);
    for (int64_t o = 0; o < axis.output; ++o) {
      double x = unchanged ? static_cast<double>(o) : Coordinate(scale, static_cast<double>(o));
      if (crops() && !(x >= 0 && x <= last)) {
        axis.extrapolated.push_back(o);
        x = 0;
      }
      if (nearest) {
        axis.positions[o] = static_cast<int64_t>(std::clamp(Nearest(x, scale.scale), 0.0, last));
        axis.weights[o] = 1;
      } else {
        Interpolate(x, stretch, o, axis);
      }
    }
    return axis;
  }

  bool DependsOnRuntime(const AxisScale& axis) const {
    if (axis.scale == 1) return false;
    const double scaled = static_cast<double>(axis.input) * axis.scale;
    const bool is_whole = scaled - static_cast<double>(axis.output) < 1e-6 * scaled;
    if (axis.input == axis.output || (transformation_ == "align_corners" && !is_whole)) return true;
    if (mode_ != "nearest") return false;
    constexpr int64_t kMaxExamined = 1 << 16;
    const auto position = [&](double x) { return std::clamp(x, 0.0, static_cast<double>(axis.input - 1)); };
    for (int64_t o = 0; o < axis.output; ++o) {
      if (o == kMaxExamined) return true;
      const double single = Rounded(Coordinate(axis, static_cast<float>(o)), axis.scale);
      if (position(single) != position(Nearest(Coordinate(axis, static_cast<double>(o)), axis.scale)))
        return true;
    }
    return false;
  }

 private:
  template <typename Real>
  Real Coordinate(const AxisScale& axis, Real o) const {
    constexpr Real kHalf = 0.5;
    const auto input = static_cast<Real>(axis.input), output = static_cast<Real>(axis.output);
    const auto scale = static_cast<Real>(axis.scale);
    const Real centred = (o + kHalf) / scale - kHalf;
    if (transformation_ == "half_pixel") return centred;
    if (transformation_ == "asymmetric") return o / scale;
    if (transformation_ == "pytorch_half_pixel") return output > 1 ? centred : 0;
    if (transformation_ == "tf_half_pixel_for_nn") return (o + kHalf) / scale;
    if (transformation_ == "half_pixel_symmetric") return centred + (input - output / scale) / 2;
    // As in ONNX's conformance data, the corners are those of the scaled length before it is rounded down.
    if (transformation_ == "align_corners") {
      const Real scaled = input * scale, length = scaled - output < 1e-6 * scaled ? output : scaled;
      return output > 1 ? o * (input - 1) / (length - 1) : 0;
    }
    Require(crops(), "unknown coordinate_transformation_mode '", transformation_, "'");
    const double extent = (axis.roi_end - axis.roi_start) * (input - 1);
    return static_cast<Real>(axis.roi_start * (input - 1) +
                             (output > 1 ? o * extent / (output - 1) : extent / 2));
  }

  double Nearest(double exact, double scale) const {
    // A coordinate that is whole or half but for the rounding of the scale is taken as such.
    const double halves = std::round(2 * exact) / 2;
    return Rounded(std::abs(exact - halves) <= 1e-7 * (std::abs(exact) + 1) ? halves : exact, scale);
  }

  double Rounded(double x, double scale) const {
    if (rounding_.empty()) return scale < 1 ? std::ceil(x) : std::floor(x);
    if (rounding_ == "round_prefer_floor") return std::ceil(x - 0.5);
    if (rounding_ == "round_prefer_ceil") return std::floor(x + 0.5);
    if (rounding_ == "floor") return std::floor(x);
    Require(rounding_ == "ceil", "unknown nearest_mode '", rounding_, "'");
    return std::ceil(x);
  }

  void Interpolate(double x, double stretch, int64_t o, ResampledAxis& axis) const {
    const int64_t first = static_cast<int64_t>(std::floor(x)) - axis.taps / 2 + 1;
    double* weights = &axis.weights[o * axis.taps];
    double total = 0;
    for (int64_t t = 0; t < axis.taps; ++t) {
      const int64_t position = std::clamp<int64_t>(first + t, 0, axis.input - 1);
      const double distance = std::abs(static_cast<double>(first + t) - x) * stretch;
      axis.positions[o * axis.taps + t] = position;
      if (exclude_outside_ && position != first + t) continue;
      weights[t] = mode_ == "cubic" ? CubicWeight(distance, cubic_) : std::max(0.0, 1 - distance);
      total += weights[t];
    }
    if (total == 0 || (!exclude_outside_ && stretch == 1)) return;
    for (int64_t t = 0; t < axis.taps; ++t) weights[t] /= total;
  }

  std::string mode_, transformation_, rounding_;
  double cubic_;
  bool antialias_, exclude_outside_;
};

}  // namespace

bool ResampledAxis::IsIdentity() const {
  if (input != output || taps != 1 || !extrapolated.empty()) return false;
  for (int64_t o = 0; o < output; ++o) {
    if (positions[o] != o) return false;
  }
  return true;
}

std::vector<ResampledAxis> ResamplingOf(const Op& op, const Dims& input) {
  const Resampler resampler(op);
  std::vector<AxisScale> scales = ScalesOf(op, input);
  if (resampler.crops()) {
    const std::vector<int> axes = AxesOf(op, static_cast<int>(input.size()));
    const std::vector<double> roi = op.FindFloats("roi").value_or(std::vector<double>{});
    Require(roi.size() == 2 * axes.size(), "roi needs ", 2 * axes.size(), " entries");
    for (size_t i = 0; i < axes.size(); ++i) {
      scales[axes[i]].roi_start = roi[i];
      scales[axes[i]].roi_end = roi[axes.size() + i];
    }
  }
  std::vector<ResampledAxis> axes;
  for (const AxisScale& scale : scales) axes.push_back(resampler.Sample(scale));
  return axes;
}

bool SamplesDependOnRuntime(const Op& op, const Dims& input) {
  const Resampler resampler(op);
  return std::ranges::any_of(ScalesOf(op, input),
                             [&](const AxisScale& axis) { return resampler.DependsOnRuntime(axis); });
}

Shape ResampledShape(const Op& op, const Shape& input) {
  const std::vector<int> axes = AxesOf(op, static_cast<int>(input.size()));
  Shape shape = input;
  for (int axis : axes) shape[axis] = Expr::Unknown();
  if (!IsGiven(op, "sizes")) {
    const std::optional<std::vector<double>> scales = op.FindFloats("scales");
    if (!scales) return shape;
    Require(scales->size() == axes.size(), "scales or sizes needs ", axes.size(), " entries");
    for (size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = ScaledLength(input[axes[i]], (*scales)[i]);
  } else if (const std::optional<Dims> dims = ToConstants(input); dims && op.FindInts("sizes")) {
    const std::vector<AxisScale> scales = ScalesOf(op, *dims);
    for (int axis : axes) shape[axis] = scales[axis].output;
  } else if (const auto sizes = op.FindExprs("sizes"); sizes && !sizes->empty() && !KeepsAspectRatio(op)) {
    Require(sizes->size() == axes.size(), "sizes needs ", axes.size(), " entries");
    for (size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = (*sizes)[i];
  }
  return shape;
}

}  // namespace graphweld
