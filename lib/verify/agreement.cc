#include "verify/agreement.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/traversal.h"
#include "support/text.h"

namespace graphweld {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kMaskMagnitude = 1e30;  // Larger values stand for infinity, and would hide any error.
constexpr double kApproximateRtol = 1e-2;

struct Bounds {
  double rtol, atol;
};

Bounds DefaultBounds(ElementType type) {
  switch (type) {
    case ElementType::kFloat64:
      return {1e-6, 1e-12};  // Attributes such as epsilon are float32 whatever the operands are.
    case ElementType::kFloat32:
      return {1e-4, 1e-7};
    case ElementType::kFloat16:
      return {1e-2, 1e-4};
    case ElementType::kBfloat16:
      return {5e-2, 1e-4};
    default:
      return {0, 0};
  }
}

Bounds BoundsFor(ElementType type, const Tolerance& tolerance) {
  const Bounds own = DefaultBounds(type), narrowest = DefaultBounds(tolerance.precision);
  const double rtol = std::max({own.rtol, narrowest.rtol, tolerance.approximate ? kApproximateRtol : 0});
  return {tolerance.rtol.value_or(rtol), tolerance.atol.value_or(std::max(own.atol, narrowest.atol))};
}

std::string LayoutText(const Datum& datum) {
  if (datum.is_sequence) return StrCat("a sequence of ", datum.sequence.size());
  return datum.tensor ? StrCat(NameOf(datum.tensor.type()), ListText(datum.tensor.dims())) : "empty";
}

std::string ElementText(const Dims& dims, int64_t index) {
  Dims position(dims.size());
  for (size_t axis = dims.size(); axis-- > 0; index /= dims[axis]) position[axis] = index % dims[axis];
  return dims.empty() ? "it" : "element " + ListText(position);
}

Agreement CompareFloats(const Tensor& expected, const Tensor& actual, const Tolerance& tolerance) {
  double scale = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (const double magnitude = std::abs(expected.DoubleAt(i)); magnitude < kMaskMagnitude)
      scale = std::max(scale, magnitude);
  }
  const Bounds bounds = BoundsFor(expected.type(), tolerance);
  Agreement agreement;
  double worst = 0;
  int64_t worst_index = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double want = expected.DoubleAt(i), got = actual.DoubleAt(i);
    agreement.compared += std::isfinite(want);
    if (want == got || (std::isnan(want) && (std::isnan(got) || tolerance.ignores_nans))) continue;
    if (std::isinf(want) && tolerance.ignores_infinities && want * got > 0) continue;
    const bool finite = std::isfinite(want) && std::isfinite(got);
    const double error = finite ? std::abs(got - want) : kInfinity;
    const double size = finite ? std::max(scale, std::abs(want)) : 0;
    agreement.absolute_error = std::max(agreement.absolute_error, error);
    if (size > 0) agreement.relative_error = std::max(agreement.relative_error, error / size);
    if (error <= bounds.atol + bounds.rtol * size) continue;
    ++agreement.differing;
    if (error > worst) worst = error, worst_index = i;
  }
  if (agreement.differing > 0) {
    agreement.difference = StrCat(ElementText(expected.dims(), worst_index), " is ",
                                  actual.DoubleAt(worst_index), ", not ", expected.DoubleAt(worst_index));
    if (std::isfinite(worst) && worst < 1e-4 * scale) agreement.difference += StrCat(" (off by ", worst, ")");
  }
  return agreement;
}

Agreement CompareIntegers(const Tensor& expected, const Tensor& actual) {
  Agreement agreement{.compared = expected.size()};
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (expected.IntAt(i) == actual.IntAt(i)) continue;
    agreement.absolute_error =
        std::max(agreement.absolute_error, std::abs(expected.DoubleAt(i) - actual.DoubleAt(i)));
    if (agreement.differing++ > 0) continue;
    agreement.difference =
        StrCat(ElementText(expected.dims(), i), " is ", actual.IntAt(i), ", not ", expected.IntAt(i));
  }
  return agreement;
}

Agreement CompareSequences(const Datum& expected, const Datum& actual, const Tolerance& tolerance) {
  Agreement total;
  for (size_t i = 0; i < expected.sequence.size(); ++i) {
    const Agreement item = Compare(expected.sequence[i], actual.sequence[i], tolerance);
    if (total.holds() && !item.holds()) total.difference = StrCat("in item ", i, ", ", item.difference);
    total.same_layout &= item.same_layout;
    total.absolute_error = std::max(total.absolute_error, item.absolute_error);
    total.relative_error = std::max(total.relative_error, item.relative_error);
    total.compared += item.compared;
    total.differing += item.differing;
  }
  return total;
}

}  // namespace

Tolerance ToleranceFor(const Model& model) {
  Tolerance tolerance;
  for (const Node* node : AllNodes(model.graph())) {
    for (const Value* output : node->outputs) {
      if (output && DefaultBounds(output->type.element).rtol > DefaultBounds(tolerance.precision).rtol) {
        tolerance.precision = output->type.element;
      }
    }
  }
  return tolerance;
}

Agreement Compare(const Datum& expected, const Datum& actual, const Tolerance& tolerance) {
  if (LayoutText(expected) != LayoutText(actual)) {
    return {StrCat("it is ", LayoutText(actual), ", not ", LayoutText(expected)), /*same_layout=*/false};
  }
  if (!expected.tensor) return CompareSequences(expected, actual, tolerance);
  const Tensor &want = expected.tensor, &got = actual.tensor;
  if (IsFloat(want.type())) return CompareFloats(want, got, tolerance);
  if (IsPlain(want.type())) return CompareIntegers(want, got);
  return want == got ? Agreement() : Agreement{"it holds other values", /*same_layout=*/false};
}

}  // namespace graphweld
