// The kernels on one-byte codes, against their definitions. Scales are powers of two wherever a kernel may
// reorder its arithmetic, so every result is exact and ties abound.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <vector>

#include "harness/product.h"
#include "harness/samples.h"
#include "kernels/integer/bytes.h"
#include "kernels/integer/integer_depthwise.h"
#include "kernels/integer/integer_epilogue.h"

namespace graphweld::kernels {
namespace {

using Codes = std::vector<uint8_t>;

// Half of them lie at the ends of the signed or the unsigned range.
Codes RandomCodes(int64_t count, std::mt19937& random) {
  Codes codes(count);
  for (uint8_t& code : codes) code = random() % 2 ? random() : 128 * (random() % 2) - random() % 2;
  return codes;
}

int ValueOfCode(uint8_t code, bool is_signed) { return is_signed && code > 127 ? code - 256 : code; }

double RealOf(uint8_t code, const Quantization& quantization) {
  return (ValueOfCode(code, quantization.is_signed) - quantization.zero_point) * double{quantization.scale};
}

uint8_t CodeOf(double real, const Quantization& quantization) {
  const double lowest = quantization.is_signed ? -128 : 0;
  const double code = std::nearbyint(static_cast<float>(real) / quantization.scale) + quantization.zero_point;
  return std::isnan(code) ? 0 : static_cast<int>(std::clamp(code, lowest, lowest + 255));
}

struct alignas(64) AlignedLine {
  std::byte bytes[64] = {};
};
std::vector<AlignedLine> LinesFor(int64_t bytes) { return std::vector<AlignedLine>((bytes + 63) / 64); }

// Random operands of a convolution of two images, whose pixels may have gaps between them.
struct CodedConvolution {
  CodedConvolution(const Window& window, int64_t channels, int64_t gap, int64_t depth, int64_t filters,
                   int signs, std::mt19937& random)
      : window(window),
        channels(channels),
        stride(channels + gap),
        input(RandomCodes(2 * window.InputPixels() * stride - gap, random)),
        codes(RandomCodes(depth * filters, random)),
        quantization{1, ValueOfCode(random(), signs & 1), (signs & 1) != 0} {
    for (const uint8_t zero : RandomCodes(filters, random))
      zero_points.push_back(signs & 4 ? 0 : ValueOfCode(zero, signs & 2));
    weights = {.data = codes.data(),
               .depth = depth,
               .columns = filters,
               .depth_stride = 1,
               .column_stride = depth,
               .type = signs & 2 ? ElementType::kInt8 : ElementType::kUint8,
               .zero_points = zero_points.data()};
  }

  // Calls visit(tap, the index of its first channel) for the taps of an output pixel that lie in the input.
  template <typename Visit>
  void ForEachTap(int64_t pixel, Visit visit) const {
    const WindowAxis &down = window.height, &across = window.width;
    for (int64_t tap = 0; tap < window.Taps(); ++tap) {
      const int64_t y = down.Start(pixel / across.output % down.output) + tap / across.taps * down.dilation;
      const int64_t x = across.Start(pixel % across.output) + tap % across.taps * across.dilation;
      if (y >= 0 && y < down.input && x >= 0 && x < across.input)
        visit(tap, ((pixel / window.OutputPixels() * down.input + y) * across.input + x) * stride);
    }
  }

  std::vector<int32_t> Sums() const {
    const int64_t seen = weights.depth / window.Taps();  // The channels that one filter reads.
    std::vector<int32_t> sums(pixels() * weights.columns);
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      const int64_t filter = i % weights.columns;
      ForEachTap(i / weights.columns, [&](int64_t tap, int64_t first) {
        for (int64_t c = 0; c < seen; ++c) {
          const uint8_t code = input[first + (seen == channels ? c : filter)];
          const uint8_t weight = codes[filter * weights.depth + tap * seen + c];
          sums[i] += (ValueOfCode(code, quantization.is_signed) - quantization.zero_point) *
                     (ValueOfCode(weight, weights.type == ElementType::kInt8) - zero_points[filter]);
        }
      });
    }
    return sums;
  }

  int64_t pixels() const { return 2 * window.OutputPixels(); }
  ByteImages Images(void* output) const {
    return {window, input.data(), stride, quantization, output, channels};
  }

