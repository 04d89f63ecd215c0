#include "kernels/conv/winograd.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/gemm/product_kernel.h"
#include "kernels/simd/dispatch.h"
#include "support/integers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/winograd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/gemm/epilogue-inl.h"
#include "kernels/simd/lanes-inl.h"
#include "kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

// F(4, 3) interpolates at 0, +-a, +-b and infinity, F(2, 3) at 0, +-1 and infinity. These a and b are exact
// in binary, and round several times better than the customary 1 and 2.
constexpr float kA = 0.625f;
constexpr float kB = 1.5f;

HWY_INLINE Floats TimesPlus(float factor, Floats x, Floats addend) {
  return hn::MulAdd(hn::Set(kFloats, factor), x, addend);
}

// The row for point p holds the coefficients of the product of (x - q) over the other finite points q.
HWY_INLINE void InputRule(const Floats (&d)[6], Floats (&out)[6]) {
  constexpr float kProduct = kA * kA * kB * kB, kSum = kA * kA + kB * kB;
  const Floats even_a = TimesPlus(-kB * kB, d[2], d[4]), odd_a = TimesPlus(-kB * kB, d[1], d[3]);
  const Floats even_b = TimesPlus(-kA * kA, d[2], d[4]), odd_b = TimesPlus(-kA * kA, d[1], d[3]);
  out[0] = TimesPlus(kProduct, d[0], TimesPlus(-kSum, d[2], d[4]));
  out[1] = TimesPlus(kA, odd_a, even_a);
  out[2] = hn::NegMulAdd(hn::Set(kFloats, kA), odd_a, even_a);
  out[3] = TimesPlus(kB, odd_b, even_b);
  out[4] = hn::NegMulAdd(hn::Set(kFloats, kB), odd_b, even_b);
  out[5] = TimesPlus(kProduct, d[1], TimesPlus(-kSum, d[3], d[5]));
}

HWY_INLINE void InputRule(const Floats (&d)[4], Floats (&out)[4]) {
  out[0] = hn::Sub(d[2], d[0]);
  out[1] = hn::Add(d[2], d[1]);
  out[2] = hn::Sub(d[2], d[1]);
  out[3] = hn::Sub(d[3], d[1]);
}

// Output i is the sum of p^i times the product at p.
HWY_INLINE void OutputRule(const Floats (&m)[6], Floats (&out)[4]) {
  const Floats sum_a = hn::Add(m[1], m[2]), difference_a = hn::Sub(m[1], m[2]);
  const Floats sum_b = hn::Add(m[3], m[4]), difference_b = hn::Sub(m[3], m[4]);
  out[0] = hn::Add(hn::Add(sum_a, sum_b), m[0]);
  out[1] = TimesPlus(kA, difference_a, hn::Mul(hn::Set(kFloats, kB), difference_b));
  out[2] = TimesPlus(kA * kA, sum_a, hn::Mul(hn::Set(kFloats, kB * kB), sum_b));
  out[3] = TimesPlus(kA * kA * kA, difference_a, TimesPlus(kB * kB * kB, difference_b, m[5]));
}

HWY_INLINE void OutputRule(const Floats (&m)[4], Floats (&out)[2]) {
  out[0] = hn::Add(hn::Add(m[1], m[2]), m[0]);
  out[1] = hn::Add(hn::Sub(m[1], m[2]), m[3]);
}

// The filter's polynomial at each point, over the value there of the point's row in InputRule.
void FilterRule(int64_t tile, double (&rule)[6][3]) {
  const double points[] = {0, tile == 4 ? kA : 1, tile == 4 ? -kA : -1, kB, -kB};
  for (int64_t i = 0; i <= tile; ++i) {
    double divisor = 1;
    for (int64_t other = 0; other <= tile; ++other) divisor *= other == i ? 1 : points[i] - points[other];
    rule[i][0] = 1 / divisor;
    rule[i][1] = points[i] / divisor;
    rule[i][2] = points[i] * points[i] / divisor;
  }
  rule[tile + 1][0] = rule[tile + 1][1] = 0;
  rule[tile + 1][2] = 1;
}

HWY_INLINE float WeightAt(const Winograd& winograd, int64_t filter, int64_t channel, int64_t tap) {
  const int64_t index = (filter * winograd.images.channels + channel) * 9 + tap;
  const auto load = [&]<class Stored>(Stored weight) {
    std::memcpy(&weight, static_cast<const std::byte*>(winograd.filter) + index * sizeof(Stored),
                sizeof(Stored));
    return weight;
  };
  if (winograd.filter_type == ElementType::kFloat32) return load(float{});
  const uint16_t half = load(uint16_t{});
  return winograd.filter_type == ElementType::kFloat16 ? Float16ToFloat(half) : Bfloat16ToFloat(half);
}

