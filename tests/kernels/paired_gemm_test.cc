#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "harness/product.h"
#include "harness/samples.h"

namespace graphweld::kernels {
namespace {

struct Operands {
  Operands(int64_t rows, int64_t depth, int64_t columns)
      : rows(rows),
        depth(depth),
        columns(columns),
        a(NormalSamples(rows * depth, 1)),
        b(NormalSamples(depth * columns, 2)) {}

  float& A(int64_t i, int64_t k) { return a[i * depth + k]; }
  float& B(int64_t k, int64_t j) { return b[k * columns + j]; }
  WeightMatrix Weights() const { return {b.data(), depth, columns, columns, 1}; }

  int64_t rows, depth, columns;
  std::vector<float> a, b;
};

// Null on a CPU or in a build without AVX2, where no plan uses these kernels either.
const ProductKernel* Paired() { return PairedKernelsFor(BestTarget()).data(); }

std::vector<double> Exact(const Operands& x) {
  std::vector<double> c(x.rows * x.columns);
  for (int64_t i = 0; i < x.rows; ++i) {
    for (int64_t k = 0; k < x.depth; ++k) {
      const double a = x.a[i * x.depth + k];
      const float* b = x.b.data() + k * x.columns;
      double* row = c.data() + i * x.columns;
      for (int64_t j = 0; j < x.columns; ++j) row[j] += a * b[j];
    }
  }
  return c;
}

std::optional<std::vector<float>> PairedProduct(const Operands& x, const WeightMatrix& weights,
                                                const GemmEpilogue& epilogue = {}) {
  return ProductOn<float>(*Paired(), {.a = x.a.data(), .epilogue = epilogue}, x.rows, weights);
}

std::vector<float> PairedProduct(const Operands& x) { return PairedProduct(x, x.Weights()).value(); }

std::vector<float> PlainProduct(const Operands& x) {
  return ProductOn<float>(FloatKernelsFor(BestTarget()).front(), {.a = x.a.data()}, x.rows, x.Weights())
      .value();
}

// The root mean square of each error over its element's sum of |a b|, which no scale of a row or a column
// moves.
double RelativeError(const std::vector<float>& actual, const Operands& x) {
  Operands sizes = x;
  for (float& a : sizes.a) a = std::abs(a);
  for (float& b : sizes.b) b = std::abs(b);
  const std::vector<double> exact = Exact(x), size = Exact(sizes);
  double squares = 0;
  for (size_t i = 0; i < exact.size(); ++i) squares += std::pow((actual[i] - exact[i]) / size[i], 2);
  return std::sqrt(squares / exact.size());
}

TEST_CASE("the paired product agrees with double at every edge of its tiles" * doctest::skip(!Paired())) {
  for (const auto& [rows, depth, columns] : {std::array{1, 47, 33},
                                             {3, 48, 32},
                                             {6, 49, 17},
                                             {8, 96, 64},
                                             {13, 130, 70},
                                             {23, 191, 95},
                                             {9, 1700, 40}}) {
    CAPTURE(depth);
    const Operands x(rows, depth, columns);
    CHECK(WorstError(PairedProduct(x), Exact(x), std::sqrt(depth)) < 2e-6);

    std::vector<float> transposed(x.b.size());
    for (size_t i = 0; i < x.b.size(); ++i) transposed[i % columns * depth + i / columns] = x.b[i] / 4;
    CHECK(PairedProduct(x, {transposed.data(), depth, columns, 1, depth, 4}) == PairedProduct(x));
  }
}

TEST_CASE("the paired product applies its epilogue" * doctest::skip(!Paired())) {
  const Operands x(11, 1700, 41);  // Deep enough for three passes.
  const std::vector<float> bias = NormalSamples(41, 3), residual = NormalSamples(11 * 41, 4),
                           gate = NormalSamples(11 * 41, 5);
  for (const Activation activation : {Activation::Relu(), Activation::Silu()}) {
    std::vector<double> expected = Exact(x);
    for (size_t i = 0; i < expected.size(); ++i) {
      const double sum = expected[i] + bias[i % 41] + residual[i];
      expected[i] =
          (activation == Activation::Relu() ? std::max(sum, 0.0) : sum / (1 + std::exp(-sum))) * gate[i];
    }
    const GemmEpilogue epilogue = {.bias = bias.data(),
                                   .residual = residual.data(),
                                   .residual_stride = 41,
                                   .activation = activation,
                                   .gate = gate.data(),
                                   .gate_stride = 41};
    CHECK(WorstError(PairedProduct(x, x.Weights(), epilogue).value(), expected, std::sqrt(x.depth)) < 5e-6);
  }
}

TEST_CASE("the paired product errs little more than the plain one, however its operands are scaled" *
          doctest::skip(!Paired())) {
  struct Case {
    const char* name;
    double most;  // Times the plain product's error.
    float (*a)(float normal, int64_t i, int64_t k);
    float (*b)(float normal, int64_t k, int64_t j);
  };
  const auto same = [](float x, int64_t, int64_t) { return x; };
  const auto positive = [](float x, int64_t, int64_t) { return 3 + x / 2; };
  const auto by_row = [](float x, int64_t i, int64_t) { return x * std::pow(10.0f, i % 13 - 6.0f); };
  const auto by_column = [](float x, int64_t, int64_t j) { return x * std::pow(10.0f, 6.0f - j % 13); };
  const Case cases[] = {
      {"normal", 1.5, same, same},
      {"rows of every size", 1.5, by_row, same},
      {"features of every size, and weights to match", 1.5, by_column, by_row},
      {"outputs of every size", 2, same,
       [](float x, int64_t, int64_t j) { return x * std::pow(4.0f, j % 4 * -2.0f); }},
      {"after ReLU", 2, [](float x, int64_t, int64_t) { return std::max(x, 0.0f); }, same},
      {"all positive", 1.5, positive, positive},
      {"heavy tails", 2, [](float x, int64_t, int64_t) { return x * x * x; }, same},
      {"an outlying feature", 3, [](float x, int64_t, int64_t k) { return k == 300 ? 100 + x : x; }, same},
  };
  for (const Case& kind : cases) {
    CAPTURE(std::string(kind.name));
    Operands x(13, 768, 96);
    for (size_t i = 0; i < x.a.size(); ++i) x.a[i] = kind.a(x.a[i], i / x.depth, i % x.depth);
    for (size_t i = 0; i < x.b.size(); ++i) x.b[i] = kind.b(x.b[i], i / x.columns, i % x.columns);
    const double paired = RelativeError(PairedProduct(x), x);
    CHECK(paired < kind.most * RelativeError(PlainProduct(x), x));
  }
}

TEST_CASE("rows with NaN, infinity or an extreme size get the plain product, and zeros stay zeros" *
          doctest::skip(!Paired())) {
  Operands x(9, 110, 40);
  for (int64_t k = 0; k < x.depth; ++k) x.A(3, k) *= 1e30f, x.A(4, k) *= 1e-30f, x.A(5, k) = 0, x.B(k, 7) = 0;
  for (int64_t j = 0; j < x.columns; ++j) x.B(20, j) = 0;
  const std::vector<float> before = PairedProduct(x);
  x.A(0, 9) = kNan, x.A(1, 100) = kInfinity, x.A(2, 20) = -kInfinity;
  const std::vector<float> paired = PairedProduct(x), plain = PlainProduct(x);
  const int64_t special = 6 * x.columns;
  // Relative to each element, and the terms are summed in another order.
  CHECK(WorstError({paired.begin(), paired.begin() + special}, {plain.begin(), plain.begin() + special}, 0) <
        1e-4);
  CHECK(std::equal(paired.begin() + special, paired.end(), before.begin() + special));
  CHECK(paired[special + 7] == 0);
}

TEST_CASE("weights that are uneven or not finite are refused" * doctest::skip(!Paired())) {
  float (*const patterns[])(float, int64_t, int64_t) = {
      [](float, int64_t k, int64_t j) { return k == j ? 1.0f : 0.0f; },
      [](float x, int64_t k, int64_t j) { return k <= j ? x : 0; },
      [](float x, int64_t k, int64_t j) { return k / 48 == j / 48 ? x : x * 1e-6f; },
      [](float x, int64_t k, int64_t j) { return k == 5 && j == 90 ? kNan : x; },
      [](float x, int64_t k, int64_t j) { return k == 5 && j == 90 ? kInfinity : x; },
      [](float x, int64_t k, int64_t) { return k == 5 ? x * 1e-30f : x; },
      [](float x, int64_t, int64_t j) { return j == 5 ? x * 1e-30f : x; },
  };
  for (const auto pattern : patterns) {
    Operands x(8, 96, 96);
    for (size_t i = 0; i < x.b.size(); ++i) x.b[i] = pattern(x.b[i], i / 96, i % 96);
    CHECK_FALSE(PairedProduct(x, x.Weights()));
  }
}

}  // namespace
}  // namespace graphweld::kernels
