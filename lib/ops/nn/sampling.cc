// GridSample, AffineGrid and DeformConv.
#include "ops/nn/sampling.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "ops/infer/tracking.h"
#include "ops/nn/arithmetic.h"
#include "ops/nn/convolution.h"
#include "ops/nn/operands.h"
#include "ops/nn/window.h"
#include "ops/reference/broadcast.h"
#include "ops/reference/copy.h"
#include "ops/schema/families.h"
#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

// The pixel that stands at a position; -1 for a zero.
int64_t PixelOf(int64_t position, int64_t length, Outside outside) {
  if (position >= 0 && position < length) return position;
  if (outside == Outside::kZeros || length == 0) return -1;
  if (outside == Outside::kBorder || length == 1) return std::clamp<int64_t>(position, 0, length - 1);
  const bool at_edges = outside == Outside::kMirrorAtEdges;
  const int64_t period = at_edges ? 2 * length : 2 * length - 2;
  const int64_t phase = (position % period + period) % period;
  return phase < length ? phase : period - phase - at_edges;
}

void InferGridSample(Inference& op) {
  const int rank = std::max(op.input(0).rank(), op.input(1).rank());
  if (rank < 0) return op.Set(0, op.input(0).element, std::nullopt);
  Require(rank >= 3, "the input needs a batch, a channel and a spatial axis");
  const Shape x = ShapeOfRank(op, 0, rank), grid = ShapeOfRank(op, 1, rank);
  Agree(grid.back(), rank - 2, "the grid's coordinates and the spatial axes");
  Shape shape = {Agree(x[0], grid[0], "the batches of the input and the grid"), x[1]};
  shape.insert(shape.end(), grid.begin() + 1, grid.end() - 1);
  op.Set(0, op.input(0).element, shape);
}

Interpolation InterpolationOf(const Op& op) {
  const std::string mode = op.String("mode");
  if (mode == "linear" || mode == "bilinear") return Interpolation::kLinear;
  if (mode == "cubic" || mode == "bicubic") return Interpolation::kCubic;
  Require(mode == "nearest", "unknown mode '", mode, "'");
  return Interpolation::kNearest;
}

Outside OutsideOf(const Op& op) {
  const std::string mode = op.String("padding_mode");
  if (mode == "zeros") return Outside::kZeros;
  if (mode == "border") return Outside::kBorder;
  Require(mode == "reflection", "unknown padding_mode '", mode, "'");
  return op.Int("align_corners") != 0 ? Outside::kMirrorAtCentres : Outside::kMirrorAtEdges;
}

void EvaluateGridSample(Evaluation& op) {
  Tensor y(op.input(0).type(), op.InferredDims());
  const std::span<const int64_t> lengths = std::span(op.input(0).dims()).subspan(2);
  const int64_t channels = y.dims()[1], plane = CheckedProduct(lengths),
                points = CheckedProduct(std::span(y.dims()).subspan(2));
  const GridSampling sampling(op);
  const std::vector<double> x = op.input(0).ToDoubles();
  std::vector<double> point(lengths.size());
  for (int64_t p = 0; p < y.dims()[0] * points; ++p) {
    for (size_t axis = 0; axis < lengths.size(); ++axis) {
      // The grid lists the last axis first. Coordinates are rounded to its type, which decides the nearest
      // pixel.
      const double stored =
          op.input(1).DoubleAt((p + 1) * std::ssize(lengths) - 1 - static_cast<int64_t>(axis));
      point[axis] = sampling.Coordinate(stored, lengths[axis]);
      if (op.input(1).type() != ElementType::kFloat64) point[axis] = static_cast<float>(point[axis]);
    }
    const std::vector<WeightedPixel> pixels =
        PixelsAt(point, lengths, sampling.interpolation, sampling.outside);
    for (int64_t c = p / points * channels; c < (p / points + 1) * channels; ++c) {
      y.SetDouble(c * points + p % points, WeightedSum(pixels, x.data() + c * plane));
    }
  }
  op.Set(0, y);
}