const ProductKernel& PlainKernel() {
  constexpr Target kTarget = HWY_ARCH_ARM             ? Target::kNeon
                             : HWY_TARGET == HWY_SSE2 ? Target::kSse2
                             : HWY_TARGET == HWY_AVX2 ? Target::kAvx2
                                                      : Target::kAvx3;
  return FloatKernelsFor(kTarget).front();
}

// The floats of one position's filters, which are packed as the plain kernel's panels.
int64_t MatrixSize(const Winograd& winograd) {
  return winograd.images.channels * RoundUp(winograd.filters, PlainKernel().panel_width);
}

int64_t PackedSize(const Winograd& winograd) { return winograd.Positions() * MatrixSize(winograd); }

// One packed matrix per position, written a row of a panel at a time.
void Pack(const Winograd& winograd, float* packed) {
  const int64_t channels = winograd.images.channels, side = winograd.tile + 2,
                width = PlainKernel().panel_width;
  const int64_t matrix_size = MatrixSize(winograd);
  double rule[6][3];
  FilterRule(winograd.tile, rule);
  const auto apply = [&](int64_t i, const Floats(&g)[3]) HWY_ATTR {
    const auto factor = [&](int tap) { return static_cast<float>(rule[i][tap]); };
    return TimesPlus(factor(0), g[0], TimesPlus(factor(1), g[1], hn::Mul(hn::Set(kFloats, factor(2)), g[2])));
  };
  for (int64_t panel = 0; panel < winograd.filters; panel += width) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t first = panel; first < panel + width; first += kLanes, packed += kLanes) {
        HWY_ALIGN float taps[9][kLanes] = {};
        for (int64_t lane = 0; lane < std::min(kLanes, winograd.filters - first); ++lane) {
          for (int tap = 0; tap < 9; ++tap) taps[tap][lane] = WeightAt(winograd, first + lane, channel, tap);
        }
        const auto load = [&](int tap) HWY_ATTR { return hn::Load(kFloats, taps[tap]); };
        for (int64_t y = 0; y < side; ++y) {
          Floats row[3];
          for (int x = 0; x < 3; ++x) row[x] = apply(y, {load(x), load(3 + x), load(6 + x)});
          for (int64_t x = 0; x < side; ++x) {
            hn::StoreU(apply(x, row), kFloats, packed + (y * side + x) * matrix_size);
          }
        }
      }
    }
  }
}

// Where a tile's first output lies.
struct Corner {
  int64_t image;
  int64_t y;
  int64_t x;
};

Corner CornerOf(const Winograd& winograd, int64_t tile) {
  const int64_t across = winograd.TilesAcross(), down = winograd.TilesDown();
  const auto first_output = [&](const WindowAxis& axis, int64_t index) {
    const int64_t phase = axis.dilation == 1 ? 0 : index % axis.dilation;
    return (index - phase) * winograd.tile + phase;
  };
  const Window& window = winograd.images.window;
  return {tile / (across * down), first_output(window.height, tile / across % down),
          first_output(window.width, tile % across)};
}

// One vector of channels of a tile. A pixel in the padding is a null pointer.
template <int kSide, bool kPlain>
HWY_INLINE void TransformInputVector(const float* const (&pixels)[kSide][kSide], int64_t channel,
                                     int64_t lanes, float* to, int64_t plane) {
  Floats columns[kSide][kSide];
  for (int x = 0; x < kSide; ++x) {
    Floats values[kSide];
    HWY_UNROLL(6)
    for (int y = 0; y < kSide; ++y) {
      values[y] = kPlain                    ? hn::LoadU(kFloats, pixels[x][y] + channel)
                  : pixels[x][y] != nullptr ? LoadUpTo(pixels[x][y] + channel, lanes)
                                            : hn::Zero(kFloats);
    }
    InputRule(values, columns[x]);
  }
  for (int y = 0; y < kSide; ++y) {
    Floats values[kSide], row[kSide];
    HWY_UNROLL(6)
    for (int x = 0; x < kSide; ++x) values[x] = columns[x][y];
    InputRule(values, row);
    HWY_UNROLL(6)
    for (int x = 0; x < kSide; ++x) hn::StoreU(row[x], kFloats, to + (y * kSide + x) * plane + channel);
  }
}

