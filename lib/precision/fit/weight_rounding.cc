#include "precision/fit/weight_rounding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "precision/measure/statistics.h"
#include "support/integers.h"

namespace graphweld::precision {
namespace {

// Columns are independent, so a task rounds a panel of them in step. Loops over a Lanes vectorize.
constexpr int kPanelColumns = 64;
using Lanes = std::array<float, kPanelColumns>;

// Rows whose errors are passed on by plain loops, between two products.
constexpr int64_t kFeedbackRows = 32;
// The scales that are tried, as shares of the one that just covers the weights.
constexpr float kNarrowShares[] = {1.06f, 1.03f, 1,     0.98f, 0.96f, 0.94f,
                                   0.92f, 0.9f,  0.87f, 0.84f, 0.8f,  0.75f};
constexpr float kByteShares[] = {1, 0.94f, 0.87f, 0.8f};

// To nearest even, for magnitudes below 2^22.
float RoundToInteger(float value) { return (value + 0x1.8p23f) - 0x1.8p23f; }

float RoundToHalf(float scale) {
  if (scale < 0x1p-14f) return std::max((scale + 0.5f) - 0.5f, 0x1p-24f);
  return std::bit_cast<float>((std::bit_cast<uint32_t>(scale) + 0x1000) & ~uint32_t{0x1fff});
}

struct Grid {
  Lanes scales, zero_points;
};

Lanes CodesFor(const Lanes& weights, const Grid& grid, const WeightFormat& format) {
  const auto lowest = static_cast<float>(format.lowest), highest = static_cast<float>(format.highest);
  Lanes codes;
  for (int j = 0; j < kPanelColumns; ++j)
    codes[j] = std::max(weights[j] / grid.scales[j] + grid.zero_points[j], lowest);
  for (int j = 0; j < kPanelColumns; ++j) codes[j] = std::min(codes[j], highest);
  for (int j = 0; j < kPanelColumns; ++j) codes[j] = RoundToInteger(codes[j]);
  return codes;
}

Lanes ErrorsOf(const Lanes& weights, const Lanes& codes, const Grid& grid) {
  Lanes errors;
  for (int j = 0; j < kPanelColumns; ++j)
    errors[j] = weights[j] - (codes[j] - grid.zero_points[j]) * grid.scales[j];
  return errors;
}

Matrix AsMatrix(std::span<Lanes> rows) {
  return {rows.front().data(), std::ssize(rows), kPanelColumns, kPanelColumns};
}

Tensor PackedCodes(Tensor bytes, const WeightFormat& format) {
  if (format.highest != 15) return bytes;
  Tensor nibbles(ElementType::kUint4, bytes.dims());
  const std::span<const std::byte> from = bytes.bytes();
  const std::span<std::byte> to = nibbles.mutable_bytes();
  for (size_t i = 0; i < from.size(); ++i) to[i / 2] |= from[i] << (i % 2 * 4);
  return nibbles;
}

class LayerRounding {
 public:
  LayerRounding(Machine& machine, const Layer& layer, const WeightFormat& format,
                std::span<const float> least_scales)
      : machine_(machine),
        layer_(layer),
        format_(format),
        least_scales_(least_scales),
        weights_(layer),
        block_rows_(format.block_size ? format.block_size : layer.depth),
        keeps_layout_(layer.kind != LayerKind::kProduct || !layer.lookups.empty()),
        channel_errors_(layer.input_channels()) {
    const ElementType type = format.lowest < 0 ? ElementType::kInt8 : ElementType::kUint8;
    const Dims grid_dims = {CeilDiv(layer.depth, block_rows_), layer.columns};
    codes_ = Tensor(type, keeps_layout_ ? layer.weights->constant.dims() : Dims{layer.depth, layer.columns});
    scales_ = Tensor(ElementType::kFloat32, grid_dims);
    zero_points_ = Tensor(type, grid_dims);
    if (format.block_size == 0) return;
    const float largest = LargestMagnitude(layer.weights->constant);
    has_half_scales_ = largest < 0x1p14f && largest / static_cast<float>(format.highest) > 0x1p-12f;
  }

  void RoundGroup(int64_t group, const std::vector<Feedback>& bands) {
    std::vector<float> importance(layer_.depth);
    for (const Feedback& band : bands) {
      for (size_t i = 0; i < band.order.size(); ++i)
        importance[band.first + band.order[i]] = band.importance[i];
    }
    const int64_t width = layer_.group_columns();
    std::vector<std::vector<float>> row_errors(CeilDiv(width, kPanelColumns));
    machine_.pool.ParallelFor(std::ssize(row_errors), [&](int64_t panel, int) {
      const int64_t first = panel * kPanelColumns;
      row_errors[panel] = RoundPanel(group * width + first, std::min<int64_t>(kPanelColumns, width - first),
                                     bands, importance);
    });
    for (const std::vector<float>& errors : row_errors) {
      for (int64_t row = 0; row < layer_.depth; ++row)
        channel_errors_[layer_.ChannelOf(group, row)] += errors[row];
    }
  }

