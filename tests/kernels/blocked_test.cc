// The product kernels for weights of few bits with a scale for each block, and the conversions of halves.
#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>
#include <vector>

#include "harness/product.h"
#include "harness/samples.h"
#include "kernels/rows/elementwise.h"
#include "support/integers.h"

namespace graphweld::kernels {
namespace {

using enum ElementType;

enum class ZeroPoints { kNone, kEqual, kVaried };

struct BlockedCase {
  int64_t depth, columns, block_size;
  ZeroPoints zero_points;
  ElementType scale_type;
  bool transposed;
};

constexpr BlockedCase kBlockedCases[] = {
    {1, 1, 0, ZeroPoints::kNone, kFloat32, false},     {96, 70, 32, ZeroPoints::kEqual, kBfloat16, true},
    {83, 17, 16, ZeroPoints::kVaried, kFloat16, true}, {700, 131, 128, ZeroPoints::kVaried, kFloat32, false},
    {333, 64, 0, ZeroPoints::kNone, kFloat32, true},   {320, 9, 48, ZeroPoints::kEqual, kFloat32, false}};

float RoundedTo(ElementType type, float x) {
  return type == kFloat16    ? Float16ToFloat(ToFloat16(x))
         : type == kBfloat16 ? Bfloat16ToFloat(ToBfloat16(x))
                             : x;
}

// Random weights, half of which lie at the ends of their range.
struct BlockedWeights {
  BlockedWeights(ElementType type, const BlockedCase& sizes, bool has_unit_scales = false)
      : type(type),
        sizes(sizes),
        floats(sizes.depth * sizes.columns),
        codes(CeilDiv(std::ssize(floats) * BitsOf(type), 8)) {
    std::mt19937 random(3);
    const auto [lowest, highest] = IntegerRangeOf(type);
    const auto code = [&, lowest = lowest, highest = highest] {
      return static_cast<int32_t>(random() % 2
                                      ? lowest + static_cast<int64_t>(random() % (highest - lowest + 1))
                                  : random() % 2 ? lowest
                                                 : highest);
    };
    const int64_t size = sizes.block_size > 0 ? sizes.block_size : sizes.depth;
    scales = NormalSamples(CeilDiv(sizes.depth, size) * sizes.columns, 4);
    for (float& scale : scales) scale = has_unit_scales ? 1 : RoundedTo(sizes.scale_type, scale);
    zero_points.assign(scales.size(), sizes.zero_points == ZeroPoints::kEqual ? highest : 0);
    if (sizes.zero_points == ZeroPoints::kVaried) std::ranges::generate(zero_points, code);
    for (int64_t i = 0; i < std::ssize(floats); ++i) {
      const int64_t k = i / sizes.columns, j = i % sizes.columns, entry = k / size * sizes.columns + j;
      const int32_t value = code();
      const int64_t bit = (sizes.transposed ? j * sizes.depth + k : i) * BitsOf(type);
      codes[bit / 8] |= (value & (highest - lowest)) << bit % 8;
      floats[i] = static_cast<float>(value - zero_points[entry]) * scales[entry];
    }
  }

  std::vector<float> Product(Target target, const std::vector<float>& a, bool may_round) const {
    const ProductShape shape = {.depth = sizes.depth,
                                .weights = type,
                                .scaled = true,
                                .block_size = sizes.block_size,
                                .may_round_left = may_round};
    const WeightMatrix b = {
        .data = codes.data(),
        .depth = sizes.depth,
        .columns = sizes.columns,
        .depth_stride = sizes.transposed ? 1 : sizes.columns,
        .column_stride = sizes.transposed ? sizes.depth : 1,
        .type = type,
        .scales = scales.data(),
        .zero_points = sizes.zero_points == ZeroPoints::kNone ? nullptr : zero_points.data(),
        .block_size = sizes.block_size};
    const ProductKernel& kernel = *ProductKernelsFor(target, shape).at(0);
    CHECK(kernel.name.ends_with(may_round ? "a8" : "a32"));
    return ProductOn<float>(kernel, {a.data()}, std::ssize(a) / sizes.depth, b).value();
  }

