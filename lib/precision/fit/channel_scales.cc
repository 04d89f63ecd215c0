#include "precision/fit/channel_scales.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "precision/fit/weight_rounding.h"
#include "support/integers.h"

namespace graphweld::precision {
namespace {

using Channels = std::vector<double>;

// The factor by which the estimated error must fall.
constexpr double kLeastGain = 1.15;
// A Mul takes as long as some 60 columns of an integer product, so narrow layers must gain more to pay for
// one. Before a convolution it is one of several passes over the image, and hardly shows.
double LeastGainWithNode(const ChannelGroup& group) {
  int64_t columns = 0;
  for (const Layer* layer : group.readers) columns += layer->columns;
  if (group.readers.front()->kind == LayerKind::kConvolution) return 2;
  return std::min(1.5 + 1500.0 / static_cast<double>(columns), 6.0);
}
// What is left of the weights' rounding error once it has been passed on.
constexpr double kLeftByFeedback = 0.4;
// A channel that the samples hardly excite may still be large on other inputs, so each is taken to reach
// further by this many times the median one. A Relu hides more, and a range that is fixed beforehand would
// clip it.
constexpr double kReserve = 0.5, kReserveAfterClamp = 2;
constexpr int64_t kEstimatedColumns = 64;

double MedianOf(Channels values) {
  const double largest = std::ranges::max(values);
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return std::max({*middle, 1e-4 * largest, 1e-30});
}

// Each is raised by a share of the median, and the median becomes about 1.
Channels Leveled(Channels values, double share) {
  const double median = MedianOf(values);
  for (double& value : values) value = value / median + share;
  return values;
}

// The squared error that rounding adds to one reader's result, as a function of the divisors.
class ReaderNoise {
 public:
  ReaderNoise(const Layer& layer, const ChannelStatistics& operand, const PrecisionOptions& options)
      : layer_(layer),
        format_(WeightFormat::For(layer, layer.precision, options)),
        energies_(ChannelEnergies(layer)) {
    for (int64_t channel = 0; channel < operand.channels(); ++channel)
      variances_.push_back(operand.Variance(channel));
    const WeightReader weights(layer);
    const int64_t count = layer.groups > 1 ? layer.columns : std::min(layer.columns, kEstimatedColumns);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t column = i * layer.columns / count;
      SampledColumn& sampled = columns_.emplace_back(column / layer.group_columns());
      for (int64_t row = 0; row < layer.depth; ++row)
        sampled.magnitudes.push_back(std::abs(weights(row, column)));
    }
  }

  // `step_noise` is the variance that rounding adds to each element of the divided operand.
  double With(const Channels& divisors, double step_noise) const {
    double gain = 0, weight_noise = 0;
    for (size_t channel = 0; channel < divisors.size(); ++channel)
      gain += energies_[channel] * divisors[channel] * divisors[channel];
    const int64_t block = format_.block_size ? format_.block_size : layer_.depth;
    for (const SampledColumn& column : columns_) {
      for (int64_t first = 0; first < layer_.depth; first += block) {
        double largest = 0, variance = 0;
        for (int64_t row = first; row < std::min(first + block, layer_.depth); ++row) {
          const int64_t channel = layer_.ChannelOf(column.group, row);
          largest = std::max(largest, column.magnitudes[row] * divisors[channel]);
          variance += variances_[channel] / (divisors[channel] * divisors[channel]);
        }
        weight_noise += std::pow(2 * largest / (format_.highest - format_.lowest), 2) / 12 * variance;
      }
    }
    return step_noise * gain + kLeftByFeedback * weight_noise * static_cast<double>(layer_.columns) /
                                   static_cast<double>(columns_.size());
  }

  const Channels& energies() const { return energies_; }
  const Channels& variances() const { return variances_; }

 private:
  struct SampledColumn {
    int64_t group;
    std::vector<float> magnitudes;
  };

  const Layer& layer_;
  WeightFormat format_;
  Channels energies_, variances_;
  std::vector<SampledColumn> columns_;
};

// How far each channel of a rounded tensor may reach below and above zero.
struct Reaches {
  explicit Reaches(const SurveyedTensor& tensor) {
    // A channel that a Relu has mostly silenced reaches, when it does fire, about as far as its operand
    // swings.
    ChannelStatistics value = tensor.values;
    for (int64_t c = 0; c < std::min(value.channels(), tensor.before_clamp.channels()); ++c)
      value.highest[c] = std::max(value.highest[c], -tensor.before_clamp.lowest[c]);
    for (int64_t c = 0; c < value.channels(); ++c)
      greatest.push_back(std::max(value.highest[c], -value.lowest[c]));
    const double more = (tensor.before_clamp.count > 0 ? kReserveAfterClamp : kReserve) * MedianOf(greatest);
    const bool is_signed = std::ranges::min(value.lowest) < 0;
    for (int64_t c = 0; c < value.channels(); ++c) {
      below.push_back(is_signed ? more - value.lowest[c] : 0);
      above.push_back(more + value.highest[c]);
      greatest[c] += more;
    }
  }