  RoundedWeights Result() && {
    RoundedWeights result{
        format_, PackedCodes(std::move(codes_), format_), scales_, {}, std::move(channel_errors_)};
    if (format_.block_size == 0) {
      result.scales = scales_.Reshaped({layer_.columns});
      return result;
    }
    result.zero_points = PackedCodes(std::move(zero_points_), format_);
    if (has_half_scales_) result.scales = RoundedToFloat16(scales_);
    return result;
  }

 private:
  // Returns each row's squared error.
  std::vector<float> RoundPanel(int64_t first, int64_t count, const std::vector<Feedback>& bands,
                                std::span<const float> importance) {
    std::vector<Lanes> weights(layer_.depth), codes(layer_.depth);
    for (int64_t row = 0; row < layer_.depth; ++row) {
      for (int j = 0; j < count; ++j) weights[row][j] = weights_(row, first + j);
    }
    Lanes least{};
    if (!least_scales_.empty()) std::copy_n(&least_scales_[first], count, least.begin());
    std::vector<Grid> grids;
    for (int64_t row = 0; row < layer_.depth; row += block_rows_) {
      const int64_t rows = std::min(block_rows_, layer_.depth - row),
                    at = row / block_rows_ * layer_.columns + first;
      const Grid& grid = grids.emplace_back(
          BestGrid(std::span(weights).subspan(row, rows), importance.subspan(row, rows), least));
      std::copy_n(grid.scales.begin(), count, &scales_.mutable_values<float>()[at]);
      std::copy_n(grid.zero_points.begin(), count, &zero_points_.mutable_values<uint8_t>()[at]);
    }
    for (const Feedback& band : bands) RoundBand(band, weights, grids, codes);

    std::vector<float> row_errors(layer_.depth);
    uint8_t* stored = codes_.mutable_values<uint8_t>().data();
    for (int64_t row = 0; row < layer_.depth; ++row) {
      const Lanes errors = ErrorsOf(weights[row], codes[row], grids[row / block_rows_]);
      float sum = 0;
      for (int j = 0; j < count; ++j) {
        const int64_t index =
            keeps_layout_ ? weights_.IndexOf(row, first + j) : row * layer_.columns + first + j;
        stored[index] = static_cast<uint8_t>(static_cast<int>(codes[row][j]));
        sum += errors[j] * errors[j];
      }
      row_errors[row] = sum;
    }
    return row_errors;
  }

  Grid GridFor(const Lanes& lows, const Lanes& highs, const Lanes& least, float share) const {
    Grid grid{};
    const auto top = static_cast<float>(format_.highest);
    for (int j = 0; j < kPanelColumns; ++j) {
      const float span = format_.block_size ? highs[j] - lows[j] : std::max(highs[j], -lows[j]);
      const float scale = std::max({share * span / top, least[j], 0x1p-100f});
      grid.scales[j] = has_half_scales_ ? RoundToHalf(scale) : scale;
      if (format_.block_size == 0) continue;
      const float middle = (highs[j] + lows[j]) / 2 / grid.scales[j];
      grid.zero_points[j] = RoundToInteger(std::clamp(top / 2 - middle, 0.0f, top));
    }
    return grid;
  }

  Grid BestGrid(std::span<const Lanes> rows, std::span<const float> importance, const Lanes& least) const {
    Lanes lows{}, highs{}, least_errors;
    for (const Lanes& row : rows) {
      for (int j = 0; j < kPanelColumns; ++j) lows[j] = std::min(lows[j], row[j]);
      for (int j = 0; j < kPanelColumns; ++j) highs[j] = std::max(highs[j], row[j]);
    }
    Grid best = GridFor(lows, highs, least, 1);
    least_errors.fill(INFINITY);
    for (const float share : format_.highest == 15 ? std::span<const float>(kNarrowShares) : kByteShares) {
      const Grid grid = GridFor(lows, highs, least, share);
      Lanes sums{};
      for (size_t i = 0; i < rows.size(); ++i) {
        const Lanes errors = ErrorsOf(rows[i], CodesFor(rows[i], grid, format_), grid);
        for (int j = 0; j < kPanelColumns; ++j) sums[j] += importance[i] * errors[j] * errors[j];
      }
      for (int j = 0; j < kPanelColumns; ++j) {
        if (!(sums[j] < least_errors[j])) continue;
        least_errors[j] = sums[j], best.scales[j] = grid.scales[j], best.zero_points[j] = grid.zero_points[j];
      }
    }
    return best;
  }

