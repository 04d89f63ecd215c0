#include "precision/measure/output_errors.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/schema/op.h"

namespace graphweld::precision {
namespace {

constexpr double kInnerOutputWeight = 0.1;

enum class Scores { kNone, kLogits, kProbabilities };

// Class scores lie along the last axis, and come from a Softmax or straight from a product with weights.
Scores ScoresOf(const Value& output) {
  const Type& type = output.type;
  if (type.element != ElementType::kFloat32 || type.rank() < 1 || type.rank() > 3 || output.uses.size() > 1 ||
      type.dim(-1).constant().value_or(0) < 2)
    return Scores::kNone;
  for (const Node* node = output.producer; node && node->is_standard();) {
    if (node->op == "Softmax" || node->op == "LogSoftmax") {
      const int64_t axis = Op(*node).Int("axis");
      if (axis != -1 && axis != node->output()->type.rank() - 1) break;
      return node->op == "Softmax" ? Scores::kProbabilities : Scores::kLogits;
    }
    if (node->op == "MatMul" || node->op == "Gemm" || node->op == "Conv") return Scores::kLogits;
    const bool adds_bias = node->op == "Add" && std::ranges::any_of(node->inputs, &Value::is_constant);
    constexpr std::string_view kPassing[] = {"Reshape", "Flatten", "Squeeze", "Identity",
                                             "GlobalAveragePool"};
    if (!adds_bias && std::ranges::count(kPassing, node->op) == 0) break;
    node = node->input(adds_bias && node->input(0)->is_constant() ? 1 : 0)->producer;
  }
  return Scores::kNone;
}

template <typename T>
Deviation DeviationOf(std::span<const T> expected, std::span<const T> actual) {
  Deviation sums;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double wanted = expected[i], got = actual[i];
    if (!std::isfinite(wanted)) continue;
    sums.expected += wanted * wanted, sums.actual += got * got,
        sums.difference += (got - wanted) * (got - wanted);
  }
  if (std::isnan(sums.difference)) sums.difference = INFINITY;
  return sums;
}

Deviation DeviationOf(const Tensor& expected, const Tensor& actual) {
  if (!IsPlain(expected.type())) return {1, 1, expected == actual ? 0.0 : 1.0};
  if (expected.dims() != actual.dims()) {
    const double whole = std::max(DeviationOf(expected, expected).expected, 1.0);
    return {whole, 0, whole};
  }
  if (expected.type() == ElementType::kFloat32)
    return DeviationOf(expected.values<float>(), actual.values<float>());
  return DeviationOf<double>(expected.ToDoubles(), actual.ToDoubles());
}

// Adding one number to a row of logits changes nothing, and the roots of probabilities have even noise.
Tensor Comparable(const Tensor& scores, Scores kind) {
  Tensor result(scores.type(), scores.dims());
  const std::span<const float> values = scores.values<float>();
  const size_t width = scores.dims().back();
  for (size_t first = 0; first < values.size(); first += width) {
    const std::span<const float> row = values.subspan(first, width);
    const auto mean =
        static_cast<float>(std::accumulate(row.begin(), row.end(), 0.0) / static_cast<double>(width));
    const float shift = std::isfinite(mean) ? mean : 0;
    std::ranges::transform(row, &result.mutable_values<float>()[first], [&](float score) {
      return kind == Scores::kLogits ? score - shift : std::sqrt(std::abs(score));
    });
  }
  return result;
}

int64_t CountAgreeingRows(const Tensor& expected, const Tensor& actual) {
  if (expected.dims() != actual.dims()) return 0;
  const int64_t width = expected.dims().back();
  const auto best = [&](const Tensor& scores, int64_t first) {
    const std::span<const float> row = scores.values<float>().subspan(first, width);
    return std::ranges::max_element(row) - row.begin();
  };
  int64_t agreeing = 0;
  for (int64_t first = 0; first < expected.size(); first += width)
    agreeing += best(expected, first) == best(actual, first);
  return agreeing;
}

}  // namespace

Deviation Deviation::Between(const Datum& expected, const Datum& actual) {
  if (!expected.is_sequence) return DeviationOf(expected.tensor, actual.tensor);
  if (expected.sequence.size() != actual.sequence.size()) return {1, 0, 1};
  Deviation total;
  for (size_t i = 0; i < expected.sequence.size(); ++i)
    total.Add(DeviationOf(expected.sequence[i], actual.sequence[i]));
  return total;
}

void Deviation::Add(const Deviation& other) {
  expected += other.expected, actual += other.actual, difference += other.difference;
}

double Deviation::Relative() const {
  if (difference == 0 || std::isinf(difference)) return difference;
  return expected > 0 ? std::sqrt(difference / expected) : 1;
}

OutputErrors::OutputErrors(const Graph& graph) : graph_(graph), tallies_(graph.outputs().size()) {}

void OutputErrors::Add(std::span<const Datum> expected, std::span<const Datum> actual) {
  for (size_t i = 0; i < tallies_.size(); ++i) {
    Tally& tally = tallies_[i];
    const Deviation one = Deviation::Between(expected[i], actual[i]);
    const double norms = std::sqrt(one.expected * one.actual);
    tally.total.Add(one);
    tally.worst = std::max(tally.worst, one.Relative());
    tally.cosines +=
        norms > 0 ? (one.expected + one.actual - one.difference) / 2 / norms : one.difference == 0;
    ++tally.samples;
    if (ScoresOf(*graph_.outputs()[i]) == Scores::kNone) continue;
    tally.rows += expected[i].tensor.size() / expected[i].tensor.dims().back();
    tally.agreeing_rows += CountAgreeingRows(expected[i].tensor, actual[i].tensor);
  }
}

std::vector<OutputError> OutputErrors::Figures() const {
  std::vector<OutputError> figures;
  for (size_t i = 0; i < tallies_.size(); ++i) {
    const Tally& tally = tallies_[i];
    OutputError& figure = figures.emplace_back(graph_.output_declarations[i].name);
    if (tally.samples == 0) continue;
    figure.relative_error = tally.total.Relative();
    figure.worst_relative_error = tally.worst;
    if (std::isfinite(tally.cosines))
      figure.cosine = std::clamp(tally.cosines / static_cast<double>(tally.samples), -1.0, 1.0);
    if (tally.rows > 0)
      figure.top_agreement = static_cast<double>(tally.agreeing_rows) / static_cast<double>(tally.rows);
  }
  return figures;
}

double OutputCost(const Graph& graph, std::span<const Datum> expected, std::span<const Datum> actual) {
  double sums[2] = {}, counts[2] = {};  // Of final outputs, and of inner ones.
  for (size_t i = 0; i < expected.size(); ++i) {
    const Value& output = *graph.outputs()[i];
    const Scores scores = ScoresOf(output);
    const Deviation deviation = scores == Scores::kNone
                                    ? Deviation::Between(expected[i], actual[i])
                                    : Deviation::Between(Comparable(expected[i].tensor, scores),
                                                         Comparable(actual[i].tensor, scores));
    const bool is_inner = std::ssize(output.uses) > output.output_uses;
    sums[is_inner] += std::pow(std::min(deviation.Relative(), 1.0), 2);
    ++counts[is_inner];
  }
  return sums[0] / std::max(counts[0], 1.0) + kInnerOutputWeight * sums[1] / std::max(counts[1], 1.0);
}

}  // namespace graphweld::precision
