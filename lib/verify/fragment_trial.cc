#include "verify/fragment_trial.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/traversal.h"
#include "ops/infer/inference.h"
#include "ops/schema/definition.h"
#include "support/error.h"
#include "verify/extremes.h"

namespace graphweld {
namespace {

constexpr int64_t kSmallOperands = 1 << 12;  // Elements, below which shrinking gains nothing.
constexpr int64_t kShrunkSize = 8, kRefilledSize = 3;
constexpr size_t kMostEmptiedAxes = 3;

int64_t CountFree(const Fragment& fragment, const Inputs& operands) {
  int64_t count = 0;
  for (size_t i = 0; i < operands.size(); ++i) count += fragment.is_free[i] ? operands[i].tensor.size() : 0;
  return count;
}

bool AllNodesHave(const ModelPair& pair, unsigned traits) {
  const auto has_one = [&](const Node* node) {
    const Operator* entry = FindOperator(*node);
    return entry && (entry->traits & traits);
  };
  return std::ranges::all_of(pair.expected.graph().node_pool, has_one) &&
         std::ranges::all_of(pair.actual.graph().node_pool, has_one);
}

std::vector<double> ThresholdsOf(const Model& model) {
  std::vector<double> thresholds;
  for (const Value* value : model.Constants()) {
    const Tensor& constant = value->constant;
    if (constant.size() == 1 && IsPlain(constant.type()) && std::abs(constant.DoubleAt(0)) <= 1024)
      thresholds.push_back(constant.DoubleAt(0));
  }
  return thresholds;
}

bool AcceptsShapes(const Model& model, const Inputs& operands) {
  const Model copy = model.Clone();
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].tensor) copy.graph().inputs[i]->type = Type::Of(operands[i].tensor);
  }
  try {
    for (Node* node : SortedNodes(copy.graph())) InferNode(*node);
  } catch (const Error&) {
    return false;
  }
  return std::ranges::all_of(copy.graph().outputs(),
                             [](const Value* output) { return output->type.StaticSize() > 0; });
}

// Shortens the free operands' axes that no weight or constant shape fixes, such as an image's height.
Inputs Shrunk(const Fragment& fragment, Inputs operands) {
  std::set<int64_t, std::greater<>> sizes;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (fragment.is_free[i]) sizes.insert(operands[i].tensor.dims().begin(), operands[i].tensor.dims().end());
  }
  int64_t smaller = kShrunkSize;
  for (const int64_t size : sizes) {
    if (size <= smaller || CountFree(fragment, operands) <= kSmallOperands) break;
    Inputs candidate = operands;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!fragment.is_free[i]) continue;
      Dims dims = operands[i].tensor.dims();
      std::ranges::replace(dims, size, smaller);
      candidate[i] = Tensor(operands[i].tensor.type(), dims);
    }
    if (!AcceptsShapes(fragment.pair.expected, candidate) || !AcceptsShapes(fragment.pair.actual, candidate))
      continue;
    operands = std::move(candidate);
    smaller += 2;
  }
  return operands;
}

// The dimensions of free operands that depend on data, and not on the `sizes` of the inputs.
std::vector<Expr> EmptiableDimensions(const Fragment& fragment, const Bindings& sizes) {
  std::vector<Expr> dims;
  for (size_t i = 0; i < fragment.operands.size(); ++i) {
    if (!fragment.is_free[i]) continue;
    for (const Expr& dim : fragment.operands[i]->type.shape.value_or(Shape())) {
      const bool is_variable = VariablesOf(dim) == std::vector{dim} && !sizes.contains(dim);
      if (is_variable && dim.Range().low == 0 && std::ranges::count(dims, dim) == 0) dims.push_back(dim);
    }
  }
  dims.resize(std::min(dims.size(), kMostEmptiedAxes));
  return dims;
}