  void RoundBand(const Feedback& band, std::span<const Lanes> weights, std::span<const Grid> grids,
                 std::span<Lanes> codes) const {
    const int64_t rows = std::ssize(band.order);
    const bool passes_on = !band.factor.empty();
    const Matrix factor{const_cast<float*>(band.factor.data()), rows, rows, rows};
    std::vector<Lanes> errors(rows), targets(kFeedbackRows);
    for (int64_t end = rows; end > 0; end -= kFeedbackRows) {
      const int64_t begin = std::max<int64_t>(end - kFeedbackRows, 0);
      for (int64_t i = begin; i < end; ++i) targets[i - begin] = weights[band.first + band.order[i]];
      if (passes_on && end < rows) {
        AddProduct(machine_.target, AsMatrix(std::span(targets).first(end - begin)), 1,
                   factor.Part(begin, end, end - begin, rows - end),
                   AsMatrix(std::span(errors).subspan(end)));
      }
      for (int64_t i = end - 1; i >= begin; --i) {
        Lanes target = targets[i - begin];
        for (int64_t later = i + 1; passes_on && later < end; ++later) {
          const float share = factor[i][later];
          for (int j = 0; j < kPanelColumns; ++j) target[j] += share * errors[later][j];
        }
        const int64_t row = band.first + band.order[i];
        const Grid& grid = grids[row / block_rows_];
        codes[row] = CodesFor(target, grid, format_);
        errors[i] = ErrorsOf(weights[row], codes[row], grid);
      }
    }
  }

  Machine& machine_;
  const Layer& layer_;
  const WeightFormat format_;
  const std::span<const float> least_scales_;
  const WeightReader weights_;
  const int64_t block_rows_;
  const bool keeps_layout_;
  bool has_half_scales_ = false;
  Tensor codes_, scales_, zero_points_;  // A byte for each code.
  std::vector<double> channel_errors_;
};

std::vector<Feedback> WithoutFeedback(const Layer& layer) {
  Feedback band{0, std::vector<int64_t>(layer.depth), {}, std::vector<float>(layer.depth, 1)};
  std::iota(band.order.begin(), band.order.end(), 0);
  return {std::move(band)};
}

}  // namespace

WeightFormat WeightFormat::For(const Layer& layer, Precision precision, const PrecisionOptions& options) {
  if (precision == Precision::kInt4) return {0, 15, options.block_size};
  if (options.precision == Precision::kInt8Weights && layer.kind == LayerKind::kProduct &&
      layer.lookups.empty())
    return {0, 255, options.block_size};
  const bool may_saturate = precision != Precision::kInt8Weights && !options.full_range;
  return may_saturate ? WeightFormat{-64, 64} : WeightFormat{};
}

RoundedWeights RoundWeights(Machine& machine, const Layer& layer, const WeightFormat& format,
                            const Moments* moments, std::span<const float> least_scales) {
  LayerRounding rounding(machine, layer, format, least_scales);
  for (int64_t group = 0; group < layer.groups; ++group)
    rounding.RoundGroup(
        group, moments && !moments->empty() ? moments->FeedbackOf(machine, group) : WithoutFeedback(layer));
  layer.weights->constant.ReleasePages();
  return std::move(rounding).Result();
}

std::vector<double> ChannelEnergies(const Layer& layer) {
  const WeightReader weights(layer);
  std::vector<double> energies(layer.input_channels());
  for (int64_t group = 0; group < layer.groups; ++group) {
    const int64_t end = (group + 1) * layer.group_columns();
    for (int64_t first = group * layer.group_columns(); first < end; first += kPanelColumns) {
      for (int64_t row = 0; row < layer.depth; ++row) {
        double sum = 0;
        for (int64_t j = first; j < std::min(first + kPanelColumns, end); ++j)
          sum += weights(row, j) * weights(row, j);
        energies[layer.ChannelOf(group, row)] += sum;
      }
    }
  }
  layer.weights->constant.ReleasePages();
  return energies;
}

Tensor ScaledWeights(const Layer& layer, std::span<const float> rows, std::span<const float> columns) {
  const WeightReader weights(layer);
  Tensor scaled(ElementType::kFloat32, layer.weights->constant.dims());
  float* next = scaled.mutable_values<float>().data();
  if (layer.is_transposed) {
    for (int64_t column = 0; column < layer.columns; ++column) {
      const float* factors = &rows[column / layer.group_columns() * layer.depth];
      for (int64_t row = 0; row < layer.depth; ++row)
        *next++ = weights(row, column) * factors[row] * columns[column];
    }
  } else {
    for (int64_t row = 0; row < layer.depth; ++row) {
      for (int64_t column = 0; column < layer.columns; ++column)
        *next++ = weights(row, column) * rows[row] * columns[column];
    }
  }
  layer.weights->constant.ReleasePages();
  return scaled;
}

Tensor RoundedToFloat16(const Tensor& tensor) {
  Tensor half(ElementType::kFloat16, tensor.dims());
  const std::byte* next = tensor.bytes().data();
  for (uint16_t& bits : half.mutable_values<uint16_t>()) {
    float value;
    std::memcpy(&value, std::exchange(next, next + sizeof value), sizeof value);
    bits = ToFloat16(value);
  }
  tensor.ReleasePages();
  return half;
}

}  // namespace graphweld::precision
