// A vector holds filters of a bundle of 1, 2 or 4 groups, so that groups of 4, 8 or 24 channels fill it. Lane
// i belongs to group i % bundle. The input is copied in the same order, so one broadcast of `bundle` floats
// gives every lane a channel of its own group, and feeds the three windows that hold that pixel.
//
// The copy also holds the padding, and keeps pixels that lie far apart out of each other's cache sets.
#include "kernels/conv/grouped.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "kernels/simd/dispatch.h"
#include "support/integers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/grouped.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/gemm/epilogue-inl.h"
#include "kernels/simd/lanes-inl.h"
#include "kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

constexpr int kTaps = 3;
constexpr int kLargestBundle = kLanes / 4;
constexpr int kRunsPerTile = kLanes == 16 ? 2 : 1;  // Runs of pixels that share their weights.
constexpr int64_t kLongestRun = 8;
constexpr int64_t kCopiedFloats = 8192;  // 32 KB.

// The fewest groups whose channels and filters make whole vectors; 0 if there is no such bundle.
int64_t BundleOf(const Groups& groups) {
  for (int64_t bundle = 1; bundle <= std::min<int64_t>(kLargestBundle, groups.count); bundle *= 2) {
    if (groups.channels * bundle % kLanes == 0 && groups.filters * bundle % kLanes == 0) return bundle;
  }
  return 0;
}

// The last bundle overlaps the one before it rather than being partial.
int64_t FirstGroup(int64_t group, int64_t bundle, const Groups& groups) {
  return std::min(group, groups.count - bundle);
}

int64_t InputsOf(const WindowAxis& axis, int64_t outputs) {
  return (outputs - 1) * axis.stride + axis.Span();
}

bool Fits(const Window& window, const Groups& groups) {
  const WindowAxis& width = window.width;
  const int64_t pixel = BundleOf(groups) * groups.channels;
  return width.taps == kTaps && width.dilation == 1 && width.stride <= 2 && pixel > 0 &&
         pixel * InputsOf(width, kLongestRun) <= kCopiedFloats / window.height.Span();
}

int64_t PackedSize(const Window& window, const Groups& groups) {
  return RoundUp(groups.count, BundleOf(groups)) * groups.filters * groups.channels * window.Taps();
}

// As [bundle][vector of filters][vector of channels][row of taps][channel of that vector][tap][lane].
void Pack(const float* filter, const Window& window, const Groups& groups, float* packed) {
  const int64_t bundle = BundleOf(groups), piece = kLanes / bundle, taps = window.Taps();
  const auto pack_channel = [&](const float* first) {
    for (int64_t i = 0; i < kTaps * kLanes; ++i) {
      const int64_t lane = i % kLanes;
      *packed++ =
          first[(lane % bundle * groups.filters + lane / bundle) * groups.channels * taps + i / kLanes];
    }
  };
  for (int64_t group = 0; group < groups.count; group += bundle) {
    const int64_t first_filter = FirstGroup(group, bundle, groups) * groups.filters;
    for (int64_t f = first_filter; f < first_filter + groups.filters; f += piece) {
      for (int64_t first = 0; first < groups.channels; first += piece) {
        for (int64_t i = 0; i < window.height.taps * piece; ++i)
          pack_channel(filter + (f * groups.channels + first + i % piece) * taps + i / piece * kTaps);
      }
    }
  }
}

// A vector as kPieces equal pieces that lie `stride` floats apart.
template <int kPieces, class Tag>
HWY_INLINE hn::Vec<Tag> LoadPieces(Tag tag, const float* from, [[maybe_unused]] int64_t stride) {
  if constexpr (kPieces == 1) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, LoadPieces<kPieces / 2>(half, from + kPieces / 2 * stride, stride),
                       LoadPieces<kPieces / 2>(half, from, stride));
  }
}

template <int kPieces, class Tag>
HWY_INLINE void StorePieces(hn::Vec<Tag> values, Tag tag, float* to, [[maybe_unused]] int64_t stride) {
  if constexpr (kPieces == 1) {
    hn::StoreU(values, tag, to);
  } else {
    const hn::Half<Tag> half;
    StorePieces<kPieces / 2>(hn::LowerHalf(half, values), half, to, stride);
    StorePieces<kPieces / 2>(hn::UpperHalf(half, values), half, to + kPieces / 2 * stride, stride);
  }
}

// Reads the lanes as a matrix of kRows rows, and transposes it.
template <int kRows>
HWY_INLINE Floats TransposeLanes(Floats values) {
  if constexpr (kRows == 1 || kRows == kLanes) return values;
  static constexpr auto kSources = [] {
    std::array<int32_t, kLanes> sources;
    for (int lane = 0; lane < kLanes; ++lane) sources[lane] = lane % kRows * (kLanes / kRows) + lane / kRows;
    return sources;
  }();
  return hn::TableLookupLanes(values, hn::SetTableIndices(kFloats, kSources.data()));
}

