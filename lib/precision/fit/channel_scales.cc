#include "precision/fit/channel_scales.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "precision/fit/weight_rounding.h"
#include "precision/tune.h"
#include "support/integers.h"

namespace graphweld::precision {
namespace {

using Channels = std::vector<double>;

// The factors by which the estimated error must fall: to change constants, and to pay for a Mul too.
const double kLeastGain = Tune("GAIN", 1.1), kLeastGainWithNode = Tune("NGAIN", 2);
// What is left of the weights' rounding error once it has been passed on.
const double kLeftByFeedback = Tune("LEFT", 0.4);
// A channel that the samples hardly excite may still be large on other inputs. None is taken to be smaller
// than this share of the median one.
const double kLeastShare = Tune("SHARE", 0.5);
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

class ScaleSearch {
 public:
  ScaleSearch(std::vector<const ChannelStatistics*> rounded, std::vector<ReaderNoise> readers)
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
    for (const double ratio : {0.0, 1.0, 1.5, 2.5, 4.0, 8.0, 1e6}) {
      for (const double power : {0.25, 0.5, 0.75, 1.0}) {
        if (power > Tune("POWER", 1)) continue;
        for (size_t c = 0; c < channels_; ++c)
          divisors[c] = std::pow(std::max(filling[c], ratio * balancing[c]), power);
        if (const double error = RelativeError(divisors); error < least) least = error, best = divisors;
      }
    }
    if (Tune("V", 0)) fprintf(stderr, "gain %.2f\n", 1 / least);
    return best.empty() ? best : Leveled(std::move(best), 0);
  }

 private:
  double StepNoise(const Channels& divisors) const {
    double sum = 0;
    for (const ChannelStatistics* value : rounded_) {
      double low = 0, high = 0;
      for (size_t c = 0; c < channels_; ++c)
        low = std::min(low, value->lowest[c] / divisors[c]),
        high = std::max(high, value->highest[c] / divisors[c]);
      sum += std::pow((high - low) / 255, 2) / 12;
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
    for (const ChannelStatistics* value : rounded_) {
      Channels reaches(channels_);
      for (size_t c = 0; c < channels_; ++c) reaches[c] = std::max(value->highest[c], -value->lowest[c]);
      reaches = Leveled(std::move(reaches), 0);
      for (size_t c = 0; c < channels_; ++c) divisors[c] = std::max(divisors[c], reaches[c]);
    }
    return Leveled(std::move(divisors), kLeastShare);
  }

  Channels BalancingDivisors() const {
    Channels variances(channels_), energies(channels_);
    for (const ReaderNoise& reader : readers_) {
      std::ranges::transform(variances, Leveled(reader.variances(), kLeastShare * kLeastShare),
                             variances.begin(), std::plus());
      std::ranges::transform(energies, Leveled(reader.energies(), 0.01), energies.begin(), std::plus());
    }
    for (size_t c = 0; c < channels_; ++c) variances[c] = std::pow(variances[c] / energies[c], 0.25);
    return variances;
  }

  std::vector<const ChannelStatistics*> rounded_;
  std::vector<ReaderNoise> readers_;
  size_t channels_;
  std::vector<double> baselines_;
};

}  // namespace

std::vector<float> ChooseChannelScales(const ChannelGroup& group, const StatisticsByValue& statistics,
                                       const PrecisionOptions& options) {
  const auto statistics_of = [&](const Value* value) -> const ChannelStatistics* {
    const auto found = statistics.find(value->id);
    return found != statistics.end() && found->second.channels() == group.channels() ? &found->second
                                                                                     : nullptr;
  };
  std::vector<const ChannelStatistics*> rounded;
  for (const Value* value : group.values) {
    if (options.precision != Precision::kInt4 && statistics_of(value))
      rounded.push_back(statistics_of(value));
  }
  std::vector<ReaderNoise> readers;
  for (const Layer* layer : group.readers) {
    for (const Use& reader : layer->readers) {
      const ChannelStatistics* operand = statistics_of(reader.node->input(0));
      if (!operand) continue;
      readers.emplace_back(*layer, *operand, options);
      break;
    }
  }
  if (readers.empty()) return {};
  if (Tune("V", 0))
    fprintf(stderr, "%s node=%d values=%zu ", group.readers[0]->readers[0].node->Label().c_str(),
            group.needs_node(), group.values.size());
  const Channels best = ScaleSearch(std::move(rounded), std::move(readers))
                            .Best(group.needs_node() ? kLeastGainWithNode : kLeastGain);
  return {best.begin(), best.end()};
}

}  // namespace graphweld::precision