  Window window;
  int64_t channels, stride;
  Codes input, codes;
  Quantization quantization;
  std::vector<int32_t> zero_points;
  WeightMatrix weights;
};

WindowAxis PaddedAxis(int64_t input, int64_t taps, int64_t stride, int64_t dilation, int64_t pad) {
  return {input, (input + 2 * pad - (taps - 1) * dilation - 1) / stride + 1, taps, stride, dilation, pad};
}

const Window kCodedWindows[] = {{PaddedAxis(4, 3, 1, 1, 1), PaddedAxis(5, 3, 1, 1, 1)},
                                {PaddedAxis(7, 5, 2, 1, 2), PaddedAxis(6, 5, 1, 1, 2)},
                                {PaddedAxis(6, 2, 1, 2, 1), PaddedAxis(9, 3, 2, 3, 2)},
                                {PaddedAxis(5, 1, 3, 1, 0), PaddedAxis(5, 1, 2, 1, 0)},
                                {{}, PaddedAxis(41, 7, 1, 1, 3)}};

TEST_CASE("integer convolutions are exact for any window, sign and zero point") {
  std::mt19937 random(3);
  int signs = 0;
  for (const Window& window : kCodedWindows) {
    for (const auto& [channels, gap, filters] : {std::array{3, 0, 70}, {67, 0, 5}, {16, 5, 17}}) {
      const CodedConvolution each(window, channels, gap, window.Taps() * channels, filters, ++signs % 8,
                                  random);
      const std::vector<int32_t> expected = each.Sums();
      for (const Target target : SupportedTargets()) {
        INFO(TargetName(target), ": ", window.Taps(), " taps of ", channels, " channels, signs ", signs % 8);
        const ProductKernel& kernel = IntegerKernelsFor(target).front();
        auto packed = LinesFor(kernel.packed_bytes({.depth = each.weights.depth, .columns = filters}));
        auto rows = LinesFor(kernel.packed_rows_bytes(each.pixels(), each.weights.depth));
        kernel.pack(each.weights, packed.data());
        std::vector<int32_t> sums(expected.size());
        for (const auto& [first, count] : {std::pair<int64_t, int64_t>(0, 4), {4, each.pixels() - 4}}) {
          Gemm gemm = {.a = each.input.data(),
                       .a_stride = each.stride,
                       .b = {packed.data(), each.weights.depth, filters},
                       .c = sums.data() + first * filters,
                       .c_stride = filters,
                       .window = &window,
                       .a_is_signed = each.quantization.is_signed,
                       .a_zero_point = each.quantization.zero_point};
          kernel.pack_windows(gemm, first, count, rows.data());
          gemm.a = rows.data();
          kernel.multiply(gemm, {0, count, 0, filters});
        }
        CHECK(sums == expected);
      }
    }
  }
}

TEST_CASE("integer depthwise convolutions are exact for any window, sign and zero point") {
  std::mt19937 random(4);
  int signs = 0;
  for (const Window& window : kCodedWindows) {
    for (const auto& [channels, gap] : {std::array{3, 0}, {64, 0}, {85, 4}}) {
      const CodedConvolution each(window, channels, gap, window.Taps(), channels, ++signs % 8, random);
      const std::vector<int32_t> expected = each.Sums();
      for (const Target target : SupportedTargets()) {
        INFO(TargetName(target), ": ", window.Taps(), " taps of ", channels, " channels, signs ", signs % 8);
        const IntegerDepthwiseKernels& kernels = IntegerDepthwiseKernelsFor(target);
        auto packed = LinesFor(kernels.packed_bytes(window, channels, signs % 8 >= 6));
        auto scratch = LinesFor(kernels.scratch_bytes(window));
        kernels.pack(each.weights, window, packed.data());
        std::vector<int32_t> sums(expected.size());
        for (const OutputBlock block :
             {OutputBlock{0, 1, 0, channels}, {1, 2 * window.height.output, 0, channels}})
          kernels.convolve(each.Images(sums.data()), packed.data(), {}, block, scratch.data());
        CHECK(sums == expected);
      }
    }
  }
}

TEST_CASE("pools of codes round as QuantizeLinear does") {
  std::mt19937 random(5);
  int signs = 0;
  for (const Window& window : kCodedWindows) {
    const CodedConvolution each(window, 70, 3, 1, 1, ++signs % 2, random);
    const Quantization output = {0.5f, 3, signs % 4 < 2};
    Codes maxima(each.pixels() * 70), averages(maxima.size());
    for (int64_t i = 0; i < std::ssize(maxima); ++i) {
      double most = -1000, sum = 0, taps = 0;
      each.ForEachTap(i / 70, [&](int64_t, int64_t first) {
        const double real = RealOf(each.input[first + i % 70], each.quantization);
        most = std::max(most, real), sum += real, ++taps;
      });
      maxima[i] = CodeOf(most, each.quantization);
      averages[i] = CodeOf(sum / taps, output);
    }
    for (const Target target : SupportedTargets()) {
      INFO(TargetName(target), ": ", window.Taps(), " taps");
      const OutputBlock all = {0, 2 * window.height.output, 0, 70};
      Codes codes(maxima.size());
      ByteKernelsFor(target).max_pool(each.Images(codes.data()), all);
      CHECK(codes == maxima);
      ByteKernelsFor(target).average_pool(each.Images(codes.data()), {}, output, all);
      CHECK(codes == averages);
    }
  }
}

TEST_CASE("the sums of an integer product go through scales, additions, clamps and tables") {
  constexpr int64_t kRows = 29, kDepth = 5, kColumns = 75;
  std::mt19937 random(6);
  const Window pixels = {{}, {.input = kRows, .output = kRows}};
  const CodedConvolution each(pixels, kDepth, 0, kDepth, kColumns, 2, random);
  const std::vector<int32_t> sums = each.Sums();
  const Codes addend = RandomCodes(sums.size(), random), table = RandomCodes(256, random);
  std::vector<int32_t> offsets;
  std::vector<float> scales, bias;
  for (int j = 0; j < kColumns; ++j) {
    offsets.push_back(j * 64 - 999);
    scales.push_back(j % 2 ? 0x1p-6f : 0x1p-5f);
    bias.push_back(static_cast<float>(j) / 4 - 9);
  }
  IntegerEpilogue integer = {offsets.data(), scales.data(), 0.25f, 2};
  integer.requantizations[0] = {.low = -150, .high = 200, .output = {2, -7, true}, .table = table.data()};
  integer.requantizations[1] = {{0.5f, 5, true}, scales.data(), bias.data(),
                                addend.data(),   kColumns,      {0.25f, 131}};
  integer.requantizations[1].output = {0.5f, 99};
  std::vector<float> floats;
  Codes codes, rectified;
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    const int64_t j = i % kColumns;
    floats.push_back(static_cast<float>(sums[i] + offsets[j]) * scales[j] / 4 + bias[j]);
    const auto rounded_twice = [&](double real) {
      const auto& [first, second, unused] = integer.requantizations;
      const double before =
          RealOf(table[CodeOf(std::clamp(real, -150.0, 200.0), first.output)], second.input);
      return CodeOf(before * scales[j] + bias[j] + RealOf(addend[i], second.addend_quantization),
                    second.output);
    };
    codes.push_back(rounded_twice(floats[i]));
    rectified.push_back(rounded_twice(floats[i] < 0 ? floats[i] / 8 : floats[i]));
  }
  for (const Target target : SupportedTargets()) {
    INFO(TargetName(target));
    const ProductKernel& kernel = IntegerKernelsFor(target).front();
    Gemm gemm = {.a = each.input.data(),
                 .epilogue = {.bias = bias.data(), .integer = &integer},
                 .a_zero_point = each.quantization.zero_point};
    integer.requantization_count = 0;
    CHECK(ProductOn<float>(kernel, gemm, each.pixels(), each.weights) == floats);
    integer.requantization_count = 2;
    CHECK(ProductOn<uint8_t>(kernel, gemm, each.pixels(), each.weights) == codes);
    gemm.epilogue.activation = {ActivationKind::kLeakyRelu, 0.125f};
    CHECK(ProductOn<uint8_t>(kernel, gemm, each.pixels(), each.weights) == rectified);
  }
}

