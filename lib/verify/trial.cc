#include "verify/trial.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <unordered_map>
#include <unordered_set>

#include "graph/traversal.h"
#include "support/error.h"
#include "verify/memory.h"

namespace graphweld {
namespace {

constexpr int kShakes = 2;
constexpr double kShakeMargin = 4;  // Two draws of the same noise differ by about this much.
// Smaller constants are parameters, such as exponents, bounds and scales, which must stay exact.
constexpr int64_t kSmallestShakenWeight = 17;
constexpr double kMostWatchedBytes = 1 << 30;

Tensor Shaken(const Tensor& tensor, std::minstd_rand& random) {
  if (!IsFloat(tensor.type())) return tensor;
  const ElementType type = tensor.type();
  const double step = type == ElementType::kBfloat16  ? 0x1p-7
                      : type == ElementType::kFloat16 ? 0x1p-10
                                                      : 0x1p-21;
  std::uniform_real_distribution factor(1 - step, 1 + step);
  Tensor shaken(type, tensor.dims());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    // Whole numbers are exact on purpose: masks, counts, the largest float.
    const double value = tensor.DoubleAt(i);
    shaken.SetDouble(i, value == std::trunc(value) ? value : value * factor(random));
  }
  return shaken;
}

// No outputs when the model refuses the shaken operands.
std::vector<Datum> RunShaken(const Model& model, Inputs inputs, const PlanOptions& options, int seed) {
  std::minstd_rand random(seed);
  Model shaken = model.Clone();
  for (Value* weight : shaken.Constants()) {
    if (weight->constant.size() >= kSmallestShakenWeight) weight->constant = Shaken(weight->constant, random);
  }
  for (Datum& input : inputs) input.tensor = Shaken(input.tensor, random);
  try {
    return Plan(shaken, inputs, options).Run(inputs);
  } catch (const Error&) {
    return {};
  }
}

int64_t CountElements(const Datum& datum) {
  int64_t count = datum.tensor && IsPlain(datum.tensor.type()) ? datum.tensor.size() : 0;
  for (const Tensor& item : datum.sequence) count += item.size();
  return count;
}

}  // namespace

void TrialResult::Add(const TrialResult& other) {
  if (not_run.empty()) not_run = other.not_run;
  if (differing.empty()) mismatch = other.mismatch;
  differing.insert(differing.end(), other.differing.begin(), other.differing.end());
  unstable += other.unstable;
  absolute_error = std::max(absolute_error, other.absolute_error);
  relative_error = std::max(relative_error, other.relative_error);
  elements += other.elements;
  finite_elements += other.finite_elements;
}

Trial::Trial(const ModelPair& pair, TrialOptions options) : pair_(pair), options_(std::move(options)) {}

TrialResult Trial::Run(const Inputs& inputs) {
  if (const NamedShapes shapes = ShapesOf(pair_.expected, inputs); shapes != planned_shapes_) {
    planned_shapes_ = shapes;
    expected_plan_.reset();
    actual_plan_.reset();
  }
  shaken_outputs_.clear();
  try {
    if (!expected_plan_) expected_plan_.emplace(pair_.expected, inputs, options_.plan);
    expected_outputs_ = expected_plan_->Run(inputs);
  } catch (const Error& error) {
    return {.not_run = error.what()};
  }
  const std::vector<OutputDeclaration>& names = pair_.actual.graph().output_declarations;
  std::vector<Datum> outputs;
  try {
    PlanOptions options = options_.plan;
    options.level = options_.actual_level;
    if (!actual_plan_) actual_plan_.emplace(pair_.actual, inputs, options);
    outputs = actual_plan_->Run(inputs);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kInput || names.empty()) return {.not_run = error.what()};
    TrialResult result{.mismatch = {names[0].name, StrCat("it cannot be computed: ", error.what())}};
    for (int i = 0; i < std::ssize(names); ++i) result.differing.push_back(i);
    return result;
  }

  TrialResult result;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    const Agreement found = Compare(expected_outputs_[i], outputs[i], options_.tolerance);
    if (found.holds()) {
      result.Add({.absolute_error = found.absolute_error,
                  .relative_error = found.relative_error,
                  .elements = CountElements(outputs[i]),
                  .finite_elements = found.compared});
    } else if (IsUnstable(inputs, i, found)) {
      ++result.unstable;
    } else {
      result.Add({.differing = {i}, .mismatch = {names[i].name, found.difference}});
    }
  }
  return result;
}

bool Trial::IsUnstable(const Inputs& inputs, int output, const Agreement& found) {
  if (options_.tolerance.rtol || options_.tolerance.atol) return false;  // The user's bounds are final.
  for (int shake = 0; shake < kShakes; ++shake) {
    if (shake == std::ssize(shaken_outputs_)) {
      shaken_outputs_.push_back(RunShaken(pair_.expected, inputs, options_.plan, shake + 1));
    }
    if (shaken_outputs_[shake].empty()) continue;
    const Agreement own =
        Compare(expected_outputs_[output], shaken_outputs_[shake][output], {.rtol = 0, .atol = 0});
    if (!own.same_layout || (found.same_layout && found.absolute_error <= kShakeMargin * own.absolute_error))
      return true;
  }
  return false;
}

std::optional<Mismatch> Trial::FirstDifference(const Inputs& inputs, int output) const {
  ModelPair watched{WithShapes(pair_.expected, ShapesOf(pair_.expected, inputs)), pair_.actual.Clone()};
  const Value* last = watched.expected.graph().outputs()[output];
  std::unordered_map<std::string, Value*> others;
  for (const Node* node : SortedNodes(watched.actual.graph())) {
    for (Value* value : node->outputs) {
      if (value) others[value->name] = value;
    }
  }
  std::vector<Value*> expected, actual;
  std::vector<std::string> names;
  double bytes = 0;
  const std::vector<Node*> nodes = SortedNodes(watched.expected.graph());
  for (const Node* node : nodes) {
    for (Value* value : node->outputs) {
      if (!value || !others.contains(value->name) || (bytes += BytesOfStatic(*value)) > kMostWatchedBytes)
        continue;
      expected.push_back(value);
      actual.push_back(others[value->name]);
      names.push_back(value->name);
    }
  }
  SetOutputs(watched.expected, expected, names);
  SetOutputs(watched.actual, actual, names);
  std::unordered_map<const Value*, std::string> differences;  // Empty where they agree.
  try {
    const std::vector<Datum> wanted = Plan(watched.expected, inputs, options_.plan).Run(inputs);
    const std::vector<Datum> found = Plan(watched.actual, inputs, options_.plan).Run(inputs);
    for (size_t i = 0; i < wanted.size(); ++i) {
      differences[expected[i]] = Compare(wanted[i], found[i], options_.tolerance).difference;
    }
  } catch (const Error&) {
    return std::nullopt;
  }

  // A name may stand for another tensor after an honest rewrite, so the search stops at any that agrees.
  std::optional<Mismatch> first;
  std::unordered_set<const Value*> suspects = {last};
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    for (const Value* value : (*node)->outputs) {
      if (!value || !suspects.contains(value)) continue;
      if (const auto known = differences.find(value); known != differences.end()) {
        if (known->second.empty()) continue;
        first = {value->name, known->second};
      }
      suspects.insert((*node)->inputs.begin(), (*node)->inputs.end());
      for (const Value* captured : Captures(**node)) suspects.insert(captured);
    }
  }
  return first;
}

}  // namespace graphweld
