#include "precision/allocation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/text.h"

namespace graphweld::precision {
namespace {

using enum Precision;

constexpr const char* kCostly = "its error costs too much in the outputs";
// An error of 1% in the outputs is not worth any bits or time.
constexpr double kNegligibleCost = 1e-4;
// Of the products' weights in an int4 model.
constexpr double kMostByteShare = 0.295;
// Beside plain rounding of the products to 4 bits, with a float32 scale for each block.
constexpr double kMostGrowth = 1.07;
// A layer takes this many times as long with float activations as with bytes, and with 8-bit weights as with
// 4-bit ones.
constexpr double kFloatSlowdown = 3.5, kByteSlowdown = 1.5;
// The squared error times the running time to this power is made least: 9% more time must halve the error.
constexpr double kTimeExponent = 8;
// Weights go back to float32 if they cause this share of the whole error, and are few or ruin the result.
constexpr double kLeastShareForFloat = 0.1, kMostFloatWeights = 0.01, kRuinousCost = 0.1;

Precision NextAbove(Precision precision) {
  if (precision == kInt4 || precision == kInt8 || precision == kInt8Dynamic) return kInt8Weights;
  return precision == kFloat16 ? kFloat16Weights : kFloat32;
}

// A rough share of a layer's cost that remains in the next precision.
double ShareLeftAbove(Precision precision) {
  if (NextAbove(precision) == kFloat32) return 0;
  return precision == kInt4 ? 0.02 : precision == kFloat16 ? 0.3 : 0.1;
}

std::vector<double> SharesOf(std::vector<double> amounts) {
  const double total = std::accumulate(amounts.begin(), amounts.end(), 0.0);
  for (double& amount : amounts) amount = std::max(total > 0 ? amount / total : 0, 1e-9);
  return amounts;
}

}  // namespace

Precision UsualPrecision(const Layer& layer, Precision asked) {
  const bool is_product = layer.kind == LayerKind::kProduct;
  const bool applies =
      asked == kFloat16 || (asked == kInt8 && layer.multiplies()) || (asked == kInt8Dynamic && is_product) ||
      (asked == kInt4 && is_product && layer.lookups.empty());  // Gather takes no 4-bit table.
  return applies ? asked : kInt8Weights;
}

Allocation::Allocation(std::span<Layer> layers, std::vector<LayerCost> costs, const PrecisionOptions& options)
    : layers_(layers), costs_(std::move(costs)), options_(options) {
  for (size_t i = 0; i < layers.size(); ++i) {
    work_shares_.push_back(costs_[i].work);
    weight_shares_.push_back(static_cast<double>(layers[i].size()));
  }
  work_shares_ = SharesOf(std::move(work_shares_));
  weight_shares_ = SharesOf(std::move(weight_shares_));
}

void Allocation::Raise(size_t layer, std::string reason) {
  costs_[layer].cost *= ShareLeftAbove(layers_[layer].precision);
  layers_[layer].precision = NextAbove(layers_[layer].precision);
  layers_[layer].reason = std::move(reason);
}

double Allocation::TotalCost() const {
  return std::transform_reduce(costs_.begin(), costs_.end(), 0.0, std::plus(),
                               [](const LayerCost& layer) { return layer.cost; });
}

std::vector<size_t> Allocation::CostliestFirst(Precision precision, const std::vector<double>& prices) const {
  std::vector<size_t> order;
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (layers_[i].precision == precision) order.push_back(i);
  }
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return costs_[i].cost / prices[i]; });
  return order;
}

void Allocation::Balance() {
  if (TotalCost() < kNegligibleCost) return;
  if (options_.precision == kInt4) BalanceFourBits();
  if (options_.precision == kInt8 || options_.precision == kInt8Dynamic) BalanceActivations();
  BalanceByteWeights();
}

void Allocation::BalanceFourBits() {
  const double block = options_.block_size, four_bits = 4 + (16 + 4) / block;
  double product_weights = 0, wider_weights = 0, spare_bits = 0;
  for (const Layer& layer : layers_) {
    const auto weights = static_cast<double>(layer.size());
    const double bits = layer.precision == kInt4 ? four_bits : layer.precision == kFloat32 ? 32 : 8;
    spare_bits += weights * (kMostGrowth * (layer.precision == kInt4 ? 4 + 32 / block : 32) - bits);
    if (layer.kind != LayerKind::kProduct) continue;
    product_weights += weights;
    wider_weights += layer.precision == kInt4 ? 0 : weights;
  }
  double room = std::min(kMostByteShare * product_weights - wider_weights, spare_bits / (8 - four_bits));
  std::vector<size_t> candidates;
  for (const size_t i : CostliestFirst(kInt4, work_shares_)) {
    const auto weights = static_cast<double>(layers_[i].size());
    if (weights > room) continue;
    room -= weights;
    candidates.push_back(i);
  }
  RaiseWhatPays(candidates, kByteSlowdown);
}

void Allocation::BalanceActivations() {
  std::vector<size_t> candidates = CostliestFirst(options_.precision, work_shares_);
  const size_t count = candidates.size();
  // A layer that hardly matters is not worth a change of type and layout before and after it.
  std::erase_if(candidates, [&, total = TotalCost()](size_t i) { return costs_[i].cost < 0.01 * total; });
  if (count > 0 && candidates.size() == count) candidates.pop_back();  // One stays as it was asked for.
  RaiseWhatPays(candidates, kFloatSlowdown);
}

void Allocation::RaiseWhatPays(std::span<const size_t> candidates, double slowdown) {
  double cost = TotalCost(), time = 1, least = cost;
  size_t best = 0;
  for (size_t count = 1; count <= candidates.size() && cost >= kNegligibleCost; ++count) {
    const size_t i = candidates[count - 1];
    cost -= costs_[i].cost * (1 - ShareLeftAbove(options_.precision));
    time += (slowdown - 1) * work_shares_[i];
    if (const double score = cost * std::pow(time, kTimeExponent); score < least) least = score, best = count;
  }
  for (const size_t i : candidates.first(best)) Raise(i, kCostly);
}

void Allocation::BalanceByteWeights() {
  const double total = TotalCost();
  double room = kMostFloatWeights;
  for (const size_t i : CostliestFirst(kInt8Weights, weight_shares_)) {
    const bool is_cheap = weight_shares_[i] <= room && costs_[i].cost >= kLeastShareForFloat * total;
    if (!is_cheap && (costs_[i].cost < kRuinousCost || layers_[i].multiplies())) continue;
    room -= weight_shares_[i];
    Raise(i, kCostly);
  }
}

bool Allocation::CutCostTo(double share) {
  const double goal = share * TotalCost();
  const auto is_lowered = [](const Layer& layer) { return layer.precision != kFloat32; };
  const std::string reason = "--max-error needs it";
  int raised = 0;
  for (++least_raised_; raised < least_raised_ || TotalCost() > goal; ++raised) {
    const auto gain = [&](size_t i) {
      const Precision precision = layers_[i].precision;
      return precision == kFloat32
                 ? -1
                 : costs_[i].cost * (1 - ShareLeftAbove(precision)) / (work_shares_[i] + weight_shares_[i]);
    };
    size_t best = 0;
    for (size_t i = 1; i < layers_.size(); ++i) best = gain(i) > gain(best) ? i : best;
    if (layers_.empty() ||
        (std::ranges::count_if(layers_, is_lowered) <= 1 && NextAbove(layers_[best].precision) == kFloat32))
      break;
    Raise(best, reason);
  }
  return raised > 0;
}

}  // namespace graphweld::precision
