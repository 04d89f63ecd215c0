#include "verify/inputs.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "harness/rewrite_check.h"
#include "verify/agreement.h"

namespace graphweld {
namespace {

TEST_CASE("indices stay in their table, and masks hold 0 and 1") {
  const Model model = TestModel(R"((int64[B,S] p, int64[B,S] q) => (float[B,S] y)
      <float[3] table = {1, 2, 3}, float one = {1}, float low = {-10000}> {
    flat = Identity(p) rows = Gather(table, flat)
    kept = Cast<to = 1>(q) dropped = Sub(one, kept) bias = Mul(dropped, low) sum = Add(rows, bias) y = Softmax(sum)
  })");
  for (int round = 0; round < 5; ++round) {
    const Inputs inputs = GenerateInputs(model, {}, {Sizing::kTypical, static_cast<Filling>(round), round});
    const auto indices = std::ranges::minmax(inputs[0].tensor.ToInts()),
               mask = std::ranges::minmax(inputs[1].tensor.ToInts());
    CHECK((indices.min == 0 && indices.max == 2 && mask.min >= 0 && mask.max == 1));
  }
}

TEST_CASE("sizes are those that the model accepts") {
  const Model model = TestModel(R"((float[B,P] past, float[C,S] fresh, float[B,T] mask) => (float[B,T] y) {
    all = Concat<axis = 1>(past, fresh) y = Mul(all, mask) })");
  NamedShapes shapes = ChooseShapes(model, {}, Sizing::kDistinct);
  CHECK(shapes["past"][0] == shapes["fresh"][0]);
  CHECK(shapes["mask"][1] == shapes["past"][1] + shapes["fresh"][1]);
  CHECK(ChooseShapes(model, {.shapes = {{"past", {6, 2}}}})["mask"][0] == 6);
}

TEST_CASE("a mask that is only read at computed positions covers the cache and the new tokens") {
  const Model model = TestModel(R"((float[P] past, float[S] fresh, float[T] mask) => (float[A] y)
      <int64 zero = {0}, int64 one = {1}> {
    all = Concat<axis = 0>(past, fresh) length = Size(all) positions = Range(zero, length, one)
    kept = Gather(mask, positions) y = Mul(all, kept) })");
  for (const Sizing sizing : {Sizing::kTypical, Sizing::kDistinct}) {
    NamedShapes shapes = ChooseShapes(model, {}, sizing);
    CHECK((shapes["past"][0] > 1 && shapes["fresh"][0] > 1));
    CHECK(shapes["mask"][0] == shapes["past"][0] + shapes["fresh"][0]);
  }
  CHECK(ChooseShapes(model, {.shapes = {{"mask", {5000}}, {"fresh", {3}}}})["past"][0] == 4997);
}

TEST_CASE("a seed fixes the inputs") {
  const Model model = TestModel("(float[8] x) => (float[8] y) { y = Neg(x) }");
  const auto drawn = [&](uint64_t seed) { return GenerateInputs(model, {.seed = seed})[0].tensor; };
  CHECK((drawn(1) == drawn(1) && drawn(1) != drawn(2)));
}

TEST_CASE("tolerances follow the type and the output's scale") {
  const auto agree = [](ElementType type, std::vector<double> a, std::vector<double> b,
                        Tolerance tolerance = {}) {
    return Compare(Tensor::FromDoubles(type, {2}, a), Tensor::FromDoubles(type, {2}, b), tolerance).holds();
  };
  using enum ElementType;
  CHECK(agree(kFloat32, {1000, 0}, {1000, 0.01}));
  CHECK(!agree(kFloat32, {1, 0}, {1, 0.01}));
  CHECK(!agree(kFloat32, {-3e38, 0}, {-3e38, 0.01}));  // A mask's value is no scale.
  CHECK(agree(kFloat16, {1, 0}, {1, 0.005}));
  CHECK(!agree(kInt64, {1e9, 0}, {1e9, 1}));
  CHECK(agree(kFloat32, {NAN, 1}, {NAN, 1}));
  CHECK(!agree(kFloat32, {NAN, 1}, {0, 1}));
  CHECK(!agree(kFloat32, {0, 1}, {NAN, 1}, {.ignores_nans = true}));
}

}  // namespace
}  // namespace graphweld