// The operands with another size for one variable. Nothing if one that is not free cannot follow.
std::optional<Inputs> Resized(const Fragment& fragment, Inputs operands, Bindings sizes, const Expr& variable,
                              int64_t size) {
  sizes[variable] = size;
  bool follows = true;
  const auto update = [&](const std::optional<Shape>& expressions, Dims numbers) {
    for (size_t k = 0; expressions && k < std::min(numbers.size(), expressions->size()); ++k) {
      if (std::ranges::count(VariablesOf((*expressions)[k]), variable) == 0) continue;
      const std::optional<int64_t> number = ValueOf((*expressions)[k], sizes);
      follows &= number >= 0;
      numbers[k] = std::max<int64_t>(number.value_or(0), 0);
    }
    return numbers;
  };
  for (size_t i = 0; i < operands.size(); ++i) {
    const Type& type = fragment.operands[i]->type;
    const Tensor former = operands[i].tensor;
    if (!former) return std::nullopt;
    if (type.elements) {
      operands[i] = Tensor::FromInts(former.type(), former.dims(), update(type.elements, former.ToInts()));
    } else if (const Dims dims = update(type.shape, former.dims()); dims != former.dims()) {
      operands[i] = Tensor(former.type(), dims);
      follows &= fragment.is_free[i] || operands[i].tensor.size() == 0;
    }
  }
  return follows ? std::optional(std::move(operands)) : std::nullopt;
}

// The floats on the way to the results.
std::vector<Datum> InnerFloats(const Model& model, const Inputs& operands, const PlanOptions& options) {
  Model watched = model.Clone();
  std::vector<Value*> inner;
  for (const Node* node : watched.graph().node_pool) {
    std::ranges::copy_if(node->outputs, std::back_inserter(inner),
                         [](const Value* value) { return value && !value->IsGraphOutput(); });
  }
  SetOutputs(watched, inner, std::vector<std::string>(inner.size()));
  std::vector<Datum> floats = Plan(watched, operands, options).Run(operands);
  std::erase_if(floats, [](const Datum& datum) { return !IsFloat(datum.tensor.type()); });
  return floats;
}

bool IsNotFinite(const Datum& datum) {
  return IsFloat(datum.tensor.type()) &&
         !std::ranges::all_of(datum.tensor.ToDoubles(), [](double value) { return std::isfinite(value); });
}

// Whether a tensor on the way to the results overflows, underflows or is NaN. The results then say little,
// and a rewrite is free to do better.
bool LeavesItsRange(const Model& model, const Inputs& operands, const PlanOptions& options) {
  return std::ranges::any_of(InnerFloats(model, operands, options), [](const Datum& datum) {
    const ElementType type = datum.tensor.type();
    const double least = type == ElementType::kFloat16   ? 0x1p-14
                         : type == ElementType::kFloat64 ? 1e-300
                                                         : 1e-37;
    return std::ranges::any_of(datum.tensor.ToDoubles(), [&](double value) {
      return !std::isfinite(value) || (value != 0 && std::abs(value) < least);
    });
  });
}

class ExtremesTrial {
 public:
  ExtremesTrial(const Fragment& fragment, const TrialOptions& options, uint64_t seed)
      : fragment_(fragment),
        options_(options),
        trial_(fragment.pair, options),
        seed_(seed),
        thresholds_(ThresholdsOf(fragment.pair.expected)),
        is_half_(std::ranges::any_of(OutputPrecisions(fragment.pair.expected),
                                     [](ElementType type) { return BitsOf(type) == 16; })) {}