template <int kBundle>
HWY_INLINE Floats BroadcastBundle(const float* from) {
  if constexpr (kBundle == 1) {
    return Broadcast(*from);
  } else if constexpr (kBundle == 2) {
    uint64_t pair;
    std::memcpy(&pair, from, sizeof(pair));
    return hn::BitCast(kFloats, hn::Set(hn::Repartition<uint64_t, FloatTag>(), pair));
  } else {
    return hn::LoadDup128(kFloats, from);
  }
}

// A rectangle of the output, for one bundle.
struct Block {
  const WindowedImages& image;
  const Groups& groups;
  const GemmEpilogue& epilogue;
  float* copy;  // Of the input that it reads: [vector of channels][row][column][lane].
  int64_t top = 0, rows = 0, left = 0, columns = 0;
  int64_t copied_rows = 0, copied_columns = 0;
  int64_t first_group = 0;
};

template <int kBundle>
void CopyInput(const Block& block) {
  const WindowAxis &height = block.image.window.height, &width = block.image.window.width;
  const int64_t channels = block.groups.channels, stride = block.image.input_stride;
  const int64_t top = height.Start(block.top), left = width.Start(block.left), columns = block.copied_columns;
  const int64_t first = std::clamp<int64_t>(-left, 0, columns);
  float* to = block.copy;
  for (int64_t channel = 0; channel < channels; channel += kLanes / kBundle) {
    const float* const input = block.image.input + block.first_group * channels + channel;
    for (int64_t y = top; y < top + block.copied_rows; ++y, to += columns * kLanes) {
      const int64_t end = y < 0 || y >= height.input ? first : std::clamp(width.input - left, first, columns);
      int64_t x = 0;
      for (; x < first; ++x) hn::Store(hn::Zero(kFloats), kFloats, to + x * kLanes);
      for (; x < end; ++x) {
        const Floats pieces =
            LoadPieces<kBundle>(kFloats, input + (y * width.input + left + x) * stride, channels);
        hn::Store(TransposeLanes<kBundle>(pieces), kFloats, to + x * kLanes);
      }
      for (; x < columns; ++x) hn::Store(hn::Zero(kFloats), kFloats, to + x * kLanes);
    }
  }
}

// Up to kLongestRun neighbouring outputs in a row.
struct Run {
  const float* input;  // In the copy.
  int64_t first_pixel;
  int64_t pixels;
};

// One channel and one row of taps.
template <int kBundle, int kStride, int kPixels>
HWY_INLINE void SlideAlong(const float* input, const Floats (&weights)[kTaps], Floats (&sums)[kPixels]) {
  HWY_UNROLL(32)
  for (int column = 0; column < (kPixels - 1) * kStride + kTaps; ++column) {
    const Floats value = BroadcastBundle<kBundle>(input + column * kLanes);
    HWY_UNROLL(8)
    for (int pixel = 0; pixel < kPixels; ++pixel) {
      const int tap = column - pixel * kStride;
      if (tap >= 0 && tap < kTaps) sums[pixel] = Accumulate(value, weights[tap], sums[pixel]);
    }
  }
}

template <int kBundle, int kPixels>
HWY_INLINE void WriteRun(const Block& block, const Run& run, int64_t filter, const Floats (&sums)[kPixels]) {
  const GemmEpilogue& epilogue = block.epilogue;
  const int64_t filters = block.groups.filters, stride = block.image.output_stride;
  const Activation clamp = ClampOf(epilogue);
  const float* const residual = epilogue.residual;
  float* const output = block.image.output + run.first_pixel * stride + filter;
  HWY_UNROLL(8)
  for (int p = 0; p < kPixels; ++p) {
    if (p >= run.pixels) break;
    Floats sum = TransposeLanes<kLanes / kBundle>(sums[p]);
    if (HWY_UNLIKELY(residual != nullptr)) {
      const int64_t offset = (run.first_pixel + p) * epilogue.residual_stride + filter;
      sum = hn::Add(sum, LoadPieces<kBundle>(kFloats, residual + offset, filters));
    }
    StorePieces<kBundle>(Within(kFloats, sum, clamp.alpha, clamp.beta), kFloats, output + p * stride,
                         filters);
  }
}

// One vector of filters, of which `filter` is the first.
template <int kBundle, int kStride, int kPixels>
HWY_NOINLINE void ConvolveRuns(const Block& block, const Run* runs, const float* packed, int64_t filter) {
  const WindowAxis& height = block.image.window.height;
  const float* const bias = block.epilogue.bias;
  const Floats start =
      bias ? TransposeLanes<kBundle>(LoadPieces<kBundle>(kFloats, bias + filter, block.groups.filters))
           : hn::Zero(kFloats);
  Floats sums[kRunsPerTile][kPixels];
  HWY_UNROLL(16)
  for (int i = 0; i < kRunsPerTile * kPixels; ++i) sums[i / kPixels][i % kPixels] = start;
  const int64_t row = block.copied_columns * kLanes;
  for (int64_t vector = 0; vector < block.groups.channels * kBundle / kLanes; ++vector) {
    for (int64_t y = 0; y < height.taps; ++y) {
      const int64_t first = (vector * block.copied_rows + y * height.dilation) * row;
      HWY_UNROLL(1)
      for (int64_t offset = first; offset != first + kLanes; offset += kBundle, packed += kTaps * kLanes) {
        const Floats weights[] = {hn::LoadU(kFloats, packed), hn::LoadU(kFloats, packed + kLanes),
                                  hn::LoadU(kFloats, packed + 2 * kLanes)};
        HWY_UNROLL(2)
        for (int r = 0; r < kRunsPerTile; ++r)
          SlideAlong<kBundle, kStride>(runs[r].input + offset, weights, sums[r]);
      }
    }
  }
  HWY_UNROLL(2)
  for (int r = 0; r < kRunsPerTile; ++r) WriteRun<kBundle>(block, runs[r], filter, sums[r]);
}

