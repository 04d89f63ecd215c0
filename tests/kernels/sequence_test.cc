// The kernels of transformers and recurrent networks.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <random>
#include <vector>

#include "harness/samples.h"
#include "kernels/rows/attention.h"
#include "kernels/rows/normalization.h"
#include "kernels/rows/recurrent.h"

namespace graphweld::kernels {
namespace {

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

void SoftmaxInDouble(double* x, int64_t length, int64_t stride, bool logarithm) {
  double largest = -kInfinity, sum = 0;
  for (int64_t i = 0; i < length; ++i) largest = std::fmax(largest, x[i * stride]);
  for (int64_t i = 0; i < length; ++i) sum += std::exp(x[i * stride] -= largest);
  for (int64_t i = 0; i < length; ++i) {
    x[i * stride] = logarithm ? x[i * stride] - std::log(sum) : std::exp(x[i * stride]) / sum;
  }
}

TEST_CASE("softmax agrees with double along rows and columns") {
  constexpr int kRows = 21;
  for (int columns : {1, 7, 49, 2500}) {
    std::vector<float> in = NormalSamples(kRows * columns, columns, 300, 3);
    in[0] = kNan, in[columns] = kInfinity, in[3 * columns - 1] = -kInfinity;
    std::fill_n(in.begin() + 3 * columns, columns, -kInfinity);
    for (bool logarithm : {false, true}) {
      std::vector<double> by_row(in.begin(), in.end()), by_column = by_row;
      for (int r = 0; r < kRows; ++r) SoftmaxInDouble(&by_row[r * columns], columns, 1, logarithm);
      for (int c = 0; c < columns; ++c) SoftmaxInDouble(&by_column[c], kRows, columns, logarithm);
      for (Target target : SupportedTargets()) {
        INFO(target, " columns ", columns, " logarithm ", logarithm);
        std::vector<float> out = in;
        NormalizationKernelsFor(target).softmax_rows(out.data(), out.data(), kRows, columns, logarithm);
        CHECK_LT(WorstError(out, by_row, logarithm), 2e-6);
        NormalizationKernelsFor(target).softmax_columns(in.data(), out.data(), kRows, columns, columns,
                                                        logarithm);
        CHECK_LT(WorstError(out, by_column, logarithm), 2e-6);
      }
    }
  }
}

std::vector<double> NormalizedInDouble(const RowNorm& norm, int64_t rows) {
  std::vector<double> out;
  for (int64_t first = 0; first < rows * norm.columns; first += norm.columns) {
    const auto x = [&](int64_t i) { return norm.in[first + i] + (norm.addend ? norm.addend[first + i] : 0); };
    double mean = 0, variance = 0;
    for (int64_t i = 0; norm.centered && i < norm.columns; ++i) mean += double{x(i)} / norm.columns;
    for (int64_t i = 0; i < norm.columns; ++i) variance += (x(i) - mean) * (x(i) - mean) / norm.columns;
    for (int64_t i = 0; i < norm.columns; ++i) {
      out.push_back((x(i) - mean) / std::sqrt(variance + norm.epsilon) * (norm.scale ? norm.scale[i] : 1) +
                    (norm.bias ? norm.bias[i] : 0));
    }
  }
  return out;
}

TEST_CASE("row norms agree with double with every set of operands") {
  constexpr int kRows = 6;
  for (int columns : {1, 13, 96, 4099}) {
    std::vector<float> in = NormalSamples(kRows * columns, 1, 5);
    std::fill_n(in.begin(), columns, 0.0f);  // Only epsilon keeps this row finite.
    const std::vector<float> addend = NormalSamples(in.size(), 2), weights = NormalSamples(2 * columns, 3);
    for (int options = 0; options < 16; ++options) {
      std::vector<float> out(in.size()), sum(in.size());
      const RowNorm norm = {.in = in.data(),
                            .addend = options & 1 ? addend.data() : nullptr,
                            .scale = options & 2 ? weights.data() : nullptr,
                            .bias = options & 4 ? weights.data() + columns : nullptr,
                            .sum = options & 2 ? sum.data() : nullptr,
                            .out = out.data(),
                            .columns = columns,
                            .epsilon = 1e-3f,
                            .centered = options < 8};
      const std::vector<double> expected = NormalizedInDouble(norm, kRows);
      for (Target target : SupportedTargets()) {
        INFO(target, " columns ", columns, " options ", options);
        NormalizationKernelsFor(target).normalize_rows(norm, 0, 1);
        NormalizationKernelsFor(target).normalize_rows(norm, 1, kRows);
        CHECK_LT(WorstError(out, expected, 1), 3e-6);
        if (norm.addend && norm.sum) CHECK_EQ(sum.back(), in.back() + addend.back());
      }
    }
  }
}

TEST_CASE("a large mean does not cancel the variance") {
  const std::vector<float> in = NormalSamples(50001, 4, 1000);
  const std::vector<double> expected = NormalizedInDouble({.in = in.data(), .columns = 50001}, 1);
  for (Target target : SupportedTargets()) {
    const NormalizationKernels& kernels = NormalizationKernelsFor(target);
    const Moments moments = kernels.moments(in.data(), in.size());
    std::vector<float> out(in.size());
    kernels.standardize(in.data(), out.data(), in.size(), moments.mean, 1 / std::sqrt(moments.variance), 0);
    CHECK_LT(WorstError(out, expected, 1), 2e-4);
  }
}

// The output as [batch][query][head][value_size].
std::vector<double> AttentionInDouble(const Attention& a) {
  std::vector<double> out, scores(a.keys);
  for (int64_t row = 0; row < a.batches * a.queries * a.heads; ++row) {
    const int64_t head = row % a.heads, query = row / a.heads % a.queries, batch = row / a.heads / a.queries;
    const int64_t key_head = head / (a.heads / a.key_heads);
    for (int64_t key = 0; key < a.keys; ++key) {
      const float *q = a.query.At(batch, head, query), *k = a.key.At(batch, key_head, key);
      scores[key] = a.mask.data ? a.mask.At(batch, head, query)[key] : 0;
      for (int64_t i = 0; i < a.head_size; ++i) scores[key] += double{a.scale} * q[i] * k[i];
      if (a.causal && key > query + a.causal_offset) scores[key] = -kInfinity;
    }
    const bool zero = a.zero_if_all_masked && std::ranges::count(scores, -kInfinity) == a.keys;
    SoftmaxInDouble(scores.data(), a.keys, 1, false);
    out.resize(out.size() + a.value_size);
    for (int64_t key = 0; key < a.keys && !zero; ++key) {
      const float* value = a.value.At(batch, key_head, key);
      for (int64_t i = 0; i < a.value_size; ++i) out[row * a.value_size + i] += scores[key] * value[i];
    }
  }
  return out;
}

// Rows that hide a tail of any length, up to all keys, and one key in the middle.
std::vector<float> RandomMask(int64_t rows, int64_t keys, std::mt19937& random) {
  std::vector<float> mask = NormalSamples(rows * keys, random());
  const float hidden = random() % 2 ? -kInfinity : std::numeric_limits<float>::lowest();
  for (int64_t row = 0; row < rows; ++row) {
    std::fill(mask.begin() + row * keys + random() % (keys + 1), mask.begin() + (row + 1) * keys, hidden);
    mask[row * keys + random() % keys] = hidden;
  }
  return mask;
}

void Attend(Target target, const Attention& attention, int64_t units_at_once) {
  const AttentionKernels& kernels = AttentionKernelsFor(target);
  struct alignas(64) Line {
    float floats[16];
  };
  std::vector<Line> scratch(kernels.scratch_size(attention) / 16 + 1);
  std::memset(scratch.data(), 0xff, scratch.size() * sizeof(Line));  // NaNs, which must not leak.
  for (int64_t unit = 0, units = kernels.units(attention); unit < units; unit += units_at_once) {
    kernels.attend(attention, unit, std::min(unit + units_at_once, units), scratch.data()->floats);
  }
}

TEST_CASE("attention agrees with double, however its units are shared out") {
  std::mt19937 random(5);
  const auto pick = [&](std::initializer_list<int64_t> choices) {
    return choices.begin()[random() % choices.size()];
  };
  for (int trial = 0; trial < 80; ++trial) {
    Attention a = {.batches = pick({1, 2}), .heads = 4, .key_heads = pick({1, 2, 4})};
    a.queries = pick({1, 3, 4, 9, 17, 49, 135});
    a.keys = a.queries > 20 ? pick({2, 49, 135}) : pick({1, 7, 70, 300, 530});
    if (a.queries > 20) a.heads = a.key_heads = 1;
    a.head_size = pick({3, 20, 32}), a.value_size = pick({5, 16, 35, 72});
    a.scale = 0.3f, a.causal = pick({0, 1}), a.causal_offset = pick({0, a.keys - a.queries});
    a.zero_if_all_masked = pick({0, 1});
    // Queries, keys and values are columns of one matrix, as a merged projection leaves them.
    const int64_t width = a.heads * (2 * a.head_size + a.value_size), length = std::max(a.queries, a.keys);
    const std::vector<float> inputs = NormalSamples(a.batches * length * width, trial);
    a.query = {inputs.data(), length * width, a.head_size, width};
    a.key = {a.query.data + a.heads * a.head_size, length * width, a.head_size, width};
    a.value = {a.key.data + a.heads * a.head_size, length * width, a.value_size, width};
    const std::vector<float> mask = RandomMask(a.batches * a.heads * a.queries, a.keys, random);
    const int64_t plane = a.queries * a.keys;
    if (pick({0, 1, 1}))
      a.mask = {mask.data(), pick({0, a.heads * plane}), pick({0, plane}), pick({0, a.keys})};
    const std::vector<double> expected = AttentionInDouble(a);
    for (Target target : SupportedTargets()) {
      INFO(target, " trial ", trial);
      std::vector<float> out(expected.size());
      a.out = {out.data(), a.queries * a.heads * a.value_size, a.value_size, a.heads * a.value_size};
      Attend(target, a, 1000);
      CHECK_LT(WorstError(out, expected, 1), 5e-6);
      const std::vector<float> at_once = out;
      Attend(target, a, 1);
      CHECK_EQ(WorstError(out, {at_once.begin(), at_once.end()}, 1), 0);
    }
  }
}

TEST_CASE("rotation turns each pair and copies the rest of the head") {
  for (const Rotation rotation : {Rotation{64, 32, false}, {45, 19, false}, {45, 19, true}, {2, 1, true}}) {
    const std::vector<float> in = NormalSamples(rotation.head_size, 1);
    const std::vector<float> cosines = NormalSamples(rotation.pairs, 2),
                             sines = NormalSamples(rotation.pairs, 3);
    std::vector<double> expected(in.begin(), in.end());
    for (int64_t i = 0; i < rotation.pairs; ++i) {
      const int64_t x = rotation.interleaved ? 2 * i : i, y = x + (rotation.interleaved ? 1 : rotation.pairs);
      expected[x] = double{in[x]} * cosines[i] - double{in[y]} * sines[i];
      expected[y] = double{in[x]} * sines[i] + double{in[y]} * cosines[i];
    }
    for (Target target : SupportedTargets()) {
      std::vector<float> out(in.size());
      AttentionKernelsFor(target).rotate(rotation, in.data(), cosines.data(), sines.data(), out.data());
      CHECK_LT(WorstError(out, expected, 1), 5e-7);
    }
  }
}

TEST_CASE("recurrent cells agree with double") {
  constexpr int kSize = 37;
  const std::vector<float> gates = NormalSamples(4 * kSize, 1, 0, 4), state = NormalSamples(kSize, 2);
  std::vector<double> cell, hidden, reset, updated;
  for (int i = 0; i < kSize; ++i) {
    const auto gate = [&](int index) -> double { return gates[index * kSize + i]; };
    cell.push_back(Logistic(gate(2)) * state[i] + Logistic(gate(0)) * std::tanh(gate(3)));
    hidden.push_back(Logistic(gate(1)) * std::tanh(cell[i]));
    reset.push_back(Logistic(gate(0)) * state[i] + gate(1));
    updated.push_back((1 - Logistic(gate(0))) * std::tanh(gate(1)) + Logistic(gate(0)) * state[i]);
  }
  for (Target target : SupportedTargets()) {
    const RecurrentKernels& kernels = RecurrentKernelsFor(target);
    std::vector<float> c = state, h(kSize);
    kernels.lstm(gates.data(), kSize, c.data(), h.data());
    CHECK_LT(WorstError(c, cell, 1), 1e-6);
    CHECK_LT(WorstError(h, hidden, 1), 1e-6);
    kernels.gru_reset(gates.data(), state.data(), &gates[kSize], kSize, h.data());
    CHECK_LT(WorstError(h, reset, 1), 1e-6);
    h = state;
    kernels.gru_update(gates.data(), &gates[kSize], kSize, h.data());
    CHECK_LT(WorstError(h, updated, 1), 1e-6);
  }
}

}  // namespace
}  // namespace graphweld::kernels
