// Dot wants the terms of one sum in one lane, whereas a pixel has one code of each channel. So each input row
// is first interleaved with itself: at each position, a channel's lane holds the codes of kTerms taps side by
// side. A row of the window is then one Dot for each kTerms of its taps.
#include "kernels/integer/integer_depthwise.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <new>

#include "support/integers.h"

#define GRAPHWELD_DOT_PRODUCT_TARGETS
#include "kernels/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/integer_depthwise.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/integer/codes-inl.h"
#include "kernels/integer/finisher-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace integer {
namespace {

using Dot = ExactDot;
using Weight = Dot::Weight;
constexpr int kTerms = Dot::kTerms;

constexpr int kPixels = 8;           // Enough sums to hide the latency of two multipliers.
constexpr int64_t kMostPixels = 32;  // Of a chunk: the part of the output's width that is done top to bottom.
constexpr int64_t kRingBytes = 24 << 10;  // With the sums and the weights, this fills a small L1.
constexpr int64_t kPositionBytes = kStrip * sizeof(int32_t);

// Less its zero point, a weight lies in [-255, 255]. Where a Weight is a byte, it is the sum of up to three.
constexpr int kMostParts = sizeof(Weight) == 1 ? 3 : 1;

// The header is followed, for each vector of channels, by the sum of each channel's weights and then by
// [row of the window][word of the row][part] vectors of Weights.
struct alignas(64) FiltersHeader {
  int64_t parts;
};

int64_t WordsPerRow(const Window& window) { return CeilDiv(window.width.taps, kTerms); }
int64_t DotsPerSum(const Window& window, int64_t parts) {
  return window.height.taps * WordsPerRow(window) * parts;
}

int64_t PackedBytes(const Window& window, int64_t channels, bool symmetric) {
  return sizeof(FiltersHeader) +
         RoundUp(channels, kLanes) * (1 + DotsPerSum(window, symmetric ? 1 : kMostParts)) * sizeof(int32_t);
}

int CentredWeight(const WeightMatrix& weights, int64_t tap, int64_t channel) {
  const uint8_t code = weights.Column<uint8_t>(channel)[tap * weights.depth_stride];
  const int flip = weights.type == ElementType::kInt8 ? 128 : 0;
  return (code ^ flip) - flip - (weights.zero_points ? weights.zero_points[channel] : 0);
}

// Takes as much of `rest` as a Weight holds.
Weight TakePart(int& rest) {
  using Limits = std::numeric_limits<Weight>;
  const int part = std::clamp<int>(rest, Limits::min(), Limits::max());
  rest -= part;
  return static_cast<Weight>(part);
}

void Pack(const WeightMatrix& weights, const Window& window, void* packed) {
  int64_t parts = 1;
  for (int64_t i = 0; i < weights.depth * weights.columns; ++i) {
    int64_t needed = 0;
    for (int rest = CentredWeight(weights, i % weights.depth, i / weights.depth); rest != 0; ++needed)
      TakePart(rest);
    parts = std::max(parts, needed);
  }
  auto* const vectors = reinterpret_cast<int32_t*>(new (packed) FiltersHeader{parts} + 1);
  for (int64_t channel = 0; channel < weights.columns; ++channel) {
    int32_t* const sum =
        vectors + channel / kLanes * kLanes * (1 + DotsPerSum(window, parts)) + channel % kLanes;
    for (int64_t tap = 0; tap < weights.depth; ++tap) {
      const int64_t x = tap % window.width.taps;
      const int64_t word = tap / window.width.taps * WordsPerRow(window) + x / kTerms;
      int rest = CentredWeight(weights, tap, channel);
      *sum += rest;
      for (int64_t part = 0; part < parts; ++part)
        reinterpret_cast<Weight*>(sum + (1 + word * parts + part) * kLanes)[x % kTerms] = TakePart(rest);
    }
  }
}

int64_t ChunkPixels(const Window& window) {
  const int64_t fitting = kRingBytes / kPositionBytes / window.height.Span() / window.width.stride;
  return std::clamp<int64_t>(fitting - fitting % kPixels, kPixels, kMostPixels);
}

// The positions at which the words of this many neighbouring outputs begin.
int64_t PositionsOf(const Window& window, int64_t pixels) {
  return (pixels - 1) * window.width.stride + (WordsPerRow(window) - 1) * kTerms * window.width.dilation + 1;
}

// The scratch memory is a ring of interleaved rows, as high as the window, and then each Dot's offset in it.
int64_t RingRowBytes(const Window& window) {
  return PositionsOf(window, ChunkPixels(window)) * kPositionBytes;
}

int64_t ScratchBytes(const Window& window) {
  return CheckedAdd(CheckedMultiply(window.height.Span(), RingRowBytes(window)),
                    DotsPerSum(window, kMostParts) * sizeof(int64_t));
}

// Interleaves the codes of a strip of channels.
class RowInterleaver {
 public:
  HWY_INLINE RowInterleaver(const ByteImages& images, int64_t channels)
      : stride_(images.input_stride),
        dilation_(images.window.width.dilation),
        channels_(channels),
        flip_(hn::Set(kBytes, images.quantization.SignFlip() ^ Dot::kFactorOffset)),
        padding_(hn::Set(kBytes, images.quantization.UnsignedZeroPoint() ^ Dot::kFactorOffset)) {
    // Interleaving keeps to blocks of 16 bytes. This order of the channels undoes that beforehand.
    for (int i = 0; i < kLanes; ++i) order_[i] = i % 4 * (kLanes / 4) + i / 4;
  }

