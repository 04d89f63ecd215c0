// Ensembles of decision trees.
#include "ops/ml/common.h"
#include "ops/ml/forest.h"
#include "support/error.h"

namespace graphweld {
namespace {

constexpr int64_t kMostTargets = 1 << 20;

int64_t TargetCount(const Op& op) {
  const int64_t targets = op.FindInt("n_targets").value_or(1);
  Require(targets > 0 && targets <= kMostTargets, "n_targets is ", targets);
  return targets;
}

void AddBaseValues(std::span<const double> base, std::span<double> scores) {
  for (size_t i = 0; i < std::min(base.size(), scores.size()); ++i) scores[i] += base[i];
}

void Regress(Evaluation& op, const Forest& forest) {
  const FeatureRows samples(op);
  const std::vector<double> base = NumbersAttribute(op, "base_values");
  ScoreTable table(op);
  for (int64_t row = 0; row < samples.count; ++row) {
    std::vector<double> scores = forest.Predict(samples[row]);
    AddBaseValues(base, scores);
    table.Add(scores);
  }
  table.SetRegression(op);
}

// With two classes, exporters give the leaves one weight: the second class's, though under the first's id.
void EvaluateTreeEnsembleClassifier(Evaluation& op) {
  const int64_t classes = ClassLabels(op).size();
  const Forest forest = Forest::OfNodeLists(op, "class", classes);
  const Dims ids = op.FindInts("class_ids").value_or(Dims());
  const std::vector<double> base = NumbersAttribute(op, "base_values");
  const bool has_one_score =
      classes == 2 && !ids.empty() && std::ranges::count(ids, ids[0]) == std::ssize(ids);
  const bool is_probability =
      std::ranges::all_of(NumbersAttribute(op, "class_weights"), [](double weight) { return weight >= 0; });
  const FeatureRows samples(op);
  ScoreTable table(op);
  for (int64_t row = 0; row < samples.count; ++row) {
    std::vector<double> scores = forest.Predict(samples[row]);
    if (has_one_score) {
      const double score = scores[ids[0]] + (base.empty() ? 0 : base.front());
      table.Choose(score > (is_probability ? 0.5 : 0));
      table.AddPair(score, is_probability);
    } else {
      AddBaseValues(base, scores);
      table.Choose(IndexOfLargest(scores));
      table.Add(scores);
    }
  }
  table.SetClassification(op);
}

constexpr Operator kTreeOperators[] = {
    MlOperator(
        "TreeEnsemble",
        [](Inference& op) { op.Set(0, op.input(0).element, Shape{SampleCount(op), TargetCount(op)}); },
        [](Evaluation& op) { Regress(op, Forest::OfTreeEnsemble(op, TargetCount(op))); }),
    MlOperator(
        "TreeEnsembleClassifier", [](Inference& op) { SetClassifierTypes(op, ClassLabels(op).size()); },
        EvaluateTreeEnsembleClassifier),
    MlOperator(
        "TreeEnsembleRegressor",
        [](Inference& op) { op.Set(0, ElementType::kFloat32, Shape{SampleCount(op), TargetCount(op)}); },
        [](Evaluation& op) { Regress(op, Forest::OfNodeLists(op, "target", TargetCount(op))); }),
};

}  // namespace

OperatorFamily TreeOperators() { return kTreeOperators; }

}  // namespace graphweld