template <int kBundle>
void ConvolveBlock(const Block& block, int64_t run_pixels, const float* packed) {
  const Window& window = block.image.window;
  const auto convolve =
      window.width.stride == 1
          ? (run_pixels == kLongestRun ? ConvolveRuns<kBundle, 1, kLongestRun> : ConvolveRuns<kBundle, 1, 7>)
          : (run_pixels == kLongestRun ? ConvolveRuns<kBundle, 2, kLongestRun> : ConvolveRuns<kBundle, 2, 7>);
  CopyInput<kBundle>(block);
  const int64_t filters = block.groups.filters, vector_size = block.groups.channels * window.Taps() * kLanes;
  for (int64_t filter = 0; filter < filters; filter += kLanes / kBundle, packed += vector_size) {
    Run runs[kRunsPerTile];
    int count = 0;
    const auto flush = [&] {
      std::fill(runs + count, runs + kRunsPerTile, Run{block.copy, 0, 0});
      convolve(block, runs, packed, block.first_group * filters + filter);
      count = 0;
    };
    for (int64_t y = 0; y < block.rows; ++y) {
      for (int64_t x = 0; x < block.columns; x += run_pixels) {
        const int64_t copied = y * window.height.stride * block.copied_columns + x * window.width.stride;
        runs[count++] = {block.copy + copied * kLanes, (block.top + y) * window.width.output + block.left + x,
                         std::min(run_pixels, block.columns - x)};
        if (count == kRunsPerTile) flush();
      }
    }
    if (count > 0) flush();
  }
}

// The most outputs along the axis whose inputs number `inputs` or fewer.
int64_t OutputsWithin(const WindowAxis& axis, int64_t inputs) {
  return (inputs - axis.Span()) / axis.stride + 1;
}

void Convolve(const WindowedImages& image, const Groups& groups, const float* packed,
              const GemmEpilogue& epilogue) {
  const WindowAxis &height = image.window.height, &width = image.window.width;
  const int64_t bundle = BundleOf(groups), pixels = kCopiedFloats / (bundle * groups.channels);
  constexpr std::array kByBundle = {ConvolveBlock<1>, ConvolveBlock<std::min(2, kLargestBundle)>,
                                    ConvolveBlock<kLargestBundle>};
  const auto convolve = kByBundle[bundle / 2];
  // Maps are commonly a multiple of 8 or of 7 wide.
  const int64_t run = RoundUp(width.output, 7) < RoundUp(width.output, kLongestRun) ? 7 : kLongestRun;
  // Blocks are several rows high, so that few of the copied rows are copied again for the next.
  const int64_t most_columns = pixels / InputsOf(height, std::min<int64_t>(height.output, 7));
  const int64_t columns = std::max(run, OutputsWithin(width, most_columns) / run * run);
  HWY_ALIGN float copy[kCopiedFloats];
  Block block = {image, groups, epilogue, copy};
  for (block.left = 0; block.left < width.output; block.left += columns) {
    block.columns = std::min(columns, width.output - block.left);
    block.copied_columns = InputsOf(width, RoundUp(block.columns, run));
    const int64_t most_rows = OutputsWithin(height, pixels / block.copied_columns);
    const int64_t rows = CeilDiv(height.output, CeilDiv(height.output, most_rows));
    for (block.top = 0; block.top < height.output; block.top += rows) {
      block.rows = std::min(rows, height.output - block.top);
      block.copied_rows = InputsOf(height, block.rows);
      for (int64_t group = 0; group < groups.count; group += bundle) {
        block.first_group = FirstGroup(group, bundle, groups);
        convolve(block, run, packed + group * groups.filters * groups.channels * image.window.Taps());
      }
      for (int64_t y = block.top; y < block.top + block.rows && NeedsFinish(epilogue); ++y) {
        const int64_t pixel = y * width.output + block.left;
        FinishBlock(epilogue, image.output, image.output_stride,
                    {pixel, pixel + block.columns, 0, groups.count * groups.filters});
      }
    }
  }
}

}  // namespace

constexpr GroupedKernels kGroupedKernels = {
    .fits = Fits, .packed_size = PackedSize, .pack = Pack, .convolve = Convolve};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const GroupedKernels& GroupedKernelsFor(Target target) { GRAPHWELD_RETURN_TABLE(target, kGroupedKernels); }

}  // namespace graphweld::kernels
#endif
