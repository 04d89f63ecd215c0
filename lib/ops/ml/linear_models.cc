// Linear models and support vector machines.
#include <cmath>
#include <numeric>

#include "ops/ml/common.h"
#include "support/error.h"

namespace graphweld {
namespace {

// The product of a sample with each row of a matrix, or a support vector machine's kernel of the two.
class Similarities {
 public:
  Similarities(std::vector<double> matrix, int64_t rows, const FeatureRows& samples)
      : matrix_(std::move(matrix)), rows_(rows) {
    Require(rows > 0 && std::ssize(matrix_) % rows == 0 && std::ssize(matrix_) / rows == samples.features,
            "its ", matrix_.size(), " weights are not ", rows, " rows of ", samples.features, " features");
  }

  void UseKernelOf(const Op& op) {
    kernel_ = op.String("kernel_type");
    Require(kernel_ == "LINEAR" || kernel_ == "POLY" || kernel_ == "RBF" || kernel_ == "SIGMOID",
            "its kernel_type is unknown");
    parameters_ = NumbersAttribute(op, "kernel_params");
    parameters_.resize(3);
  }

  std::vector<double> Of(std::span<const double> sample) const {
    std::vector<double> results(rows_);
    for (int64_t row = 0; row < rows_; ++row)
      results[row] = Between(sample, matrix_.data() + row * sample.size());
    return results;
  }

 private:
  double Between(std::span<const double> sample, const double* row) const {
    const double gamma = parameters_[0], offset = parameters_[1], degree = parameters_[2];
    if (kernel_ == "RBF") {
      const auto squared_gap = [](double a, double b) { return (a - b) * (a - b); };
      return std::exp(-gamma *
                      std::inner_product(sample.begin(), sample.end(), row, 0.0, std::plus(), squared_gap));
    }
    const double product = std::inner_product(sample.begin(), sample.end(), row, 0.0);
    if (kernel_ == "POLY") return std::pow(gamma * product + offset, degree);
    return kernel_ == "SIGMOID" ? std::tanh(gamma * product + offset) : product;
  }

