#include "symbolic/expr.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "symbolic/unknowns.h"

namespace graphweld {
namespace {

TEST_CASE("expressions that exporters spell differently have one form") {
  const Expr b = Expr::Symbol("b"), s = Expr::Symbol("s"), past = Expr::Symbol("past", 0);
  const std::pair<Expr, Expr> equal[] = {
      {b * s * 12, s * 4 * b * 3},
      {(s + past) - past, s},
      {FloorDiv(b * s * 768, b * 12), s * 64},
      {FloorDiv(FloorDiv(s, 2), 2), FloorDiv(s, 4)},
      {CeilDiv(s * 7, 7), s},
      {FloorMod(s * 14 + 3, 7), 3},
      {Min(s, s + past), s},
      {Max(s, 0), s},
      {Min(s, kMaxDimension), s},
      {Broadcast(s, 1), s},
      {Broadcast(Broadcast(b, s), b), Broadcast(s, b)},
  };
  for (const auto& [left, right] : equal) {
    CHECK(left.ToString() == right.ToString());
    CHECK(left.Hash() == right.Hash());
  }
  CHECK((b * s + 1).ToString() == "b*s + 1");
  CHECK(ExactDiv(b * s + b, s + 1) == b);
  CHECK(!ExactDiv(b * s + 1, s));
  CHECK(ProvenLess(0, s));
  CHECK(!ProvenLess(0, past));
}

TEST_CASE("an unknown equals only itself, and overflow gives one") {
  const UnknownsSince before;
  const Expr unknown = Expr::Unknown();
  CHECK(unknown == Expr(unknown));
  CHECK(unknown != Expr::Unknown());
  CHECK(before.AppearIn(unknown + 1));
  CHECK(!UnknownsSince().AppearIn(unknown));
  const Expr largest = std::numeric_limits<int64_t>::max();
  for (const Expr& lost :
       {largest + 1, largest * 2, Expr::Symbol("n") * largest * 2, FloorDiv(1, 0), FloorMod(1, 0)})
    CHECK(lost.HasUnknown());
}

TEST_CASE("a long chain of arithmetic stays small") {
  Expr value = Expr::Symbol("n");
  for (int i = 0; i < 2000; ++i) value = FloorDiv(value * value + i, 3);
  CHECK(value.ToString().size() < 4000);
}

// An expression, and its true value at each of several points.
constexpr int kPoints = 12;
struct Sample {
  Expr expression;
  std::array<int64_t, kPoints> values;
};

int64_t Floor(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

struct Operation {
  Expr (*symbolic)(const Expr&, const Expr&);
  int64_t (*concrete)(int64_t, int64_t);
  bool divides = false;
};
const Operation kOperations[] = {
    {operator+, [](int64_t a, int64_t b) { return a + b; }},
    {operator-, [](int64_t a, int64_t b) { return a - b; }},
    {operator*, [](int64_t a, int64_t b) { return a * b; }},
    {Min, [](int64_t a, int64_t b) { return std::min(a, b); }},
    {Max, [](int64_t a, int64_t b) { return std::max(a, b); }},
    {FloorDiv, Floor, true},
    {FloorMod, [](int64_t a, int64_t b) { return a - Floor(a, b) * b; }, true},
};

std::vector<Sample> RandomSamples(std::mt19937& random) {
  std::vector<Sample> samples;
  for (const int lowest : {0, 1, 1}) {
    Sample& symbol = samples.emplace_back(Sample{Expr::Symbol("s" + std::to_string(samples.size()), lowest)});
    for (int64_t& value : symbol.values)
      value = lowest + static_cast<int64_t>(random() % (random() % 2 ? 3 : 40));
  }
  for (const int64_t constant : {-3, 1, 2, 4, 7})
    samples.emplace_back(Sample{constant}).values.fill(constant);
  while (samples.size() < 24) {
    const Operation& operation = kOperations[random() % std::size(kOperations)];
    const Sample a = samples[random() % samples.size()], b = samples[random() % samples.size()];
    if (operation.divides && std::ranges::count(b.values, 0) > 0) continue;
    Sample next{operation.symbolic(a.expression, b.expression)};
    std::ranges::transform(a.values, b.values, next.values.begin(), operation.concrete);
    if (std::ranges::all_of(next.values, [](int64_t value) { return std::abs(value) < 1'000'000; }))
      samples.push_back(next);
  }
  return samples;
}

TEST_CASE("whatever is proven about random expressions is true") {
  std::mt19937 random(1);
  int proofs = 0;
  std::string wrong;
  for (int round = 0; round < 150; ++round) {
    const std::vector<Sample> samples = RandomSamples(random);
    for (const Sample& a : samples) {
      const Interval range = a.expression.Range();
      const auto [least, greatest] = std::ranges::minmax(a.values);
      if (least < range.low || greatest > range.high) wrong = "the range of " + a.expression.ToString();
      for (const Sample& b : samples) {
        if (a.expression == b.expression && a.values != b.values)
          wrong = "the form " + a.expression.ToString();
        if (!ProvenLessEqual(a.expression, b.expression)) continue;
        proofs += &a != &b && !a.expression.is_constant() && !b.expression.is_constant();
        if (!std::ranges::equal(a.values, b.values, std::less_equal()))
          wrong = a.expression.ToString() + " <= " + b.expression.ToString();
      }
    }
  }
  CHECK(wrong == "");
  CHECK(proofs > 1000);
}

TEST_CASE("the end of a Slice that runs to the end is not proven to differ from itself") {
  const Expr end = std::numeric_limits<int64_t>::max(), any = Expr::Unknown(kEverything);
  CHECK(!ProvenDifferent(end, end));
  CHECK(!ProvenLess(any, end));
  CHECK(!ProvenLessEqual(end + Expr::Symbol("n"), end));
  CHECK(ProvenLess(Expr::Symbol("n"), end));
}

}  // namespace
}  // namespace graphweld
