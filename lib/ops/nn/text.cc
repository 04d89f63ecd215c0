// Operators on text and encoded images. TfIdfVectorizer has a kernel for tokens that are integers, and
// StringNormalizer for ASCII.
#include <algorithm>
#include <map>
#include <set>
#include <string>

#include "ops/nn/arithmetic.h"
#include "ops/schema/families.h"
#include "support/error.h"

namespace graphweld {
namespace {

void InferTfIdfVectorizer(Inference& op) {
  const Dims columns = op.Ints("ngram_indexes");
  Require(!columns.empty() && std::ranges::min(columns) >= 0 && std::ranges::max(columns) < kMaxDimension,
          "ngram_indexes is empty or out of range");
  std::optional<Shape> shape = op.input(0).shape;
  Require(!shape || shape->size() == 1 || shape->size() == 2, "the input needs 1 or 2 axes");
  if (shape) shape->back() = std::ranges::max(columns) + 1;
  op.Set(0, ElementType::kFloat32, shape);
}

// The output column of each n-gram. The pool lists all 1-grams, then all 2-grams, and so on.
std::map<Dims, int64_t> ColumnsOfGrams(const Op& op) {
  const Dims pool = op.Ints("pool_int64s"), starts = op.Ints("ngram_counts"),
             columns = op.Ints("ngram_indexes");
  std::map<Dims, int64_t> grams;
  size_t next = 0;
  for (int64_t n = 1; n <= std::ssize(starts); ++n) {
    const int64_t end = n < std::ssize(starts) ? starts[n] : std::ssize(pool);
    Require(starts[n - 1] >= 0 && starts[n - 1] <= end && end <= std::ssize(pool),
            "ngram_counts does not fit the pool");
    for (int64_t at = starts[n - 1]; at + n <= end; at += n) {
      Require(next < columns.size(), "ngram_indexes is shorter than the pool");
      grams.emplace(Dims(pool.begin() + at, pool.begin() + at + n), columns[next++]);
    }
  }
  return grams;
}

// The attribute lists the weights in the order of the pool.
std::vector<double> WeightsOfColumns(const Op& op, int64_t width) {
  const Dims columns = op.Ints("ngram_indexes");
  const std::vector<double> listed =
      op.FindFloats("weights").value_or(std::vector<double>(columns.size(), 1));
  Require(listed.size() >= columns.size(), "weights is shorter than ngram_indexes");
  std::vector<double> weights = ZeroDoubles({width});
  for (size_t i = 0; i < columns.size(); ++i) weights[columns[i]] = listed[i];
  return weights;
}

void CountGrams(const Op& op, const std::map<Dims, int64_t>& grams, std::span<const int64_t> tokens,
                double* counts) {
  const int64_t shortest = op.Int("min_gram_length"), longest = op.Int("max_gram_length");
  const int64_t skips = std::min<int64_t>(op.Int("max_skip_count"), std::ssize(tokens));
  for (int64_t step = 1; step <= skips + 1; ++step) {
    for (int64_t start = 0; start < std::ssize(tokens); ++start) {
      Dims gram;
      for (int64_t at = start; at < std::ssize(tokens) && std::ssize(gram) < longest; at += step) {
        gram.push_back(tokens[at]);
        if (std::ssize(gram) < shortest || (gram.size() == 1 && step > 1)) continue;
        if (const auto found = grams.find(gram); found != grams.end()) ++counts[found->second];
      }
    }
  }
}

void EvaluateTfIdfVectorizer(Evaluation& op) {
  const Dims dims = op.InferredDims(), tokens = op.input(0).ToInts();
  const std::string mode = op.String("mode");
  Require(mode == "TF" || mode == "IDF" || mode == "TFIDF", "unknown mode '", mode, "'");
  const std::map<Dims, int64_t> grams = ColumnsOfGrams(op);
  const int64_t length = op.input(0).dims().back(), width = dims.back();
  std::vector<double> y = ZeroDoubles(dims);
  for (int64_t row = 0; row * width < std::ssize(y); ++row) {
    CountGrams(op, grams, std::span(tokens).subspan(row * length, length), &y[row * width]);
  }
  const std::vector<double> weights = WeightsOfColumns(op, width);
  for (size_t at = 0; at < y.size() && mode != "TF"; ++at) {
    y[at] = (mode == "IDF" ? std::min(y[at], 1.0) : y[at]) * weights[at % width];
  }
  op.Set(0, Tensor::FromDoubles(ElementType::kFloat32, dims, y));
}

// Other letters than ASCII's change case by the rules of a locale.
std::string InCase(std::string word, bool upper) {
  for (char& letter : word) {
    if (letter & 0x80) Fail(ErrorKind::kUnsupported, "there is no kernel for the case of text outside ASCII");
    if (letter >= (upper ? 'a' : 'A') && letter <= (upper ? 'z' : 'Z')) letter ^= 'a' - 'A';
  }
  return word;
}

void InferStringNormalizer(Inference& op) {
  std::optional<Shape> shape = op.input(0).shape;
  if (shape && !shape->empty() && op.Has("stopwords")) shape->back() = Expr::Unknown();
  op.Set(0, ElementType::kString, std::move(shape));
}

void EvaluateStringNormalizer(Evaluation& op) {
  Dims dims = op.input(0).dims();
  Require(op.input(0).type() == ElementType::kString && !dims.empty() && dims.size() <= 2 &&
              dims.back() == op.input(0).size(),
          "the input needs to be one row of strings");
  const auto as_compared = [&](const std::string& word) {
    return op.Int("is_case_sensitive") ? word : InCase(word, false);
  };
  std::set<std::string> stopwords;
  for (const std::string& word : op.Strings("stopwords")) stopwords.insert(as_compared(word));
  const std::string action = op.String("case_change_action");
  std::vector<std::string> kept;
  for (const std::string& word : op.input(0).strings()) {
    if (!stopwords.empty() && stopwords.contains(as_compared(word))) continue;
    kept.push_back(action == "NONE" ? word : InCase(word, action == "UPPER"));
  }
  if (kept.empty() && !stopwords.empty()) kept.emplace_back();
  dims.back() = std::ssize(kept);
  op.Set(0, Tensor::Strings(dims, std::move(kept)));
}

constexpr Operator kTextOperators[] = {
    {"ImageDecoder"}, {"RegexFullMatch"},
    {"StringConcat"}, {"StringNormalizer", kTakesStrings, InferStringNormalizer, EvaluateStringNormalizer},
    {"StringSplit"},  {"TfIdfVectorizer", 0, InferTfIdfVectorizer, EvaluateTfIdfVectorizer},
};

}  // namespace

OperatorFamily TextOperators() { return kTextOperators; }

}  // namespace graphweld