  std::vector<double> matrix_;
  int64_t rows_;
  std::string kernel_ = "LINEAR";
  std::vector<double> parameters_ = {0, 0, 0};
};

// Calls `take` with the scores of each sample.
void ScoreLinearly(const Evaluation& op, int64_t count,
                   const std::function<void(std::span<const double>)>& take) {
  const FeatureRows samples(op);
  const Similarities products(NumbersAttribute(op, "coefficients"), count, samples);
  const std::vector<double> intercepts = NumbersAttribute(op, "intercepts");
  Require(intercepts.empty() || std::ssize(intercepts) == count, "it has ", intercepts.size(),
          " intercepts for ", count, " scores");
  for (int64_t row = 0; row < samples.count; ++row) {
    std::vector<double> scores = products.Of(samples[row]);
    for (size_t i = 0; i < intercepts.size(); ++i) scores[i] += intercepts[i];
    take(scores);
  }
}

void EvaluateLinearRegressor(Evaluation& op) {
  ScoreTable table(op);
  ScoreLinearly(op, op.Int("targets"), [&](std::span<const double> scores) { table.Add(scores); });
  table.SetRegression(op);
}

// Two classes may have one row of weights.
void EvaluateLinearClassifier(Evaluation& op) {
  const int64_t classes = ClassLabels(op).size();
  const bool has_one_score = classes == 2 && NumbersAttribute(op, "intercepts").size() == 1;
  ScoreTable table(op);
  ScoreLinearly(op, has_one_score ? 1 : classes, [&](std::span<const double> scores) {
    table.Choose(has_one_score ? scores[0] > 0 : IndexOfLargest(scores));
    has_one_score ? table.AddPair(scores[0], true) : table.Add(scores);
  });
  table.SetClassification(op);
}

void EvaluateSvmRegressor(Evaluation& op) {
  const FeatureRows samples(op);
  const int64_t supports = op.Int("n_supports");
  const std::vector<double> coefficients = NumbersAttribute(op, "coefficients"),
                            rho = NumbersAttribute(op, "rho");
  Require(!rho.empty() && supports <= std::ssize(coefficients),
          "it needs rho, and a coefficient for each vector");
  Similarities kernel(supports > 0 ? NumbersAttribute(op, "support_vectors") : coefficients,
                      std::max<int64_t>(supports, 1), samples);
  if (supports > 0) kernel.UseKernelOf(op);
  std::vector<double> results;
  for (int64_t row = 0; row < samples.count; ++row) {
    const std::vector<double> values = kernel.Of(samples[row]);
    const double score =
        rho[0] + (supports > 0 ? std::inner_product(values.begin(), values.end(), coefficients.begin(), 0.0)
                               : values[0]);
    results.push_back(op.Int("one_class") == 0 ? score : score > 0 ? 1 : -1);
  }
  op.Set(0, Tensor::FromDoubles(ElementType::kFloat32, {samples.count, 1}, results));
}

// The classes' probabilities from wins[i][j], that of class i against class j. This is the second method of
// Wu, Lin and Weng, which minimizes p'Qp one coordinate at a time. It stops as early as LIBSVM does, since
// the remaining error shows in the third digit.
std::vector<double> CoupledProbabilities(const std::vector<std::vector<double>>& wins) {
  const size_t count = wins.size();
  std::vector q(count, std::vector<double>(count));
  for (size_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < count; ++j) {
      if (i == j) continue;
      q[i][i] += wins[j][i] * wins[j][i];
      q[i][j] = -wins[j][i] * wins[i][j];
    }
  }
  std::vector<double> p(count, 1.0 / static_cast<double>(count)), gradient(count);
  const auto objective = [&] {
    for (size_t i = 0; i < count; ++i)
      gradient[i] = std::inner_product(p.begin(), p.end(), q[i].begin(), 0.0);
    return std::inner_product(p.begin(), p.end(), gradient.begin(), 0.0);
  };
  for (int sweep = 0; sweep < 100; ++sweep) {
    const double value = objective(), tolerance = 0.005 / static_cast<double>(count);
    if (std::ranges::all_of(gradient, [&](double slope) { return std::abs(slope - value) < tolerance; }))
      break;
    for (size_t i = 0; i < count; ++i) {
      const double current = objective(), step = (current - gradient[i]) / q[i][i];
      p[i] += step;
      for (double& probability : p) probability /= 1 + step;
    }
  }
  return p;
}

// A machine for each pair of classes, which votes for one of the two.
class PairwiseMachines {
 public:
  explicit PairwiseMachines(const Op& op)
      : classes_(ClassLabels(op).size()),
        coefficients_(NumbersAttribute(op, "coefficients")),
        rho_(NumbersAttribute(op, "rho")),
        slopes_(NumbersAttribute(op, "prob_a")),
        offsets_(NumbersAttribute(op, "prob_b")) {
    for (const int64_t count : op.Ints("vectors_per_class")) {
      Require(count >= 0 && count <= std::ssize(coefficients_), "a class has ", count, " vectors");
      starts_.push_back(starts_.back() + count);
    }
    const size_t pairs = classes_ * (classes_ - 1) / 2;
    Require(classes_ > 1 && std::ssize(starts_) == classes_ + 1 &&
                std::ssize(coefficients_) / (classes_ - 1) >= vectors() && rho_.size() == pairs &&
                slopes_.size() == offsets_.size() && (slopes_.empty() || slopes_.size() == pairs),
            "its lists do not fit ", classes_, " classes");
  }

  int64_t vectors() const { return starts_.back(); }