TEST_CASE("conversions of codes give the bits of their definitions") {
  std::vector<float> reals = {kNan, kInfinity, -kInfinity, 3e38f, -3e38f, -2e7f, 1e-40f, -0.0f};
  for (int half_steps = -600; half_steps <= 600; ++half_steps)
    reals.push_back(0.05f * static_cast<float>(half_steps));
  const int64_t count = std::ssize(reals);
  for (const Quantization quantization : {Quantization{0.1f, 77}, {0.1f, -3, true}, {0.05f, 0}}) {
    Codes expected;
    std::vector<float> as_floats, restored;
    for (const float real : reals) {
      expected.push_back(CodeOf(real, quantization));
      as_floats.push_back(static_cast<float>(ValueOfCode(expected.back(), quantization.is_signed)));
      restored.push_back(static_cast<float>(RealOf(expected.back(), quantization)));
    }
    for (const Target target : SupportedTargets()) {
      INFO(TargetName(target), ": zero point ", quantization.zero_point);
      const ByteKernels& kernels = ByteKernelsFor(target);
      Codes codes(count);
      std::vector<float> floats(count);
      kernels.quantize(reals.data(), quantization, codes.data(), count);
      CHECK(codes == expected);
      kernels.quantize_to_floats(reals.data(), quantization, floats.data(), count);
      CHECK(floats == as_floats);
      kernels.dequantize(codes.data(), quantization, floats.data(), count);
      CHECK(floats == restored);
    }
  }
}