template <int kTile>
void TransformInputTile(const WindowedImages& images, const Corner& corner, float* to, int64_t plane) {
  constexpr int kSide = kTile + 2;
  const WindowAxis &height = images.window.height, &width = images.window.width;
  const float* pixels[kSide][kSide];
  bool padded = false;
  for (int x = 0; x < kSide; ++x) {
    for (int y = 0; y < kSide; ++y) {
      const int64_t row = height.Start(corner.y) + y * height.dilation,
                    column = width.Start(corner.x) + x * width.dilation;
      const bool inside = row >= 0 && row < height.input && column >= 0 && column < width.input;
      padded |= !inside;
      pixels[x][y] =
          inside ? images.InputImage(corner.image) + (row * width.input + column) * images.input_stride
                 : nullptr;
    }
  }
  const int64_t channels = images.channels;
  const int64_t next = corner.x + 2 * kSide * width.dilation <= width.input
                           ? (width.dilation == 1 ? kTile : 1) * images.input_stride
                           : 0;
  int64_t channel = 0;
  for (; !padded && channel + kLanes <= channels; channel += kLanes) {
    // The processor does not foresee the next tile's pixels in this order of reading.
    HWY_UNROLL(24)
    for (int i = 0; i < kTile * kSide; ++i)
      __builtin_prefetch(pixels[2 + i / kSide][i % kSide] + channel + next);
    TransformInputVector<kSide, true>(pixels, channel, kLanes, to, plane);
  }
  for (; channel < channels; channel += kLanes) {
    TransformInputVector<kSide, false>(pixels, channel, channels - channel, to, plane);
  }
}

void TransformInput(const Winograd& winograd, const WinogradBatch& batch, int64_t begin, int64_t end) {
  const int64_t channels = winograd.images.channels;
  const auto transform = winograd.tile == 4 ? TransformInputTile<4> : TransformInputTile<2>;
  for (int64_t tile = begin; tile < end; ++tile) {
    transform(winograd.images, CornerOf(winograd, batch.first + tile),
              batch.scratch + tile * Winograd::RowSize(channels), Winograd::PlaneSize(batch.count, channels));
  }
}

float* Products(const Winograd& winograd, const WinogradBatch& batch) {
  return batch.scratch + winograd.Positions() * Winograd::PlaneSize(batch.count, winograd.images.channels);
}

void Multiply(const Winograd& winograd, const WinogradBatch& batch, int64_t begin, int64_t end) {
  const ProductKernel& plain = PlainKernel();
  const int64_t channels = winograd.images.channels, columns = RoundUp(winograd.filters, plain.panel_width);
  for (int64_t position = begin; position < end; ++position) {
    // B runs on through the later positions, so that the product prefetches the next one's weights.
    const Gemm gemm = {
        .a = batch.scratch + position * Winograd::PlaneSize(batch.count, channels),
        .a_stride = Winograd::RowSize(channels),
        .b = {winograd.packed + position * columns * channels, channels, (end - position) * columns},
        .c = Products(winograd, batch) + position * Winograd::PlaneSize(batch.count, winograd.filters),
        .c_stride = Winograd::RowSize(winograd.filters)};
    plain.multiply(gemm, {0, batch.count, 0, RoundUp(winograd.filters, std::min<int64_t>(kLanes, 8))});
  }
}

// The sums of one output pixel by the definition, for the filters from `first` on that fit a vector.
HWY_NOINLINE Floats DirectSums(const Winograd& winograd, const Corner& pixel, int64_t first) {
  const WindowedImages& images = winograd.images;
  const WindowAxis &height = images.window.height, &width = images.window.width;
  const int64_t top = height.Start(pixel.y), left = width.Start(pixel.x), channels = images.channels;
  HWY_ALIGN float sums[kLanes] = {};
  for (int64_t y = height.FirstTap(top); y < height.EndTap(top); ++y) {
    for (int64_t x = width.FirstTap(left); x < width.EndTap(left); ++x) {
      const int64_t index = (top + y * height.dilation) * width.input + left + x * width.dilation;
      const float* input = images.InputImage(pixel.image) + index * images.input_stride;
      for (int64_t lane = 0; lane < std::min(kLanes, winograd.filters - first); ++lane) {
        double sum = sums[lane];
        for (int64_t channel = 0; channel < channels; ++channel)
          sum += double{input[channel]} * WeightAt(winograd, first + lane, channel, y * 3 + x);
        sums[lane] = static_cast<float>(sum);
      }
    }
  }
  return hn::Load(kFloats, sums);
}