  void Classify(std::span<const double> kernel, ScoreTable& table) const {
    std::vector<double> margins, votes(classes_);
    std::vector wins(classes_, std::vector<double>(classes_));
    for (int64_t i = 0; i < classes_; ++i) {
      for (int64_t j = i + 1; j < classes_; ++j) {
        const size_t pair = margins.size();
        const double margin =
            margins.emplace_back(SumOver(i, j - 1, kernel) + SumOver(j, i, kernel) + rho_[pair]);
        ++votes[margin > 0 ? i : j];
        if (slopes_.empty()) continue;
        wins[i][j] = std::clamp(1 / (1 + std::exp(margin * slopes_[pair] + offsets_[pair])), 1e-7, 1 - 1e-7);
        wins[j][i] = 1 - wins[i][j];
      }
    }
    table.Choose(IndexOfLargest(votes));
    if (!slopes_.empty()) return table.Add(CoupledProbabilities(wins));
    classes_ == 2 ? table.AddPair(margins[0], false) : table.Add(margins);
  }

 private:
  // Over the vectors of one class, with one row of the coefficients.
  double SumOver(int64_t owner, int64_t row, std::span<const double> kernel) const {
    return std::inner_product(kernel.begin() + starts_[owner], kernel.begin() + starts_[owner + 1],
                              coefficients_.begin() + row * vectors() + starts_[owner], 0.0);
  }

  int64_t classes_;
  std::vector<double> coefficients_, rho_, slopes_, offsets_;
  Dims starts_ = {0};  // Of each class's vectors.
};

bool HasSupportVectors(const Op& op) { return static_cast<bool>(ListAttribute(op, {"vectors_per_class"})); }

void InferSvmClassifier(Inference& op) {
  const int64_t classes = ClassLabels(op).size();
  const bool gives_margins = HasSupportVectors(op) && classes > 2 && !ListAttribute(op, {"prob_a"});
  SetClassifierTypes(op, gives_margins ? classes * (classes - 1) / 2 : classes);
}

void EvaluateSvmClassifier(Evaluation& op) {
  const FeatureRows samples(op);
  ScoreTable table(op);
  if (HasSupportVectors(op)) {
    const PairwiseMachines machines(op);
    Similarities kernel(NumbersAttribute(op, "support_vectors"), machines.vectors(), samples);
    kernel.UseKernelOf(op);
    for (int64_t row = 0; row < samples.count; ++row) machines.Classify(kernel.Of(samples[row]), table);
  } else {
    const std::vector<double> rho = NumbersAttribute(op, "rho");
    ScoreLinearly(op, ClassLabels(op).size(), [&](std::span<const double> products) {
      std::vector<double> scores(products.begin(), products.end());
      for (double& score : scores) score += rho.empty() ? 0 : rho[0];
      table.Choose(IndexOfLargest(scores));
      table.Add(scores);
    });
  }
  table.SetClassification(op);
}

// A multiplication and an addition for each weight and sample.
std::optional<double> WeightFlops(const Op& op) {
  const std::optional<Dims> dims = op.node().input(0)->type.StaticDims();
  const Tensor weights = ListAttribute(op, {"support_vectors", "coefficients"});
  if (!dims || !weights) return std::nullopt;
  return 2.0 * static_cast<double>(dims->size() == 2 ? dims->front() : 1) *
         static_cast<double>(weights.size());
}

constexpr Operator kLinearModelOperators[] = {
    MlOperator(
        "LinearClassifier", [](Inference& op) { SetClassifierTypes(op, ClassLabels(op).size()); },
        EvaluateLinearClassifier, WeightFlops),
    MlOperator(
        "LinearRegressor",
        [](Inference& op) { op.Set(0, ElementType::kFloat32, Shape{SampleCount(op), op.Int("targets")}); },
        EvaluateLinearRegressor, WeightFlops),
    MlOperator("SVMClassifier", InferSvmClassifier, EvaluateSvmClassifier, WeightFlops),
    MlOperator(
        "SVMRegressor", [](Inference& op) { op.Set(0, ElementType::kFloat32, Shape{SampleCount(op), 1}); },
        EvaluateSvmRegressor, WeightFlops),
};

}  // namespace

OperatorFamily LinearModelOperators() { return kLinearModelOperators; }

}  // namespace graphweld
