// The product kernels whose weights are not float32.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <random>
#include <vector>

#include "harness/product.h"
#include "harness/samples.h"

namespace graphweld::kernels {
namespace {

// By the definitions of the two formats.
float ValueOfHalf(ElementType type, uint16_t bits) {
  if (type == ElementType::kBfloat16) return std::bit_cast<float>(uint32_t{bits} << 16);
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float size = exponent == 31  ? (fraction ? kNan : kInfinity)
                     : exponent == 0 ? std::ldexp(static_cast<float>(fraction), -24)
                                     : std::ldexp(static_cast<float>(1024 + fraction), exponent - 25);
  return bits >> 15 ? -size : size;
}

void CheckHalves(ElementType type, const std::vector<uint16_t>& halves, int64_t rows, int64_t depth,
                 bool transposed) {
  const int64_t columns = std::ssize(halves) / depth;
  std::vector<float> widened(halves.size());
  std::ranges::transform(halves, widened.begin(), [&](uint16_t bits) { return ValueOfHalf(type, bits); });
  const std::vector<float> a = NormalSamples(rows * depth, 1);
  const auto same = [](float x, float y) { return x == y || (std::isnan(x) && std::isnan(y)); };
  for (const Target target : SupportedTargets()) {
    INFO(TargetName(target), ": ", rows, "x", depth, "->", columns);
    WeightMatrix b = {widened.data(), depth, columns, transposed ? 1 : columns, transposed ? depth : 1};
    const auto expected = ProductOn<float>(FloatKernelsFor(target).front(), {a.data()}, rows, b);
    b.data = halves.data();
    b.type = type;
    const ProductKernel& kernel = *ProductKernelsFor(target, {.weights = type}).at(0);
    CHECK(std::ranges::equal(ProductOn<float>(kernel, {a.data()}, rows, b).value(), expected.value(), same));
  }
}

TEST_CASE("half weights give the bits that their widened copies give") {
  std::mt19937 random(1);
  for (const ElementType type : {ElementType::kFloat16, ElementType::kBfloat16}) {
    std::vector<uint16_t> every(1 << 16);
    for (size_t i = 0; i < every.size(); ++i) every[i] = i;
    CheckHalves(type, every, 1, 1, false);
    for (const auto& [rows, depth, columns] :
         {std::array{1, 1100, 150}, {2, 9, 70}, {5, 33, 7}, {19, 600, 41}}) {
      std::vector<uint16_t> halves(int64_t{depth} * columns);
      for (uint16_t& bits : halves) bits = (random() & 0x83ff) | 0x3c00;
      CheckHalves(type, halves, rows, depth, rows % 2 == 1);
    }
  }
}

TEST_CASE("integer products are exact for either sign, at the ends of the range too") {
  std::mt19937 random(2);
  const auto byte = [&] {
    return static_cast<uint8_t>(random() % 2 ? random() : 128 * (random() % 2) - random() % 2);
  };
  for (const auto& [rows, depth, columns] : {std::array{1, 1, 1}, {2, 7, 33}, {7, 70, 9}, {4, 2001, 48}}) {
    for (int signs = 0; signs < 4; ++signs) {
      const bool signed_a = signs & 1, signed_b = signs & 2;
      const auto value = [](uint8_t bits, bool is_signed) {
        return is_signed && bits > 127 ? bits - 256 : bits;
      };
      std::vector<uint8_t> a(int64_t{rows} * depth), b(int64_t{depth} * columns);
      std::vector<int32_t> zeros(columns), expected(int64_t{rows} * columns);
      std::ranges::generate(a, byte);
      std::ranges::generate(b, byte);
      std::ranges::generate(zeros, [&] { return value(byte(), signed_b); });
      const int zero = value(byte(), signed_a);
      for (int i = 0; i < rows * columns; ++i) {
        for (int k = 0; k < depth; ++k) {
          expected[i] += (value(a[i / columns * depth + k], signed_a) - zero) *
                         (value(b[k * columns + i % columns], signed_b) - zeros[i % columns]);
        }
      }
      const WeightMatrix weights = {.data = b.data(),
                                    .depth = depth,
                                    .columns = columns,
                                    .depth_stride = columns,
                                    .type = signed_b ? ElementType::kInt8 : ElementType::kUint8,
                                    .zero_points = zeros.data()};
      for (const Target target : SupportedTargets()) {
        INFO(TargetName(target), ": ", depth, " deep, signs ", signs);
        const Gemm gemm = {.a = a.data(), .a_is_signed = signed_a, .a_zero_point = zero};
        CHECK(ProductOn<int32_t>(IntegerKernelsFor(target).front(), gemm, rows, weights) == expected);
      }
    }
  }
}

}  // namespace
}  // namespace graphweld::kernels
