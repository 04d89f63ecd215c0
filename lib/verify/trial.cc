#include "verify/trial.h"

#include <algorithm>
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
    : pair_(pair), options_(std::move(options)), precisions_(OutputPrecisions(pair.expected)) {}

TrialResult Trial::Run(const Inputs& inputs, bool exact) {
  std::vector<Dims> shapes;
  for (const Datum& input : inputs) shapes.push_back(input ? input.tensor.dims() : Dims{-1});
  if (shapes != planned_shapes_) {
    planned_shapes_ = std::move(shapes);
    expected_plan_.reset();
    actual_plan_.reset();
  }
  try {
    if (!expected_plan_) expected_plan_.emplace(pair_.expected, inputs, options_.plan);
    expected_outputs_ = expected_plan_->Run(inputs);
  } catch (const Error& error) {
    return {.not_run = Obstacle(error)};
  }
  const std::vector<OutputDeclaration>& names = pair_.actual.graph().output_declarations;
  std::vector<Datum> outputs;
  try {
    PlanOptions options = options_.plan;
    options.level = options_.actual_level;
    if (!actual_plan_) actual_plan_.emplace(pair_.actual, inputs, options);
    outputs = actual_plan_->Run(inputs);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kUnsupported || names.empty())
      return {.not_run =
                  Obstacle(Obstacle::kBroken, StrCat("the second model cannot be run: ", error.what()))};
    TrialResult result{.mismatch = {names[0].name, StrCat("it cannot be computed: ", error.what())}};
    for (int i = 0; i < std::ssize(names); ++i) result.differing.push_back(i);
    return result;
  }
  return Judge(inputs, outputs, exact);
}

TrialResult Trial::Judge(const Inputs& inputs, const std::vector<Datum>& outputs, bool exact) {
  TrialResult result;
  RoundingNoise noise(pair_.expected, *expected_plan_, inputs, expected_outputs_, exact);
  for (int i = 0; i < std::ssize(outputs); ++i) {
    Tolerance tolerance = options_.tolerance;
    tolerance.precision = precisions_[i];
    tolerance.by_group = !exact && !tolerance.is_users();
    Agreement found = Compare(expected_outputs_[i], outputs[i], tolerance);
    if (!found.holds()) {
      if (tolerance.is_users() || !noise.Explains(i, found, tolerance)) {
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

double Trial::WorkOfRun() const {
  if (!expected_plan_) return 0;
  const PlanStatistics plan = expected_plan_->statistics();
  double work = plan.flops;
  for (const Datum& output : expected_outputs_) work += kFlopsPerElement * CountElements(output);
  return 2 * (work + kFlopsPerByte * plan.estimated_memory_bytes());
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
