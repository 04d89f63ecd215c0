#include "ops/ml/common.h"

#include <cmath>
#include <numbers>

#include "ops/nn/arithmetic.h"
#include "ops/reference/copy.h"
#include "support/error.h"

namespace graphweld {
namespace {

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

// The normal distribution's quantile, by Winitzki's approximation of the inverse error function. Runtimes use
// that one, and it is off by up to 0.2%.
double Probit(double probability) {
  constexpr double kShape = 0.147;
  const double x = 2 * probability - 1, logarithm = std::log((1 - x) * (1 + x));
  const double middle = 2 / (std::numbers::pi * kShape) + logarithm / 2;
  return std::copysign(std::sqrt(2 * (std::sqrt(middle * middle - logarithm / kShape) - middle)), x);
}

}  // namespace

FeatureRows::FeatureRows(const Evaluation& op) : values(op.input(0).ToDoubles()) {
  const Dims& dims = op.input(0).dims();
  Require(dims.size() == 1 || dims.size() == 2, "its input needs 1 or 2 axes");
  count = dims.size() == 1 ? 1 : dims[0];
  features = dims.back();
}

Expr SampleCount(const Inference& op) {
  const Type& x = op.input(0);
  return x.rank() == 1 ? 1 : x.rank() == 2 ? x.dim(0) : Expr::Unknown();
}

Tensor ListAttribute(const Op& op, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const AttributeValue* given = op.node().FindAttribute(name);
    Tensor list;
    if (const auto* tensor = std::get_if<Tensor>(given)) list = tensor->Reshaped({tensor->size()});
    if (const auto* ints = std::get_if<Dims>(given)) list = Tensor::Int64s(*ints);
    if (const auto* words = std::get_if<std::vector<std::string>>(given))
      list = Tensor::Strings({std::ssize(*words)}, *words);
    if (const auto* floats = std::get_if<std::vector<float>>(given))
      list = Tensor::FromDoubles(ElementType::kFloat32, {std::ssize(*floats)}, *op.FindFloats(name));
    if (list && list.size() > 0) return list;
  }
  return {};
}

std::vector<double> NumbersAttribute(const Op& op, const std::string& name) {
  const Tensor list = ListAttribute(op, {name, name + "_as_tensor"});
  return list ? list.ToDoubles() : std::vector<double>();
}

Tensor ClassLabels(const Op& op) {
  Tensor labels = ListAttribute(op, {"classlabels_strings", "classlabels_ints", "classlabels_int64s"});
  Require(static_cast<bool>(labels), "it has no class labels");
  return labels;
}

PostTransform PostTransformOf(const Op& op) {
  constexpr std::string_view kNames[] = {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"};
  const int64_t number =
      op.FindInt("post_transform").value_or(std::ranges::find(kNames, op.String("post_transform")) - kNames);
  Require(number >= 0 && number < std::ssize(kNames), "its post_transform is unknown");
  return static_cast<PostTransform>(number);
}

void ScoreTable::Add(std::span<const double> scores) {
  scores_.insert(scores_.end(), scores.begin(), scores.end());
  if (scores.size() == 1 && transform_ != PostTransform::kProbit) return;
  const std::span<double> row = std::span(scores_).last(scores.size());
  for (double& score : row) {
    if (transform_ == PostTransform::kLogistic) score = Logistic(score);
    if (transform_ == PostTransform::kProbit) score = Probit(score);
    if (transform_ == PostTransform::kSoftmaxZero && std::abs(score) <= 1e-7) score = -HUGE_VAL;
  }
  if (transform_ == PostTransform::kSoftmax || transform_ == PostTransform::kSoftmaxZero) Softmax(row);
}

void ScoreTable::AddPair(double score, bool is_probability) {
  if (!is_probability && transform_ == PostTransform::kLogistic) {
    score = Logistic(score);
    is_probability = true;
  }
  scores_.insert(scores_.end(), {is_probability ? 1 - score : -score, score});
}

void ScoreTable::SetRegression(Evaluation& op) const {
  op.Set(0, Tensor::FromDoubles(op.InferredTypes()[0].element, op.InferredDims(), scores_));
}

void ScoreTable::SetClassification(Evaluation& op) const {
  op.Set(0, Taken(ClassLabels(op), 0, labels_));
  if (op.HasOutput(1)) op.Set(1, Tensor::FromDoubles(ElementType::kFloat32, op.InferredDims(1), scores_));
}

void SetClassifierTypes(Inference& op, int64_t scores_per_sample) {
  const Expr count = SampleCount(op);
  op.Set(0, ClassLabels(op).type(), Shape{count});
  op.Set(1, ElementType::kFloat32, Shape{count, scores_per_sample});
}

}  // namespace graphweld
