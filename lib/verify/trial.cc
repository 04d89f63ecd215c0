#include "verify/trial.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "graph/traversal.h"
#include "verify/memory.h"
#include "verify/rounding_noise.h"

namespace graphweld {
namespace {

constexpr double kMostWatchedBytes = 1 << 30;
// The operations that a product does in the time to generate and compare an element, or to pass over a byte.
constexpr double kFlopsPerElement = 200, kFlopsPerByte = 8;

int64_t CountElements(const Datum& datum) {
  int64_t count = datum.tensor && IsPlain(datum.tensor.type()) ? datum.tensor.size() : 0;
  for (const Tensor& item : datum.sequence) count += item.size();
  return count;
}

// Most rewrites change no bit, and then no magnitudes are needed.
Agreement CompareUnlessEqual(const Datum& expected, const Datum& actual, const Tolerance& tolerance) {
  if (expected.tensor.type() != ElementType::kFloat32 || !(expected.tensor == actual.tensor))
    return Compare(expected, actual, tolerance);
  return {.compared = std::ranges::count_if(expected.tensor.values<float>(),
                                            [](float value) { return std::isfinite(value); })};
}

// Of both models.
double WorkOf(const PlanStatistics& plan, const std::vector<Datum>& outputs) {
  double work = plan.flops + kFlopsPerByte * plan.estimated_memory_bytes();
  for (const Datum& output : outputs) work += kFlopsPerElement * CountElements(output);
  return 2 * work;
}

}  // namespace

Obstacle::Obstacle(const Error& error)
    : cause(error.kind() == ErrorKind::kInput         ? kRefused
            : error.kind() == ErrorKind::kLimit       ? kLimit
            : error.kind() == ErrorKind::kUnsupported ? kUnsupported
                                                      : kBroken),
      text(error.what()) {}

void TrialResult::Add(const TrialResult& other) {
  if (!not_run || (other.not_run && other.not_run->cause == Obstacle::kBroken)) not_run = other.not_run;
  if (differing.empty()) mismatch = other.mismatch;
  differing.insert(differing.end(), other.differing.begin(), other.differing.end());
  unstable += other.unstable;
  absolute_error = std::max(absolute_error, other.absolute_error);
  relative_error = std::max(relative_error, other.relative_error);
  elements += other.elements;
  finite_elements += other.finite_elements;
}

Trial::Trial(const ModelPair& pair, TrialOptions options)
    : pair_(pair),
      options_(std::move(options)),
      precisions_(OutputPrecisions(pair.expected)),
      expected_(pair.expected, options_.plan, {.plans = 1}),
      actual_(pair.actual, options_.plan, {.plans = 1}) {}

TrialResult Trial::Run(const Inputs& inputs, InputKind kind) {
  try {
    Plan& plan = expected_.PlanFor(inputs);
    expected_outputs_ = plan.Run(inputs);
    work_ = WorkOf(plan.statistics(), expected_outputs_);
  } catch (const Error& error) {
    return {.not_run = Obstacle(error)};
  }
  const std::vector<OutputDeclaration>& names = pair_.actual.graph().output_declarations;
  std::vector<Datum> outputs;
  try {
    PlanOptions options = options_.plan;
    options.level = options_.actual_level;
    // The fusions that are on trial are those of a plan for fixed shapes, as it is timed.
    outputs = options.level == 0 ? actual_.Run(inputs) : Plan(pair_.actual, inputs, options).Run(inputs);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kUnsupported || names.empty())
      return {.not_run =
                  Obstacle(Obstacle::kBroken, StrCat("the second model cannot be run: ", error.what()))};
    TrialResult result{.mismatch = {names[0].name, StrCat("it cannot be computed: ", error.what())}};
    for (int i = 0; i < std::ssize(names); ++i) result.differing.push_back(i);
    return result;
  }
  return Judge(inputs, outputs, kind);
}

TrialResult Trial::Judge(const Inputs& inputs, const std::vector<Datum>& outputs, InputKind kind) {
  const bool exact = kind == InputKind::kExact;
  TrialResult result;
  RoundingNoise noise(pair_.expected, expected_, inputs, expected_outputs_, exact);
  for (int i = 0; i < std::ssize(outputs); ++i) {
    Tolerance tolerance = options_.tolerance;
    tolerance.ignores_nans |= kind == InputKind::kDegenerate;
    tolerance.precision = precisions_[i];
    tolerance.by_group = !exact && !tolerance.is_users() && !tolerance.spelt_out;
    Agreement found = CompareUnlessEqual(expected_outputs_[i], outputs[i], tolerance);
    if (!found.holds()) {
      if (tolerance.is_users() || !noise.Explains(i, found, tolerance, options_.tips_quantizers)) {
        const std::string& name = pair_.actual.graph().output_declarations[i].name;
        result.Add({.differing = {i}, .mismatch = {name, found.difference}});
        continue;
      }
      tolerance.by_group = false;
      found = Compare(expected_outputs_[i], outputs[i], tolerance);
    }
    result.Add(!found.holds() ? TrialResult{.unstable = 1}
                              : TrialResult{.absolute_error = found.absolute_error,
                                            .relative_error = found.relative_error,
                                            .elements = CountElements(outputs[i]),
                                            .finite_elements = found.compared});
  }
  return result;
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
    for (size_t i = 0; i < wanted.size(); ++i)
      differences[expected[i]] = Compare(wanted[i], found[i], options_.tolerance).difference;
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