  // The words that begin at `positions` pixels from `first` on, of a row of which `width` pixels exist.
  HWY_FLATTEN void Run(const uint8_t* row, int64_t width, int64_t first, int64_t positions,
                       uint8_t* to) const {
    const auto order = hn::SetTableIndices(kSums, order_);
    const int64_t stride = stride_, dilation = dilation_, channels = channels_;
    const Bytes flip = flip_, padding = padding_;
    for (int64_t start = 0; start < std::min(dilation, positions); ++start) {
      int64_t x = first + start;
      const auto next_pixel = [&]() HWY_ATTR {
        const int64_t at = x;
        x += dilation;
        if (HWY_UNLIKELY(static_cast<uint64_t>(at) >= static_cast<uint64_t>(width))) return padding;
        const Sums codes = hn::BitCast(kSums, hn::Xor(LoadCodes(row + at * stride, channels), flip));
        return hn::BitCast(kBytes, kLanes > 4 ? hn::TableLookupLanes(codes, order) : codes);
      };
      // Half a word is the codes of two taps, or one code widened.
      Bytes pixel = kTerms == 4 ? next_pixel() : hn::Zero(kBytes);
      const auto next_half = [&]() HWY_ATTR {
        if (kTerms == 2) return Halves(next_pixel(), pixel);
        const Bytes before = pixel;
        pixel = next_pixel();
        return Halves(before, pixel);
      };
      Halves low = next_half(), between = kTerms == 4 ? next_half() : low;
      for (int64_t position = start; position < positions; position += dilation) {
        const Halves high = next_half();
        low.StoreWords(high, to + position * kPositionBytes);
        low = kTerms == 4 ? between : high;
        between = high;
      }
    }
  }

 private:
  // The lower or the upper 16 bits of a strip's words.
  struct Halves {
    using Tag = hn::Repartition<uint16_t, FloatTag>;

    HWY_INLINE Halves(Bytes low, Bytes high)
        : first(hn::BitCast(Tag(), hn::InterleaveLower(kBytes, low, high))),
          second(hn::BitCast(Tag(), hn::InterleaveUpper(kBytes, low, high))) {}

    HWY_INLINE void StoreWords(const Halves& upper, uint8_t* to) const {
      hn::Store(hn::BitCast(kBytes, hn::InterleaveLower(Tag(), first, upper.first)), kBytes, to);
      hn::Store(hn::BitCast(kBytes, hn::InterleaveUpper(Tag(), first, upper.first)), kBytes, to + kStrip);
      hn::Store(hn::BitCast(kBytes, hn::InterleaveLower(Tag(), second, upper.second)), kBytes,
                to + 2 * kStrip);
      hn::Store(hn::BitCast(kBytes, hn::InterleaveUpper(Tag(), second, upper.second)), kBytes,
                to + 3 * kStrip);
    }

    hn::Vec<Tag> first, second;
  };

  int64_t stride_, dilation_, channels_;
  Bytes flip_, padding_;
  int32_t order_[kLanes];
};

// One strip of channels.
class StripConvolution {
 public:
  StripConvolution(const ByteImages& images, const void* packed, const GemmEpilogue& epilogue,
                   int64_t channel, int64_t channels, void* scratch)
      : images_(images),
        window_(images.window),
        channel_(channel),
        vectors_(CeilDiv(channels, kLanes)),
        parts_(static_cast<const FiltersHeader*>(packed)->parts),
        dots_(DotsPerSum(window_, parts_)),
        filters_(reinterpret_cast<const int32_t*>(static_cast<const FiltersHeader*>(packed) + 1) +
                 channel * (1 + dots_)),
        ring_(static_cast<uint8_t*>(scratch)),
        ring_row_bytes_(RingRowBytes(window_)),
        offsets_(reinterpret_cast<int64_t*>(ring_ + window_.height.Span() * ring_row_bytes_)),
        interleaver_(images, channels),
        finisher_(epilogue, images.output, images.output_stride, channel, channels) {
    const Sums zero_point = hn::Set(kSums, images.quantization.UnsignedZeroPoint() - Dot::kFactorOffset);
    for (int v = 0; v < vectors_; ++v) {
      hn::Store(hn::NegMulAdd(zero_point, hn::Load(kSums, FiltersOf(v)), finisher_.Offsets(v)), kSums,
                initial_ + v * kLanes);
    }
  }