  std::vector<float> ProductOfFloats(Target target, const std::vector<float>& a) const {
    return ProductOn<float>(FloatKernelsFor(target).front(), {a.data()}, std::ssize(a) / sizes.depth,
                            {floats.data(), sizes.depth, sizes.columns, sizes.columns})
        .value();
  }

  ElementType type;
  BlockedCase sizes;
  std::vector<float> floats, scales;
  std::vector<uint8_t> codes;
  std::vector<int32_t> zero_points;
};

template <class Check>
void ForEachBlockedCase(const Check& check) {
  for (const ElementType type : {kInt2, kUint2, kInt4, kUint4, kInt8, kUint8}) {
    for (const BlockedCase& sizes : kBlockedCases) {
      INFO(NameOf(type), ", ", sizes.depth, "->", sizes.columns, " in blocks of ", sizes.block_size);
      check(type, sizes);
    }
  }
}

TEST_CASE("blocked weights times floats give the bits that the dequantized weights give") {
  const auto check = [](ElementType type, const BlockedCase& sizes) {
    const BlockedWeights weights(type, sizes);
    for (const Target target : SupportedTargets()) {
      for (const int64_t rows : {1, 2, 7, 11}) {
        INFO(TargetName(target), ", rows: ", rows);
        const std::vector<float> a = NormalSamples(rows * sizes.depth, 1);
        CHECK(weights.Product(target, a, false) == weights.ProductOfFloats(target, a));
      }
    }
  };
  ForEachBlockedCase(check);
  for (const int64_t block_size : {4, 7, 24, 100}) {
    for (const ElementType type : {kUint2, kInt4, kInt8})
      check(type, {301, 19, block_size, ZeroPoints::kVaried, kFloat32, block_size == 24});
  }
}

// Such activations are their own codes, and no sum passes 2^24.
TEST_CASE("blocked weights times int8 activations are summed exactly, at the ends of the range too") {
  ForEachBlockedCase([](ElementType type, const BlockedCase& sizes) {
    const BlockedWeights weights(type, sizes, true);
    std::mt19937 random(5);
    for (const int64_t rows : {1, 3, 7, 11}) {
      std::vector<float> a(rows * sizes.depth);
      for (int64_t i = 0; i < std::ssize(a); ++i) {
        const bool is_extreme = i % sizes.depth % 16 == 0 || i / sizes.depth == 2;
        a[i] = is_extreme ? -127 : static_cast<float>(random() % 255) - 127;
      }
      for (const Target target : SupportedTargets()) {
        INFO(TargetName(target), ", rows: ", rows);
        CHECK(weights.Product(target, a, true) == weights.ProductOfFloats(target, a));
      }
    }
  });
}

TEST_CASE("rounding the activations moves a product by at most half a step of each") {
  ForEachBlockedCase([](ElementType type, const BlockedCase& sizes) {
    const BlockedWeights weights(type, sizes);
    const int64_t rows = 3, depth = sizes.depth, columns = sizes.columns;
    std::vector<float> a = NormalSamples(rows * depth, 2), steps(a.size());
    for (int64_t i = 0; i < rows * depth; ++i) a[i] *= i % depth < 32 ? 1e3f : 1e-3f;
    for (int64_t i = 0; i < rows * depth; ++i) {
      const int64_t k = i % depth, first = i - k % 32, end = std::min(first + 32, i - k + depth);
      for (int64_t other = first; other < end; ++other)
        steps[i] = std::max(steps[i], std::abs(a[other]) / 127);
    }
    BlockedWeights magnitudes = weights;
    for (float& weight : magnitudes.floats) weight = std::abs(weight);
    for (const Target target : SupportedTargets()) {
      INFO(TargetName(target));
      const std::vector<float> rounded = weights.Product(target, a, true),
                               exact = weights.ProductOfFloats(target, a);
      const std::vector<float> bounds = magnitudes.ProductOfFloats(target, steps);
      int64_t outside = 0;
      for (int64_t i = 0; i < rows * columns; ++i)
        outside += !(std::abs(rounded[i] - exact[i]) <= 0.51f * bounds[i]);
      CHECK(outside == 0);
      // One row takes another path.
      CHECK(std::ranges::equal(weights.Product(target, {a.begin(), a.begin() + depth}, true),
                               std::span(rounded).first(columns)));
    }
  });
}

TEST_CASE("an activation that is not finite spoils its own row alone, and zeros give zeros") {
  const BlockedWeights weights(kUint4, kBlockedCases[1]);
  const int64_t depth = weights.sizes.depth, columns = weights.sizes.columns;
  std::vector<float> a(4 * depth);
  a[5] = kNan, a[depth + 40] = -kInfinity, a[2 * depth] = 1e-42f;
  for (const Target target : SupportedTargets()) {
    const std::vector<float> c = weights.Product(target, a, true);
    CHECK(std::all_of(c.begin(), c.begin() + 2 * columns, [](float x) { return std::isnan(x); }));
    CHECK(std::all_of(c.begin() + 2 * columns, c.end(), [](float x) { return std::abs(x) < 1e-38f; }));
  }
}

TEST_CASE("float weights are held as halves only if that changes none of them") {
  const int64_t depth = 40, columns = 70;
  const std::vector<float> a = NormalSamples(depth, 1);
  for (const ElementType half : {kFloat16, kBfloat16}) {
    std::vector<float> floats = NormalSamples(depth * columns, 2);
    for (float& weight : floats) weight = RoundedTo(half, weight);
    const WeightMatrix b = {floats.data(), depth, columns, columns};
    for (const Target target : SupportedTargets()) {
      const ProductKernel& kernel = *ProductKernelsFor(target, {.rows = 1, .half_of_weights = half}).at(0);
      floats.back() = 0x1p-24f;
      CHECK(ProductOn<float>(kernel, {a.data()}, 1, b) ==
            ProductOn<float>(FloatKernelsFor(target)[0], {a.data()}, 1, b));
      floats.back() = 0.1f;
      CHECK(!ProductOn<float>(kernel, {a.data()}, 1, b));
    }
  }
}

TEST_CASE("halves convert as the reference converts them") {
  for (const ElementType type : {kFloat16, kBfloat16}) {
    const auto widen = type == kFloat16 ? Float16ToFloat : Bfloat16ToFloat;
    const auto narrow = type == kFloat16 ? ToFloat16 : ToBfloat16;
    const auto same = [](float x, float y) {
      return std::bit_cast<uint32_t>(x) == std::bit_cast<uint32_t>(y) || (std::isnan(x) && std::isnan(y));
    };
    std::vector<uint16_t> every((1 << 16) - 1);
    std::vector<float> probes = {1e38f, std::numeric_limits<float>::max(), 65520,
                                 std::bit_cast<float>(0x7f800001)};
    for (size_t i = 0; i < every.size(); ++i) {
      every[i] = i;
      const auto tie = static_cast<float>((double{widen(i)} + widen(i + 1)) / 2);
      probes.insert(probes.end(), {widen(i), tie, std::nextafter(tie, 0.0f), std::nextafter(tie, 2 * tie)});
    }
    for (const Target target : SupportedTargets()) {
      INFO(TargetName(target), " ", NameOf(type));
      std::vector<float> floats(every.size());
      std::vector<uint16_t> halves(probes.size());
      ElementwiseKernelsFor(target).from_half(type, every.data(), floats.data(), std::ssize(every));
      ElementwiseKernelsFor(target).to_half(type, probes.data(), halves.data(), std::ssize(probes));
      CHECK(std::ranges::equal(floats, every, same, {}, widen));
      CHECK(std::ranges::equal(halves, probes, same, widen, [&](float x) { return widen(narrow(x)); }));
    }
  }
}

}  // namespace
}  // namespace graphweld::kernels
