#include "precision/fit/moments.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/nn/window.h"
#include "support/integers.h"

namespace graphweld::precision {
namespace {

// Memory and time grow with the square and the cube of this, and few sets of samples could fill more.
constexpr int64_t kMostBandRows = 2048;
// More positions for each row of weights than this teach nothing more.
constexpr int64_t kPositionsPerRow = 16, kLeastPositions = 256, kMostPositions = 2048;
// Correlations that few positions show are mostly chance. So each variance is raised by a share of itself and
// of the median one: the first of these times the rows for each position, plus the second.
constexpr double kDamping = 0.3, kLeastDamping = 0.01;

int64_t BandRowsOf(const Layer& layer) { return CeilDiv(layer.depth, CeilDiv(layer.depth, kMostBandRows)); }

// One from each of `count` equal stretches, at an offset that does not repeat with an image's width.
int64_t PickPosition(int64_t index, int64_t count, int64_t total) {
  const int64_t begin = index * total / count, end = (index + 1) * total / count;
  return begin + index * 7919 % 1009 * (end - begin) / 1009;
}

// Where in the operand each tap of the first channel is, as [tap][position], or -1 in the padding.
struct TapPlaces {
  std::vector<int64_t> offsets;
  int64_t count = 0, channel_stride = 1;
};

TapPlaces PlacesIn(const Tensor& operand, const Node& reader, const Layer& layer, int64_t most) {
  TapPlaces places;
  if (layer.kind == LayerKind::kProduct) {
    const int64_t total = operand.size() / layer.depth;
    places.count = std::min(total, most);
    for (int64_t i = 0; i < places.count; ++i)
      places.offsets.push_back(PickPosition(i, places.count, total) * layer.depth);
    return places;
  }
  const SlidingWindow window = WindowOf(Op(reader), operand.dims(), layer.weights->constant.dims());
  const WindowSizes sizes(window);
  const int64_t total = operand.dims()[0] * sizes.output;
  places.count = std::min(total, most);
  places.channel_stride = sizes.input;
  places.offsets.resize(layer.taps * places.count);
  std::vector<int64_t> taps;
  for (int64_t i = 0; i < places.count; ++i) {
    const int64_t position = PickPosition(i, places.count, total);
    const int64_t image = position / sizes.output * operand.dims()[1] * sizes.input;
    TapOffsets(window, position % sizes.output, taps);
    for (int64_t tap = 0; tap < layer.taps; ++tap)
      places.offsets[tap * places.count + i] = taps[tap] < 0 ? -1 : image + taps[tap];
  }
  return places;
}

}  // namespace

Moments::Moments(const Layer& layer, int64_t samples)
    : layer_(layer),
      band_rows_(BandRowsOf(layer)),
      most_positions_(std::clamp(kPositionsPerRow * band_rows_ / samples, kLeastPositions, kMostPositions)),
      sums_(layer.groups * layer.depth),
      grams_(BytesFor(layer) / sizeof(float)) {}

int64_t Moments::BytesFor(const Layer& layer) {
  const int64_t rows = BandRowsOf(layer);
  return layer.groups * RoundUp(layer.depth, rows) * rows * int64_t{sizeof(float)};
}

int64_t Moments::GramOffset(int64_t group, int64_t first) const {
  return (group * RoundUp(layer_.depth, band_rows_) + first) * band_rows_;
}

void Moments::Add(Machine& machine, const Node& reader, const Tensor& operand) {
  if (operand.size() == 0) return;
  const TapPlaces places = PlacesIn(operand, reader, layer_, most_positions_);
  const float* values = operand.values<float>().data();
  std::vector<float> storage(band_rows_ * places.count);
  for (int64_t group = 0; group < layer_.groups; ++group) {
    for (int64_t first = 0; first < layer_.depth; first += band_rows_) {
      const int64_t rows = std::min(band_rows_, layer_.depth - first);
      const Matrix x{storage.data(), rows, places.count, places.count};
      for (int64_t row = 0; row < rows; ++row) {
        const float* channel = values + layer_.ChannelOf(group, first + row) * places.channel_stride;
        const int64_t* offsets = places.offsets.data() + (first + row) % layer_.taps * places.count;
        float sum = 0;
        for (int64_t i = 0; i < places.count; ++i) {
          const float value = offsets[i] < 0 ? 0 : channel[offsets[i]];
          sum += x[row][i] = std::isfinite(value) ? value : 0;
        }
        sums_[group * layer_.depth + first + row] += sum;
      }
      AddGram(machine, {&grams_[GramOffset(group, first)], rows, rows, band_rows_}, x);
    }
  }
  positions_ += places.count;
}

Feedback Moments::FeedbackOfBand(Machine& machine, int64_t group, int64_t first) const {
  const int64_t rows = std::min(band_rows_, layer_.depth - first);
  const float *gram = &grams_[GramOffset(group, first)], *sums = &sums_[group * layer_.depth + first];
  const auto square = [&](int64_t row) { return gram[row * band_rows_ + row]; };
  Feedback feedback{first, std::vector<int64_t>(rows), std::vector<float>(rows * rows),
                    std::vector<float>(rows, 1)};
  std::iota(feedback.order.begin(), feedback.order.end(), 0);
  std::ranges::stable_sort(feedback.order, {}, square);

  const auto count = static_cast<double>(positions_);
  const double share = kLeastDamping + kDamping * static_cast<double>(rows) / count;
  const double floor =
      share / 4 * std::max<double>(square(feedback.order[rows / 2]), 1e-6 * square(feedback.order.back()));
  const Matrix factor{feedback.factor.data(), rows, rows, rows};
  for (int64_t i = 0; i < rows; ++i) {
    const int64_t row = feedback.order[i];
    for (int64_t j = i; j < rows; ++j) {
      const int64_t other = feedback.order[j];
      factor[i][j] = gram[std::min(row, other) * band_rows_ + std::max(row, other)];
    }
    const double variance =
        std::max(square(row) - sums[row] / count * sums[row], kLeastDamping * square(row));
    factor[i][i] += static_cast<float>(share * variance + floor);
  }
  if (!Factorize(machine, factor)) {
    feedback.factor.clear();  // The operand was all zeros, or its squares overflow.
    return feedback;
  }

  for (int64_t i = 0; i < rows; ++i) {
    const float diagonal = factor[i][i];
    feedback.importance[i] = diagonal * diagonal;
    for (int64_t j = i; j < rows; ++j) factor[i][j] /= diagonal;
  }
  return feedback;
}

std::vector<Feedback> Moments::FeedbackOf(Machine& machine, int64_t group) const {
  std::vector<Feedback> bands;
  for (int64_t first = 0; first < layer_.depth; first += band_rows_)
    bands.push_back(FeedbackOfBand(machine, group, first));
  return bands;
}

}  // namespace graphweld::precision