void InferAffineGrid(Inference& op) {
  std::optional<Shape> shape = ShapeSpelledBy(op.input(1));
  if (shape) {
    Require(shape->size() == 4 || shape->size() == 5, "size needs 4 or 5 entries");
    shape->erase(shape->begin() + 1);
    shape->emplace_back(std::ssize(*shape) - 1);
  }
  op.Set(0, op.input(0).element, shape);
}

void EvaluateAffineGrid(Evaluation& op) {
  const Tensor& theta = op.input(0);
  Tensor grid(theta.type(), op.InferredDims());
  const int64_t rank = grid.dims().back();
  Require(theta.dims() == Dims{grid.dims()[0], rank, rank + 1}, "theta does not fit size");
  const Dims dims(grid.dims().begin(), grid.dims().end() - 1);
  const bool align_corners = op.Int("align_corners") != 0;
  Dims index(dims.size());
  for (int64_t at = 0; at < grid.size(); NextIndex(index, dims)) {
    for (int64_t row = index[0] * rank; row < (index[0] + 1) * rank; ++row) {
      double sum = theta.DoubleAt(row * (rank + 1) + rank);
      for (int64_t column = 0; column < rank; ++column) {
        const auto position = static_cast<double>(index[rank - column]),
                   length = static_cast<double>(dims[rank - column]);
        const double share = align_corners ? position / std::max(1.0, length - 1) : (position + 0.5) / length;
        sum += theta.DoubleAt(row * (rank + 1) + column) * (2 * share - 1);
      }
      grid.SetDouble(at++, sum);
    }
  }
  op.Set(0, grid);
}

void InferDeformConv(Inference& op) { op.Set(0, op.input(0).element, ConvolutionShape(op, 1)); }

// The displaced and masked samples of one image, as [channels, taps, output pixels].
std::vector<double> DeformedColumns(const Evaluation& op, const SlidingWindow& window, int64_t image) {
  const WindowSizes sizes(window);
  const Dims& dims = op.input(0).dims();
  const int64_t groups = op.Int("offset_group"), channels = dims[1] / groups, rank = std::ssize(window);
  const std::vector<double> x = Sliced(op.input(0), 0, image, 1).ToDoubles();
  std::vector<double> columns = ZeroDoubles({dims[1], sizes.taps, sizes.output}), point(rank);
  for (int64_t at = 0; at < groups * sizes.taps * sizes.output; ++at) {
    const int64_t pixel = at % sizes.output, tap = at / sizes.output % sizes.taps,
                  group = at / sizes.output / sizes.taps;
    const int64_t plane = (image * groups + group) * sizes.taps + tap;
    for (int64_t axis = rank - 1, o = pixel, t = tap; axis >= 0; --axis) {
      const SlidingAxis& slide = window[axis];
      point[axis] = static_cast<double>(o % slide.output * slide.stride - slide.pad_before +
                                        t % slide.taps * slide.dilation) +
                    op.input(2).DoubleAt((plane * rank + axis) * sizes.output + pixel);
      o /= slide.output;
      t /= slide.taps;
    }
    const double mask = op.HasInput(4) ? op.input(4).DoubleAt(plane * sizes.output + pixel) : 1;
    const auto pixels = PixelsAt(point, std::span(dims).subspan(2), Interpolation::kLinear, Outside::kZeros);
    for (int64_t c = group * channels; c < (group + 1) * channels; ++c) {
      columns[(c * sizes.taps + tap) * sizes.output + pixel] =
          mask * WeightedSum(pixels, x.data() + c * sizes.input);
    }
  }
  return columns;
}

