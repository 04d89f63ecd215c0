// GridSample and RoiAlign. Their images are channels-last, so the weights of a sample are found once, and
// applied to all channels in whole vectors.
#include <algorithm>
#include <array>
#include <span>

#include "executor/lower/sampling/families.h"
#include "kernels/sampling/sampling.h"
#include "ops/nn/detection.h"
#include "ops/nn/sampling.h"
#include "support/error.h"

namespace graphweld {
namespace {

using kernels::AxisTap;

constexpr int kMostGridAxes = 3;
constexpr int64_t kSampledElementsPerTask = 4096;

// The taps of up to two axes, of four each.
struct GridTaps {
  std::span<const AxisTap> taps() const { return {storage.data(), count}; }

  // Each tap becomes one for each of the samples along a further axis.
  void Spread(const AxisSamples& samples, int64_t stride) {
    for (size_t i = count; i-- > 0;) {
      const AxisTap tap = storage[i];
      for (size_t j = 0; j < samples.count; ++j) {
        const auto [position, weight] = samples.storage[j];
        storage[i * samples.count + j] = {tap.offset + position * stride,
                                          tap.weight * static_cast<float>(weight)};
      }
    }
    count *= samples.count;
  }
  void Reset() { storage[0] = {0, 1}, count = 1; }

  std::array<AxisTap, 16> storage;
  size_t count = 0;
};

// The taps of a bin's samples along one axis. A sample more than a pixel outside the image weighs nothing.
// For an average, the taps that neighbouring samples share are merged.
std::span<const AxisTap> BinTaps(const RegionAxis& region, int64_t bin, int64_t length, int64_t stride,
                                 bool averages, AxisTap* taps) {
  const auto size = static_cast<double>(length);
  size_t count = 0;
  for (int sample = 0; sample < region.samples; ++sample) {
    const double at = region.SampleAt(bin, sample);
    const double share = at < -1 || at > size ? 0 : averages ? 1.0 / region.samples : 1;
    const AxisSamples samples =
        SamplesAt(std::clamp(at, 0.0, size - 1), length, Interpolation::kLinear, Outside::kBorder);
    for (const auto& [position, weight] : samples.pixels()) {
      const AxisTap tap = {position * stride, static_cast<float>(weight * share)};
      // A tap of weight zero stays apart, because it turns an infinite pixel into NaN.
      AxisTap* same =
          std::find_if(taps + (count < 2 ? 0 : count - 2), taps + count, [&](const AxisTap& other) {
            return averages && other.offset == tap.offset && (other.weight == 0) == (tap.weight == 0);
          });
      if (same == taps + count) {
        taps[count++] = tap;
      } else {
        same->weight += tap.weight;
      }
    }
  }
  return {taps, count};
}

}  // namespace

bool LowerGridSample(Lowering& lowering, const Node& node) {
  if (!node.Is("GridSample") || !IsFloat32(node.input(0)) || !IsFloat32(node.input(1))) return false;
  const int axes = node.input(0)->type.rank() - 2;
  if (axes > kMostGridAxes) return false;
  const GridSampling sampling{Op(node)};
  const View image = lowering.Read(*node.input(0), ChannelsLast(axes + 2));
  const View grid = lowering.ReadDense(*node.input(1));
  const View out = lowering.Write(*node.output(), ChannelsLast(axes + 2));
  const int64_t channels = image.dims[1], points = grid.size() / axes, per_image = points / image.dims[0];
  const auto sum_pixels = kernels::SamplingKernelsFor(lowering.target()).sum_pixels;
  lowering.Emit("gridsample", [=](ThreadPool& pool) {
    pool.ParallelRanges(
        points, kSampledElementsPerTask / std::max<int64_t>(channels, 32),
        [&](int64_t begin, int64_t end, int) {
          GridTaps rows, columns;
          for (int64_t point = begin; point < end; ++point) {
            rows.Reset(), columns.Reset();
            for (int axis = 0; axis < axes; ++axis) {
              // The grid lists the last axis first. Rounding to float decides the nearest pixel as the
              // reference does.
              const int64_t length = image.dims[2 + axis];
              const auto at =
                  static_cast<float>(sampling.Coordinate(grid.data()[(point + 1) * axes - 1 - axis], length));
              (axis + 1 < axes ? rows : columns)
                  .Spread(SamplesAt(at, length, sampling.interpolation, sampling.outside),
                          image.strides[2 + axis]);
            }
            sum_pixels({image.data() + point / per_image * image.strides[0], rows.taps(), columns.taps()},
                       channels, out.data() + point * channels);
          }
        });
  });
  return true;
}

bool LowerRoiAlign(Lowering& lowering, const Node& node) {
  if (!node.Is("RoiAlign") || !IsFloat32(node.input(0))) return false;
  const RoiSampling sampling{Op(node)};
  const View image = lowering.Read(*node.input(0), ChannelsLast(4));
  const View corners = lowering.ReadDense(*node.input(1)), images = lowering.ReadDense(*node.input(2));
  const View out = lowering.Write(*node.output(), ChannelsLast(4));
  const int64_t channels = out.dims[1], height = out.dims[2], width = out.dims[3];
  const int64_t most_taps =
      2 * (sampling.ratio > 0 ? std::min<int64_t>(sampling.ratio, kMostBinSamples) : kMostBinSamples);
  const Scratch scratch = lowering.ScratchPerWorker(2 * most_taps * sizeof(AxisTap));
  const kernels::SamplingKernels& kernels = kernels::SamplingKernelsFor(lowering.target());
  const auto pool_bin = sampling.averages ? kernels.sum_pixels : kernels.max_pixels;
  const auto pool_region = [=](int64_t region, AxisTap* taps) {
    const int64_t index = images.data<int64_t>()[region];
    Require(index >= 0 && index < image.dims[0], "the batch has no image ", index);
    const float* box = corners.data() + 4 * region;  // x1, y1, x2, y2
    const RegionAxis down = sampling.Along(box[1], box[3], height),
                     across = sampling.Along(box[0], box[2], width);
    kernels::Footprint bin = {image.data() + index * image.strides[0]};
    for (int64_t y = 0; y < height; ++y) {
      bin.rows = BinTaps(down, y, image.dims[2], image.strides[2], sampling.averages, taps);
      for (int64_t x = 0; x < width; ++x) {
        bin.columns =
            BinTaps(across, x, image.dims[3], image.strides[3], sampling.averages, taps + most_taps);
        pool_bin(bin, channels, out.data() + ((region * height + y) * width + x) * channels);
      }
    }
  };
  lowering.Emit("roialign", [=](ThreadPool& pool) {
    pool.ParallelRanges(out.dims[0], kSampledElementsPerTask / (height * width * channels),
                        [&](int64_t begin, int64_t end, int worker) {
                          for (int64_t region = begin; region < end; ++region)
                            pool_region(region, scratch.For<AxisTap>(worker));
                        });
  });
  return true;
}

}  // namespace graphweld