  // The output rows [begin, end) of an image, from pixel `x` of each on.
  void RunChunk(int64_t image, int64_t begin, int64_t end, int64_t x, int64_t pixels) {
    const WindowAxis &down = window_.height, &across = window_.width;
    const int64_t span = down.Span(), positions = PositionsOf(window_, pixels);
    int64_t next = down.Start(begin), slot = 0;  // The next input row, and where in the ring it goes.
    for (int64_t y = begin; y < end; ++y) {
      for (next = std::max(next, down.Start(y)); next < down.Start(y) + span; ++next) {
        const bool inside = next >= 0 && next < down.input;
        const int64_t offset = inside ? next * across.input * images_.input_stride + channel_ : 0;
        interleaver_.Run(images_.InputImage(image) + offset, inside ? across.input : 0, across.Start(x),
                         positions, ring_ + slot * ring_row_bytes_);
        if (++slot == span) slot = 0;
      }
      PointAtRows(slot);
      for (int v = 0; v < vectors_; ++v) {
        for (int64_t pixel = 0; pixel < pixels; pixel += kPixels) SumPixels(v, pixel);
      }
      finisher_.Finish(sums_, (image * down.output + y) * across.output + x, pixels);
    }
  }

 private:
  const int32_t* FiltersOf(int vector) const { return filters_ + vector * kLanes * (1 + dots_); }

  // `slot` has the window's first row.
  void PointAtRows(int64_t slot) {
    const int64_t span = window_.height.Span(), words = WordsPerRow(window_);
    const int64_t word_bytes = kTerms * window_.width.dilation * kPositionBytes;
    for (int64_t* offset = offsets_; offset < offsets_ + dots_;) {
      for (int64_t word = 0; word < words; ++word) {
        for (int64_t part = 0; part < parts_; ++part) *offset++ = slot * ring_row_bytes_ + word * word_bytes;
      }
      slot += window_.height.dilation;
      if (slot >= span) slot -= span;
    }
  }

  // Pixels past the chunk's last are summed from whatever the ring holds, and never finished.
  HWY_INLINE void SumPixels(int vector, int64_t pixel) {
    const int64_t step = window_.width.stride * kPositionBytes;
    const uint8_t* const words = ring_ + pixel * step + vector * kStrip;
    const int32_t* weights = FiltersOf(vector);
    Sums sums[kPixels];
    HWY_UNROLL(8)
    for (Sums& sum : sums) sum = hn::Load(kSums, initial_ + vector * kLanes);
    const int64_t *offset = offsets_, *const end = offsets_ + dots_;
    do {
      const Dot::Weights weight = hn::BitCast(Dot::WeightTag(), hn::Load(kSums, weights += kLanes));
      const uint8_t* const from = words + *offset;
      HWY_UNROLL(8)
      for (int i = 0; i < kPixels; ++i)
        sums[i] = Dot::Add(hn::BitCast(Dot::FactorTag(), hn::Load(kBytes, from + i * step)), weight, sums[i]);
    } while (++offset < end);
    HWY_UNROLL(8)
    for (int i = 0; i < kPixels; ++i)
      hn::Store(sums[i], kSums, sums_ + (pixel + i) * kStrip + vector * kLanes);
  }

  const ByteImages& images_;
  Window window_;
  int64_t channel_, vectors_, parts_, dots_;
  const int32_t* filters_;
  uint8_t* ring_;
  int64_t ring_row_bytes_;
  int64_t* offsets_;
  RowInterleaver interleaver_;
  StripFinisher finisher_;
  HWY_ALIGN int32_t initial_[kStrip];
  HWY_ALIGN int32_t sums_[kMostPixels * kStrip];
};

void Convolve(const ByteImages& images, const void* packed, const GemmEpilogue& epilogue,
              const OutputBlock& block, void* scratch) {
  const int64_t height = images.window.height.output, width = images.window.width.output;
  const int64_t chunk = ChunkPixels(images.window);
  for (int64_t channel = block.column_begin; channel < block.column_end; channel += kStrip) {
    StripConvolution strip(images, packed, epilogue, channel, std::min(kStrip, block.column_end - channel),
                           scratch);
    for (int64_t image = block.row_begin / height; image * height < block.row_end; ++image) {
      const int64_t begin = std::max<int64_t>(block.row_begin - image * height, 0);
      const int64_t end = std::min(block.row_end - image * height, height);
      for (int64_t x = 0; x < width; x += chunk)
        strip.RunChunk(image, begin, end, x, std::min(chunk, width - x));
    }
  }
}

}  // namespace
}  // namespace integer

constexpr IntegerDepthwiseKernels kIntegerDepthwiseKernels = {.strip = integer::kStrip,
                                                              .packed_bytes = integer::PackedBytes,
                                                              .pack = integer::Pack,
                                                              .scratch_bytes = integer::ScratchBytes,
                                                              .convolve = integer::Convolve};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const IntegerDepthwiseKernels& IntegerDepthwiseKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kIntegerDepthwiseKernels);
}

}  // namespace graphweld::kernels
#endif