TEST_CASE("ranges skip NaN, and tables take every code") {
  std::mt19937 random(7);
  std::vector<float> reals(131, 2);
  reals[0] = reals[70] = kNan;
  reals.back() = 5;
  const Codes table = RandomCodes(256, random);
  Codes in(3 * 101), looked_up;
  for (size_t i = 0; i < in.size(); ++i) looked_up.push_back(table[in[i] = i]);
  for (const Target target : SupportedTargets()) {
    INFO(TargetName(target));
    const ByteKernels& kernels = ByteKernelsFor(target);
    const auto [low, high] = kernels.range(reals.data(), std::ssize(reals));
    CHECK(low == 0);
    CHECK(high == 5);
    Codes out(in.size());
    kernels.look_up(in.data(), table.data(), out.data(), std::ssize(in));
    CHECK(out == looked_up);
  }
}

TEST_CASE("bytes are transposed in squares, as colours, and one by one") {
  std::mt19937 random(8);
  for (const auto& [rows, columns] : {std::array{19, 35}, {3, 101}, {3, 7}, {5, 40}}) {
    const Codes in = RandomCodes(int64_t{rows} * columns, random);
    Codes expected, out(in.size());
    for (size_t i = 0; i < in.size(); ++i) expected.push_back(in[i % rows * columns + i / rows]);
    for (const Target target : SupportedTargets()) {
      ByteKernelsFor(target).transpose(in.data(), columns, rows, columns, out.data(), rows);
      CHECK(out == expected);
    }
  }
}

TEST_CASE("weights that could saturate 16 bits are split or refused, and never saturate") {
  constexpr int64_t kRows = 7, kDepth = 202, kColumns = 77;
  std::mt19937 random(9);
  CodedConvolution each({{}, {.input = kRows, .output = kRows}}, kDepth, 0, kDepth, kColumns, 6, random);
  const Codes extreme = each.codes;
  std::fill_n(each.input.begin(), kDepth, 255);
  for (uint8_t& code : each.codes) code = static_cast<int>(random() % 129) - 64;
  for (const int64_t column : {0, 20, 70, 76}) {
    for (const auto& [k, pair] : {std::pair(2 * column, 127), {200, -128}, {10, 65}})
      std::fill_n(each.codes.begin() + column * kDepth + k, 2, pair);
  }
  const Gemm gemm = {.a = each.input.data(), .a_zero_point = each.quantization.zero_point};
  const std::vector<int32_t> expected = each.Sums();
  WeightMatrix refused = each.weights;
  refused.data = extreme.data();
  for (const Target target : SupportedTargets()) {
    for (const ProductKernel& kernel : IntegerKernelsFor(target)) {
      INFO(TargetName(target), ": ", kernel.name);
      CHECK(ProductOn<int32_t>(kernel, gemm, each.pixels(), each.weights) == expected);
      CHECK(ProductOn<int32_t>(kernel, gemm, each.pixels(), refused).has_value() ==
            (kernel.name == "integer"));
    }
  }
}

}  // namespace
}  // namespace graphweld::kernels
