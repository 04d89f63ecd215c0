// What the operators of ai.onnx.ml share: samples as rows of features, lists in attributes, labels and
// scores.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ops/schema/families.h"

namespace graphweld {

constexpr Operator MlOperator(std::string_view name, void (*infer)(Inference&), void (*evaluate)(Evaluation&),
                              std::optional<double> (*flops)(const Op&) = nullptr) {
  return {.name = name,
          .traits = kTakesStrings,
          .infer = infer,
          .evaluate = evaluate,
          .flops = flops,
          .domain = "ai.onnx.ml",
          .last_version = 5};
}

// The first input as a matrix. A vector is one sample.
struct FeatureRows {
  explicit FeatureRows(const Evaluation& op);
  std::span<const double> operator[](int64_t row) const {
    return std::span(values).subspan(row * features, features);
  }

  std::vector<double> values;
  int64_t count, features;
};
Expr SampleCount(const Inference& op);

// The first of the named attributes that is given, as a vector, whether it is a list of integers, floats or
// strings, or a tensor. No tensor without any.
Tensor ListAttribute(const Op& op, std::initializer_list<std::string_view> names);
// The attribute NAME or NAME_as_tensor; empty without either.
std::vector<double> NumbersAttribute(const Op& op, const std::string& name);
Tensor ClassLabels(const Op& op);  // Throws kInput when there are none.

// In the order of TreeEnsemble's numbers for them.
enum class PostTransform { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };
PostTransform PostTransformOf(const Op& op);

// A classifier's or a regressor's results, a sample at a time.
class ScoreTable {
 public:
  explicit ScoreTable(const Op& op) : transform_(PostTransformOf(op)) {}

  // As in ONNX Runtime, only the probit applies to a single score.
  void Add(std::span<const double> scores);
  // Two scores from that of the second class, which is a probability or else a margin.
  void AddPair(double score, bool is_probability);
  void Choose(int64_t label) { labels_.push_back(label); }

  void SetRegression(Evaluation& op) const;      // Output 0.
  void SetClassification(Evaluation& op) const;  // The labels, and then the scores.

 private:
  PostTransform transform_;
  std::vector<double> scores_;
  Dims labels_;
};

// Sets the types of a classifier's labels and scores.
void SetClassifierTypes(Inference& op, int64_t scores_per_sample);

inline int64_t IndexOfLargest(std::span<const double> values) {
  return std::ranges::max_element(values) - values.begin();
}

}  // namespace graphweld