// The sums of a tile for one vector of filters. Returns whether the first `lanes` are finite.
template <int kTile>
HWY_INLINE bool TransformOutputVector(const float* from, int64_t plane, int64_t lanes,
                                      Floats (&sums)[kTile][kTile]) {
  constexpr int kSide = kTile + 2;
  Floats columns[kSide][kTile], values[kSide];
  for (int x = 0; x < kSide; ++x) {
    HWY_UNROLL(6)
    for (int y = 0; y < kSide; ++y) values[y] = hn::LoadU(kFloats, from + (y * kSide + x) * plane);
    OutputRule(values, columns[x]);
  }
  Floats total = hn::Zero(kFloats);
  for (int y = 0; y < kTile; ++y) {
    HWY_UNROLL(6)
    for (int x = 0; x < kSide; ++x) values[x] = columns[x][y];
    OutputRule(values, sums[y]);
    // Every product is a term of a row's first or last sum.
    total = hn::Add(total, hn::Add(sums[y][0], sums[y][kTile - 1]));
  }
  return hn::AllTrue(kFloats, hn::IsFinite(hn::IfThenElseZero(hn::FirstN(kFloats, lanes), total)));
}

template <int kTile>
void TransformOutputTile(const Winograd& winograd, const Corner& corner, const float* from, int64_t plane) {
  const GemmEpilogue epilogue = winograd.epilogue;
  const WindowedImages images = winograd.images;
  const Activation clamp = ClampOf(epilogue);
  const int64_t height = images.window.height.output, width = images.window.width.output;
  const int64_t down = images.window.height.dilation, across = images.window.width.dilation;
  const int64_t rows = std::min<int64_t>(kTile, CeilDiv(height - corner.y, down)), filters = winograd.filters;
  const int64_t columns = std::min<int64_t>(kTile, CeilDiv(width - corner.x, across));
  const int64_t first_pixel = (corner.image * height + corner.y) * width + corner.x;
  for (int64_t filter = 0; filter < filters; filter += kLanes) {
    const int64_t lanes = std::min(kLanes, filters - filter);
    Floats sums[kTile][kTile];
    if (HWY_UNLIKELY(!TransformOutputVector(from + filter, plane, lanes, sums))) {
      for (int64_t i = 0; i < rows * columns; ++i) {
        const int64_t y = i / columns, x = i % columns;
        sums[y][x] = DirectSums(winograd, {corner.image, corner.y + y * down, corner.x + x * across}, filter);
      }
    }
    const Floats bias =
        epilogue.bias != nullptr ? LoadUpTo(epilogue.bias + filter, lanes) : hn::Zero(kFloats);
    for (int64_t y = 0; y < rows; ++y) {
      HWY_UNROLL(4)
      for (int x = 0; x < kTile; ++x) {
        if (x >= columns) break;
        const int64_t pixel = first_pixel + y * down * width + x * across;
        Floats sum = hn::Add(sums[y][x], bias);
        if (epilogue.residual != nullptr) {
          sum = hn::Add(sum, LoadUpTo(epilogue.residual + pixel * epilogue.residual_stride + filter, lanes));
        }
        StoreUpTo(Within(kFloats, sum, clamp.alpha, clamp.beta),
                  images.output + pixel * images.output_stride + filter, lanes);
      }
    }
  }
  const int64_t neighbours = across == 1 ? columns : 1;
  for (int64_t i = 0; i < rows * columns && NeedsFinish(epilogue); i += neighbours) {
    const int64_t pixel = first_pixel + i / columns * down * width + i % columns * across;
    FinishBlock(epilogue, images.output, images.output_stride, {pixel, pixel + neighbours, 0, filters});
  }
}

void TransformOutput(const Winograd& winograd, const WinogradBatch& batch, int64_t begin, int64_t end) {
  const auto transform = winograd.tile == 4 ? TransformOutputTile<4> : TransformOutputTile<2>;
  for (int64_t tile = begin; tile < end; ++tile) {
    transform(winograd, CornerOf(winograd, batch.first + tile),
              Products(winograd, batch) + tile * Winograd::RowSize(winograd.filters),
              Winograd::PlaneSize(batch.count, winograd.filters));
  }
}

}  // namespace

constexpr WinogradKernels kWinogradKernels = {.packed_size = PackedSize,
                                              .pack = Pack,
                                              .transform_input = TransformInput,
                                              .multiply = Multiply,
                                              .transform_output = TransformOutput};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const WinogradKernels& WinogradKernelsFor(Target target) { GRAPHWELD_RETURN_TABLE(target, kWinogradKernels); }

}  // namespace graphweld::kernels
#endif
