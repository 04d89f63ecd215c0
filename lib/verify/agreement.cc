#include "verify/agreement.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/traversal.h"
#include "support/text.h"
#include "verify/magnitudes.h"

namespace graphweld {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kMaskMagnitude = 1e30;  // Larger values stand for infinity, and would hide any error.
constexpr double kApproximateRtol = 1e-2;
constexpr double kTypicalShare = 0.75;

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

// Below this, numbers of the type have lost most of their digits.
double UnderflowOf(ElementType type) {
  return type == ElementType::kFloat16 ? 1e-5 : type == ElementType::kFloat64 ? 1e-300 : 1e-36;
}

Bounds BoundsFor(ElementType type, const Tolerance& tolerance) {
  const Bounds own = DefaultBounds(type), narrowest = DefaultBounds(tolerance.precision);
  const double rtol = std::max({own.rtol, narrowest.rtol, tolerance.approximate ? kApproximateRtol : 0});
  const double atol = tolerance.by_group ? UnderflowOf(type) : std::max(own.atol, narrowest.atol);
  return {tolerance.factor * tolerance.rtol.value_or(rtol), tolerance.factor * tolerance.atol.value_or(atol)};
}

ElementType Narrower(ElementType a, ElementType b) {
  return DefaultBounds(b).rtol > DefaultBounds(a).rtol ? b : a;
}

ElementType NarrowestResult(const Node& node, ElementType narrowest) {
  for (const Value* output : node.outputs) {
    if (output) narrowest = Narrower(narrowest, output->type.element);
  }
  return narrowest;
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

template <typename T>
Agreement CompareFloats(const Tensor& layout, std::span<const T> expected, std::span<const T> actual,
                        const Tolerance& tolerance) {
  Agreement agreement;
  double largest = 0;
  MagnitudeGroups groups;
  for (const double want : expected) {
    if (std::abs(want) < kMaskMagnitude) largest = std::max(largest, std::abs(want));
    agreement.compared += std::isfinite(want);
    if (tolerance.by_group) groups.Count(want);
  }
  groups.Form(tolerance.approximate ? 1 : kTypicalShare);
  agreement.excesses.resize(groups.size());
  const Bounds bounds = BoundsFor(layout.type(), tolerance);
  double worst = 0, largest_error = 0;
  size_t worst_index = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double want = expected[i], got = actual[i];
    if (want == got || (std::isnan(want) && (std::isnan(got) || tolerance.ignores_nans))) continue;
    if (std::isinf(want) && tolerance.ignores_infinities && want * got > 0) continue;
    const bool finite = std::isfinite(want) && std::isfinite(got);
    const double error = finite ? std::abs(got - want) : kInfinity;
    agreement.absolute_error = std::max(agreement.absolute_error, error);
    if (finite && std::abs(want) <= largest) largest_error = std::max(largest_error, error);
    if (finite && std::abs(want) > largest)
      agreement.relative_error = std::max(agreement.relative_error, error / std::abs(want));
    const int group = groups.GroupOf(want);
    const double scale = tolerance.by_group ? std::min(groups.ScaleOf(group), largest) : largest;
    const double bound = bounds.atol + (finite ? bounds.rtol * std::max(scale, std::abs(want)) : 0);
    if (error <= bound) continue;
    ++agreement.differing;
    Excess& excess = agreement.excesses[group];
    excess = {excess.count + 1, std::max(excess.worst, error / bound)};
    if (error > worst) worst = error, worst_index = i;
  }
  if (largest > 0) agreement.relative_error = std::max(agreement.relative_error, largest_error / largest);
  if (agreement.differing > 0) {
    const double want = expected[worst_index], got = actual[worst_index];
    agreement.difference = StrCat(ElementText(layout.dims(), worst_index), " is ", got, ", not ", want);
    if (worst < 1e-4 * std::abs(want)) agreement.difference += StrCat(" (off by ", worst, ")");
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
  agreement.excesses = {{agreement.differing, agreement.differing > 0 ? kInfinity : 0}};
  return agreement;
}

Agreement CompareSequences(const Datum& expected, const Datum& actual, const Tolerance& tolerance) {
  if (expected.keys != actual.keys) return {"its maps have other keys", /*same_layout=*/false};
  Agreement total;
  for (size_t i = 0; i < expected.sequence.size(); ++i) {
    const Agreement item = Compare(expected.sequence[i], actual.sequence[i], tolerance);
    if (total.holds() && !item.holds()) total.difference = StrCat("in item ", i, ", ", item.difference);
    total.same_layout &= item.same_layout;
    total.absolute_error = std::max(total.absolute_error, item.absolute_error);
    total.relative_error = std::max(total.relative_error, item.relative_error);
    total.compared += item.compared;
    total.differing += item.differing;
    total.excesses.insert(total.excesses.end(), item.excesses.begin(), item.excesses.end());
  }
  return total;
}

}  // namespace

bool Tolerance::IsLoosened() const {
  const Bounds usual = DefaultBounds(ElementType::kFloat32);
  return rtol > usual.rtol || atol > usual.atol;
}

Tolerance ToleranceFor(const Model& model) {
  Tolerance tolerance;
  for (const Node* node : AllNodes(model.graph()))
    tolerance.precision = NarrowestResult(*node, tolerance.precision);
  return tolerance;
}

std::vector<ElementType> OutputPrecisions(const Model& model) {
  std::vector<ElementType> precisions(model.value_count(), ElementType::kUnknown);
  for (const Node* node : AllNodes(model.graph())) {
    ElementType narrowest = NarrowestResult(*node, ElementType::kUnknown);
    const auto take = [&](std::span<Value* const> operands) {
      for (const Value* value : operands) {
        if (value) narrowest = Narrower(Narrower(narrowest, value->type.element), precisions[value->id]);
      }
    };
    if (!node->Is("Shape") && !node->Is("Size")) take(node->inputs);
    for (const Graph* body : node->Subgraphs()) take(body->outputs());
    for (const Value* output : node->outputs) {
      if (output) precisions[output->id] = narrowest;
    }
  }
  std::vector<ElementType> of_outputs;
  for (const Value* output : model.graph().outputs()) of_outputs.push_back(precisions[output->id]);
  return of_outputs;
}

Agreement Compare(const Datum& expected, const Datum& actual, const Tolerance& tolerance) {
  if (LayoutText(expected) != LayoutText(actual)) {
    return {StrCat("it is ", LayoutText(actual), ", not ", LayoutText(expected)), /*same_layout=*/false};
  }
  if (!expected.tensor) return CompareSequences(expected, actual, tolerance);
  const Tensor &want = expected.tensor, &got = actual.tensor;
  if (want.type() == ElementType::kFloat32)
    return CompareFloats(want, want.values<float>(), got.values<float>(), tolerance);
  if (IsFloat(want.type())) return CompareFloats<double>(want, want.ToDoubles(), got.ToDoubles(), tolerance);
  if (IsPlain(want.type())) return CompareIntegers(want, got);
  return want == got ? Agreement() : Agreement{"it holds other values", /*same_layout=*/false};
}

}  // namespace graphweld