void EvaluateDeformConv(Evaluation& op) {
  const Dims dims = op.InferredDims();
  const SlidingWindow window = WindowOf(op, op.input(0).dims(), op.input(1).dims());
  const WindowSizes sizes(window);
  const int64_t offset_groups = op.Int("offset_group"), groups = op.Int("group"), filters = dims[1] / groups;
  Require(offset_groups > 0 && op.input(0).dims()[1] % offset_groups == 0,
          "offset_group does not divide the channels");
  Dims wanted = dims;
  wanted[1] = CheckedMultiply(offset_groups, sizes.taps);
  Require(!op.HasInput(4) || op.input(4).dims() == wanted, "mask needs the shape ", ListText(wanted));
  wanted[1] *= std::ssize(window);
  Require(op.input(2).dims() == wanted, "offset needs the shape ", ListText(wanted));
  const int64_t depth = op.input(1).dims()[1] * sizes.taps;
  const std::vector<double> w = op.input(1).ToDoubles(), bias = DoublesOrZeros(op, 3, dims[1]);
  std::vector<double> y = ZeroDoubles(dims);
  for (int64_t at = 0; at < std::ssize(y); ++at) y[at] = bias[at / sizes.output % dims[1]];
  for (int64_t image = 0; image < dims[0]; ++image) {
    const std::vector<double> columns = DeformedColumns(op, window, image);
    for (int64_t group = 0; group < groups; ++group) {
      MultiplyAdd(filters, sizes.output, depth, {w.data() + group * filters * depth, depth},
                  {columns.data() + group * depth * sizes.output, sizes.output},
                  y.data() + (image * groups + group) * filters * sizes.output, sizes.output);
    }
  }
  op.Set(0, Tensor::FromDoubles(op.input(0).type(), dims, y));
}

std::optional<double> DeformConvFlops(const Op& op) { return ConvolutionFlops(op, 1, op.HasInput(3)); }

constexpr Operator kSamplingOperators[] = {
    {"AffineGrid", 0, InferAffineGrid, EvaluateAffineGrid, FlopsPerElement<4>},
    {"DeformConv", 0, InferDeformConv, EvaluateDeformConv, DeformConvFlops},
    {"GridSample", 0, InferGridSample, EvaluateGridSample, FlopsPerElement<8>},
};

}  // namespace

GridSampling::GridSampling(const Op& op)
    : interpolation(InterpolationOf(op)),
      outside(OutsideOf(op)),
      align_corners(op.Int("align_corners") != 0) {}

AxisSamples SamplesAt(double x, int64_t length, Interpolation interpolation, Outside outside) {
  constexpr double kFar = 1e15;  // Beyond any image, and still an integer's size.
  const int64_t taps = interpolation == Interpolation::kNearest  ? 1
                       : interpolation == Interpolation::kLinear ? 2
                                                                 : 4;
  x = std::isnan(x) ? -kFar : std::clamp(x, -kFar, kFar);
  const int64_t first = taps == 1 ? static_cast<int64_t>(std::nearbyint(x))
                                  : static_cast<int64_t>(std::floor(x)) + 1 - taps / 2;
  AxisSamples samples;
  for (int64_t position = first; position < first + taps; ++position) {
    const int64_t at = PixelOf(position, length, outside);
    if (at < 0) continue;
    const double distance = std::abs(static_cast<double>(position) - x);
    samples.storage[samples.count++] = {at, taps == 1   ? 1
                                            : taps == 2 ? 1 - distance
                                                        : CubicWeight(distance, -0.75)};
  }
  return samples;
}

std::vector<WeightedPixel> PixelsAt(std::span<const double> point, std::span<const int64_t> lengths,
                                    Interpolation interpolation, Outside outside) {
  std::vector<WeightedPixel> pixels = {{0, 1}}, spread;
  for (size_t axis = 0; axis < lengths.size(); ++axis) {
    const AxisSamples samples = SamplesAt(point[axis], lengths[axis], interpolation, outside);
    spread.clear();
    for (const auto& [at, weight] : samples.pixels()) {
      for (const WeightedPixel& pixel : pixels)
        spread.push_back({pixel.offset * lengths[axis] + at, pixel.weight * weight});
    }
    pixels.swap(spread);
  }
  return pixels;
}

double WeightedSum(std::span<const WeightedPixel> pixels, const double* plane) {
  double sum = 0;
  for (const WeightedPixel& pixel : pixels) sum += pixel.weight * plane[pixel.offset];
  return sum;
}

OperatorFamily SamplingOperators() { return kSamplingOperators; }

}  // namespace graphweld