  // `operands` gives the shapes of the free ones, and the values of the rest.
  LocalResult Try(const ValuePattern& pattern, Inputs operands) {
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!fragment_.is_free[i]) continue;
      const Tensor& layout = operands[i].tensor;
      operands[i] = FillPattern(pattern, layout.type(), layout.dims(), ++seed_, is_half_, thresholds_);
    }
    const TrialResult result =
        trial_.Run(operands, pattern.kind == ValuePattern::kTies ? InputKind::kExact : InputKind::kOrdinary);
    if (result.differing.empty() && !result.not_run && is_half_ && OverflowsAnew(operands)) {
      const std::string& name = fragment_.pair.actual.graph().output_declarations.front().name;
      return {LocalResult::kDiffersOnGenerated,
              {name, "a tensor on the way to it overflows"},
              pattern.description};
    }
    if (result.differing.empty() || (pattern.kind != ValuePattern::kNan &&
                                     LeavesItsRange(fragment_.pair.expected, operands, options_.plan))) {
      return {LocalResult::kAgrees};
    }
    return {LocalResult::kDiffersOnGenerated, result.mismatch, pattern.description};
  }

  double WorkOfRun() const { return trial_.WorkOfRun(); }

 private:
  // The executor keeps halves wide between nodes, so an overflow that other runtimes would have shows only
  // here.
  bool OverflowsAnew(const Inputs& operands) const {
    const auto overflows = [&](const Model& model) {
      return std::ranges::any_of(InnerFloats(model, operands, options_.plan), IsNotFinite);
    };
    return std::ranges::none_of(trial_.expected_outputs(), IsNotFinite) && overflows(fragment_.pair.actual) &&
           !overflows(fragment_.pair.expected);
  }

  const Fragment& fragment_;
  const TrialOptions& options_;
  Trial trial_;
  uint64_t seed_;
  std::vector<double> thresholds_;
  bool is_half_;
};

}  // namespace

std::string LocalResult::Reason() const {
  return StrCat("'", mismatch.tensor, "' differs where its operands hold ", operands, ": ", mismatch.detail);
}

LocalResult CompareOnReal(const Fragment& fragment, const Inputs& real, const TrialOptions& options) {
  const TrialResult result = Trial(fragment.pair, options).Run(real);
  if (!result.differing.empty())
    return {LocalResult::kDiffersOnReal, result.mismatch, "the model's own values"};
  if (result.not_run) return {};
  return {result.unstable > 0 ? LocalResult::kAmplifies : LocalResult::kAgrees};
}

LocalResult CompareOnExtremes(const Fragment& fragment, const Inputs& real, const Bindings& sizes,
                              const TrialOptions& options, uint64_t seed, double& allowance) {
  if (allowance <= 0 || std::ranges::count(fragment.is_free, true) == 0) return {LocalResult::kAgrees};
  const std::vector<Expr> emptiable = EmptiableDimensions(fragment, sizes);
  Inputs full = real;
  for (const Expr& dim : emptiable) {
    if (CountFree(fragment, full) == 0)
      full = Resized(fragment, full, sizes, dim, kRefilledSize).value_or(full);
  }
  const Inputs small = Shrunk(fragment, full);
  // Nodes that only move elements treat all values alike. Sums spread a NaN as their algorithm happens to.
  const bool only_moves = AllNodesHave(fragment.pair, kMovement | kView);
  const bool keeps_nan_in_place = AllNodesHave(fragment.pair, kElementwise);
  ExtremesTrial trial(fragment, options, seed);
  for (const ValuePattern& pattern : ValuePatterns().first(only_moves ? 1 : ValuePatterns().size())) {
    if (allowance <= 0 || (pattern.kind == ValuePattern::kNan && !keeps_nan_in_place)) continue;
    LocalResult result = trial.Try(pattern, small);
    allowance -= trial.WorkOfRun();
    // A rewrite may rightly rely on a size that was shortened.
    if (result.differs() && CountFree(fragment, small) < CountFree(fragment, full))
      result = trial.Try(pattern, full);
    if (result.differs()) return result;
  }
  for (const Expr& dim : emptiable) {
    const std::optional<Inputs> empty = Resized(fragment, real, sizes, dim, 0);
    if (!empty) continue;
    if (const LocalResult result = trial.Try({"an empty axis"}, *empty); result.differs()) return result;
  }
  return {LocalResult::kAgrees};
}

}  // namespace graphweld
