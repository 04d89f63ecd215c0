// GroupNormalization and InstanceNormalization, channels first or last, with the activation after them.
//
// Three phases: the moments of each channel over blocks of pixels, their combination for each group in
// double, and the output. The blocks do not depend on the number of threads, so neither does any sum.
#include <algorithm>
#include <cmath>
#include <optional>
#include <string>

#include "executor/lower/activations.h"
#include "executor/lower/rows/families.h"
#include "kernels/rows/elementwise.h"
#include "kernels/rows/normalization.h"
#include "ops/schema/op.h"
#include "support/integers.h"

namespace graphweld {
namespace {

constexpr int64_t kBlockElements = 8192;  // Both passes over a block find it in L1.

struct GroupNorm {
  const kernels::NormalizationKernels* kernels;
  const kernels::ElementwiseKernels* elementwise;
  bool channels_last;
  int64_t images, channels, groups, pixels;
  float epsilon;
  kernels::Activation activation;
  View in, scale, bias, out;  // A scale and a bias for each channel or, before opset 21, for each group.
  int64_t block_pixels, blocks;
  View means, variances;  // [image][block][channel]
  View factors;           // [image][mean, scale, shift][channel]

  // What one call of a kernel covers: a block of pixels, in every channel or in one.
  struct Piece {
    int64_t image, channel, pixels;
    int64_t offset;     // In `in` and `out`.
    int64_t statistic;  // In `means` and `variances`.
  };

  int64_t PixelsIn(int64_t block) const { return std::min(block_pixels, pixels - block * block_pixels); }

  template <typename Visit>
  void ForEachPiece(ThreadPool& pool, const Visit& visit) const {
    const int64_t planes = channels_last ? 1 : channels, width = channels / planes;
    const int64_t grain = 2 * kBlockElements / (block_pixels * width);
    pool.ParallelRanges(images * planes * blocks, grain, [&](int64_t begin, int64_t end, int) {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t block = index % blocks, plane = index / blocks;
        const int64_t image = plane / planes, channel = plane % planes;
        visit(Piece{image, channel, PixelsIn(block), (plane * pixels + block * block_pixels) * width,
                    (image * blocks + block) * channels + channel});
      }
    });
  }

  void Measure(const Piece& piece) const {
    float *const mean = means.data() + piece.statistic, *const variance = variances.data() + piece.statistic;
    if (channels_last)
      return kernels->column_moments(in.data() + piece.offset, piece.pixels, channels, mean, variance);
    const kernels::Moments moments = kernels->moments(in.data() + piece.offset, piece.pixels);
    *mean = moments.mean;
    *variance = moments.variance;
  }

  // The variance of the whole is the mean of the parts' variances plus the variance of their means.
  void Combine(int64_t image, int64_t group) const {
    const int64_t size = channels / groups, first = group * size;
    const auto average = [&](auto term) {
      double sum = 0;
      for (int64_t block = 0; block < blocks; ++block) {
        const int64_t at = (image * blocks + block) * channels + first;
        for (int64_t i = at; i < at + size; ++i)
          sum += term(means.data()[i], variances.data()[i]) * PixelsIn(block);
      }
      return sum / static_cast<double>(size * pixels);
    };
    const double mean = average([](double part, double) { return part; });
    const double variance =
        average([&](double part, double spread) { return spread + (part - mean) * (part - mean); });
    float* const to = factors.data() + image * 3 * channels;
    for (int64_t channel = first; channel < first + size; ++channel) {
      const int64_t parameter = scale.dims[0] == channels ? channel : group;
      to[channel] = static_cast<float>(mean);
      to[channels + channel] = static_cast<float>(scale.data()[parameter] / std::sqrt(variance + epsilon));
      to[2 * channels + channel] = bias.data()[parameter];
    }
  }

  void Write(const Piece& piece) const {
    const float* const mean = factors.data() + piece.image * 3 * channels + piece.channel;
    const float* const from = in.data() + piece.offset;
    float* const to = out.data() + piece.offset;
    if (channels_last) {
      kernels->standardize_columns(from, to, piece.pixels, channels, mean, mean + channels,
                                   mean + 2 * channels);
    } else {
      kernels->standardize(from, to, piece.pixels, mean[0], mean[channels], mean[2 * channels]);
    }
    if (activation.kind != kernels::ActivationKind::kNone)
      elementwise->activate(activation, to, to, piece.pixels * (channels_last ? channels : 1));
  }

  void operator()(ThreadPool& pool) const {
    ForEachPiece(pool, [&](const Piece& piece) { Measure(piece); });
    pool.ParallelRanges(images * groups, 1024 * groups / (blocks * channels),
                        [&](int64_t begin, int64_t end, int) {
                          for (int64_t index = begin; index < end; ++index)
                            Combine(index / groups, index % groups);
                        });
    ForEachPiece(pool, [&](const Piece& piece) { Write(piece); });
  }
};

}  // namespace

bool LowerGroupNormalization(Lowering& lowering, const Node& node) {
  const bool instance = node.Is("InstanceNormalization");
  if ((!instance && !node.Is("GroupNormalization")) || !IsFloat32(node.input(0))) return false;
  const View lies = lowering.Peek(*node.input(0));
  if (lies.rank() < 2) return false;
  const int64_t channels = lies.dims[1], groups = instance ? channels : Op(node).Int("num_groups");
  const Dims parameters = {!instance && node.opset < 21 ? groups : channels};
  if (groups <= 0 || channels % groups != 0 || DimsOf(*node.input(1)) != parameters ||
      DimsOf(*node.input(2)) != parameters)
    return false;

  GroupNorm norm = {.kernels = &kernels::NormalizationKernelsFor(lowering.target()),
                    .elementwise = &kernels::ElementwiseKernelsFor(lowering.target()),
                    .channels_last = channels > 1 && lies.strides[1] == 1,
                    .images = lies.dims[0],
                    .channels = channels,
                    .groups = groups,
                    .pixels = lies.size() / (lies.dims[0] * channels),
                    .epsilon = static_cast<float>(Op(node).Float("epsilon"))};
  std::string kernel = instance ? "instancenorm" : "groupnorm";
  const Value* result = node.output();
  if (const std::optional<ActivationMatch> match = MatchActivation(lowering, *result)) {
    for (const Node* absorbed : match->nodes) lowering.Absorb(*absorbed);
    norm.activation = match->activation;
    result = match->result;
    kernel += StrCat("+", NameOf(match->activation));
  }
  const AxisOrder order = norm.channels_last ? ChannelsLast(lies.rank()) : RowMajor(lies.rank());
  norm.in = lowering.Read(*node.input(0), order);
  norm.scale = lowering.ReadDense(*node.input(1));
  norm.bias = lowering.ReadDense(*node.input(2));
  norm.out = lowering.Write(*result, order);
  norm.block_pixels =
      std::min(norm.pixels,
               norm.channels_last ? std::clamp<int64_t>(kBlockElements / channels, 64, 256) : kBlockElements);
  norm.blocks = CeilDiv(norm.pixels, norm.block_pixels);
  norm.means = lowering.Temporary({norm.images, norm.blocks, channels});
  norm.variances = lowering.Temporary({norm.images, norm.blocks, channels});
  norm.factors = lowering.Temporary({norm.images, 3, channels});
  lowering.Emit(kernel, norm);
  return true;
}

}  // namespace graphweld