  Channels below, above, greatest;
};

class ScaleSearch {
 public:
  ScaleSearch(std::vector<Reaches> rounded, std::vector<ReaderNoise> readers)
      : rounded_(std::move(rounded)),
        readers_(std::move(readers)),
        channels_(readers_.front().energies().size()) {
    const Channels ones(channels_, 1);
    for (const ReaderNoise& reader : readers_)
      baselines_.push_back(std::max(reader.With(ones, StepNoise(ones)), 1e-300));
  }

  // For given ranges, the error is least where each divisor is the greater of two: the one that makes its
  // channel just fill the activation's range, and the one that balances the channel's noise in activations
  // and weights. What is left to search is their ratio, and how far to go.
  Channels Best(double least_gain) const {
    const Channels filling = FillingDivisors(), balancing = BalancingDivisors();
    Channels best, divisors(channels_);
    double least = 1 / least_gain;
    for (const double ratio : {0.0, 1.0, 2.0, 4.0, 1e6}) {
      if (rounded_.empty() != (ratio == 1e6)) continue;
      for (const double power : {0.25, 0.5, 0.75, 1.0}) {
        for (size_t c = 0; c < channels_; ++c)
          divisors[c] = std::pow(std::max(filling[c], ratio * balancing[c]), power);
        if (const double error = RelativeError(divisors); error < least) least = error, best = divisors;
      }
    }
    return best.empty() ? best : Leveled(std::move(best), 0);
  }

 private:
  double StepNoise(const Channels& divisors) const {
    double sum = 0;
    for (const Reaches& value : rounded_) {
      double below = 0, above = 0;
      for (size_t c = 0; c < channels_; ++c)
        below = std::max(below, value.below[c] / divisors[c]),
        above = std::max(above, value.above[c] / divisors[c]);
      sum += std::pow((below + above) / 255, 2) / 12;
    }
    return rounded_.empty() ? 0 : sum / static_cast<double>(rounded_.size());
  }

  double RelativeError(const Channels& divisors) const {
    const double step_noise = StepNoise(divisors);
    double sum = 0;
    for (size_t i = 0; i < readers_.size(); ++i)
      sum += readers_[i].With(divisors, step_noise) / baselines_[i];
    return sum / static_cast<double>(readers_.size());
  }

  Channels FillingDivisors() const {
    Channels divisors(channels_);
    for (const Reaches& value : rounded_)
      std::ranges::transform(divisors, Leveled(value.greatest, 0), divisors.begin(), std::ranges::max);
    return divisors;
  }

  Channels BalancingDivisors() const {
    Channels variances(channels_), energies(channels_);
    for (const ReaderNoise& reader : readers_) {
      std::ranges::transform(variances, Leveled(reader.variances(), kReserve * kReserve), variances.begin(),
                             std::plus());
      std::ranges::transform(energies, Leveled(reader.energies(), 0.01), energies.begin(), std::plus());
    }
    for (size_t c = 0; c < channels_; ++c) variances[c] = std::pow(variances[c] / energies[c], 0.25);
    return Leveled(std::move(variances), 0);
  }

  std::vector<Reaches> rounded_;
  std::vector<ReaderNoise> readers_;
  size_t channels_;
  std::vector<double> baselines_;
};

}  // namespace

std::vector<float> ChooseChannelScales(const ChannelGroup& group, const StatisticsByValue& statistics,
                                       const PrecisionOptions& options) {
  const auto statistics_of = [&](const Value* value) -> const SurveyedTensor* {
    const auto found = statistics.find(value->id);
    return found != statistics.end() && found->second.values.channels() == group.channels() ? &found->second
                                                                                            : nullptr;
  };
  std::vector<Reaches> rounded;
  for (const Value* value : group.values) {
    if (options.precision != Precision::kInt4 && statistics_of(value))
      rounded.emplace_back(*statistics_of(value));
  }
  std::vector<ReaderNoise> readers;
  for (const Layer* layer : group.readers) {
    for (const Use& reader : layer->readers) {
      const SurveyedTensor* operand = statistics_of(reader.node->input(0));
      if (!operand) continue;
      readers.emplace_back(*layer, operand->values, options);
      break;
    }
  }
  if (readers.empty()) return {};
  const Channels best = ScaleSearch(std::move(rounded), std::move(readers))
                            .Best(group.needs_node() ? LeastGainWithNode(group) : kLeastGain);
  return {best.begin(), best.end()};
}

}  // namespace graphweld::precision
