// NonMaxSuppression, and pooling over regions of interest.
#include "ops/nn/detection.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <string>

#include "ops/nn/operands.h"
#include "ops/nn/sampling.h"
#include "ops/schema/families.h"
#include "support/error.h"

namespace graphweld {
namespace {

constexpr double kLowest = -std::numeric_limits<double>::infinity();

// In single precision, which decides overlaps that equal the threshold.
struct Box {
  std::array<float, 2> low, high;
  float Area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

Box BoxAt(const Tensor& boxes, int64_t index, bool centred) {
  Box box{};
  for (int axis = 0; axis < 2; ++axis) {
    const auto a = static_cast<float>(boxes.DoubleAt(4 * index + axis));
    const auto b = static_cast<float>(boxes.DoubleAt(4 * index + axis + 2));
    box.low[axis] = centred ? a - b / 2 : std::min(a, b);
    box.high[axis] = centred ? a + b / 2 : std::max(a, b);
  }
  return box;
}

float IntersectionOverUnion(const Box& a, const Box& b) {
  float common = 1;
  for (int axis = 0; axis < 2; ++axis) {
    common *= std::max(0.0F, std::min(a.high[axis], b.high[axis]) - std::max(a.low[axis], b.low[axis]));
  }
  return common > 0 ? common / (a.Area() + b.Area() - common) : 0;
}

void InferNonMaxSuppression(Inference& op) {
  const Shape boxes = ShapeOfRank(op, 0, 3), scores = ShapeOfRank(op, 1, 3);
  Agree(boxes[0], scores[0], "the batches of the boxes and the scores");
  Agree(boxes[1], scores[2], "the numbers of boxes and of scores");
  Agree(boxes[2], 4, "a box's coordinates and those needed");
  op.Set(0, ElementType::kInt64, Shape{Expr::Unknown(), 3});
}

void EvaluateNonMaxSuppression(Evaluation& op) {
  op.InferredTypes();  // Checks the shapes.
  const Tensor& scores = op.input(1);
  const int64_t classes = scores.dims()[1], count = scores.dims()[2];
  const int64_t limit = op.FindInt("max_output_boxes_per_class").value_or(0);
  const double most_overlap = op.FindFloat("iou_threshold").value_or(0);
  const double least_score = op.FindFloat("score_threshold").value_or(kLowest);
  const bool centred = op.Int("center_point_box") != 0;
  Dims selected;
  for (int64_t row = 0; row * count < scores.size(); ++row) {
    std::vector<std::pair<double, int64_t>> candidates;  // Best first, and among equals the earliest.
    for (int64_t i = 0; i < count; ++i) {
      if (const double score = scores.DoubleAt(row * count + i); score > least_score)
        candidates.emplace_back(-score, i);
    }
    std::ranges::sort(candidates);
    std::vector<Box> kept;
    for (size_t i = 0; i < candidates.size() && std::ssize(kept) < limit; ++i) {
      const Box box = BoxAt(op.input(0), row / classes * count + candidates[i].second, centred);
      const auto suppresses = [&](const Box& other) {
        return IntersectionOverUnion(box, other) > most_overlap;
      };
      if (std::ranges::any_of(kept, suppresses)) continue;
      kept.push_back(box);
      selected.insert(selected.end(), {row / classes, row % classes, candidates[i].second});
    }
  }
  op.Set(0, Tensor::FromInts(ElementType::kInt64, {std::ssize(selected) / 3, 3}, selected));
}

void InferRoiPool(Inference& op) {
  const bool aligns = op.node().op == "RoiAlign";
  const Shape x = ShapeOfRank(op, 0, 4), regions = ShapeOfRank(op, 1, 2);
  Agree(regions[1], aligns ? 4 : 5, "a region's coordinates and those needed");
  const Dims bins = aligns ? Dims{op.Int("output_height"), op.Int("output_width")} : op.Ints("pooled_shape");
  Require(bins.size() == 2 && bins[0] > 0 && bins[1] > 0, "a region needs a positive height and width");
  const Expr count =
      aligns ? Agree(regions[0], ShapeOfRank(op, 2, 1)[0], "the regions and their indices") : regions[0];
  op.Set(0, op.input(0).element, Shape{count, x[1], bins[0], bins[1]});
}

// The first channel of the image that a region lies in.
int64_t FirstPlane(const Dims& dims, int64_t image) {
  Require(image >= 0 && image < dims[0], "the batch has no image ", image);
  return image * dims[1];
}

// A region's corner along the height (axis 0) or the width. Regions are stored as x1, y1, x2, y2.
double StoredCorner(const Evaluation& op, int64_t region, int axis, bool far) {
  const Tensor& regions = op.input(1);
  return regions.DoubleAt((region + 1) * regions.dims()[1] - (far ? 1 : 3) - axis);
}

double CornerInPixels(double stored, double scale) {
  const double corner = stored * scale;
  Require(std::abs(corner) <= kMaxDimension, "a region has the corner ", corner);
  return corner;
}

double Corner(const Evaluation& op, int64_t region, int axis, bool far) {
  return CornerInPixels(StoredCorner(op, region, axis, far), op.Float("spatial_scale"));
}

// For each bin along an axis, the coordinates at which it is sampled.
std::vector<std::vector<double>> SamplePositions(const Evaluation& op, int64_t region, int axis,
                                                 int64_t bins) {
  const RegionAxis along = RoiSampling(op).Along(StoredCorner(op, region, axis, false),
                                                 StoredCorner(op, region, axis, true), bins);
  std::vector<std::vector<double>> positions(bins);
  for (int64_t bin = 0; bin < bins; ++bin) {
    for (int i = 0; i < along.samples; ++i) positions[bin].push_back(along.SampleAt(bin, i));
  }
  return positions;
}

// The bilinear taps of a bin's samples. A sample more than a pixel outside the image weighs nothing.
std::vector<WeightedPixel> BinPixels(std::span<const double> ys, std::span<const double> xs,
                                     std::span<const int64_t> lengths) {
  std::vector<WeightedPixel> pixels;
  const auto height = static_cast<double>(lengths[0]), width = static_cast<double>(lengths[1]);
  for (double y : ys) {
    for (double x : xs) {
      const bool inside = y >= -1 && y <= height && x >= -1 && x <= width;
      const std::array point = {std::clamp(y, 0.0, height - 1), std::clamp(x, 0.0, width - 1)};
      for (const WeightedPixel& pixel : PixelsAt(point, lengths, Interpolation::kLinear, Outside::kBorder)) {
        pixels.push_back({pixel.offset, inside ? pixel.weight : 0});
      }
    }
  }
  return pixels;
}

// In mode "max" ONNX takes the largest weighted tap, not the largest sample.
void EvaluateRoiAlign(Evaluation& op) {
  Tensor y(op.input(0).type(), op.InferredDims());
  const Dims &dims = op.input(0).dims(), &bins = y.dims();
  Require(dims[2] > 0 && dims[3] > 0, "the image is empty");
  const bool averages = RoiSampling(op).averages;
  const std::vector<double> x = op.input(0).ToDoubles();
  for (int64_t region = 0; region < bins[0]; ++region) {
    const auto ys = SamplePositions(op, region, 0, bins[2]), xs = SamplePositions(op, region, 1, bins[3]);
    const int64_t first = FirstPlane(dims, op.input(2).IntAt(region));
    for (int64_t bin = 0; bin < bins[2] * bins[3]; ++bin) {
      const auto pixels = BinPixels(ys[bin / bins[3]], xs[bin % bins[3]], std::span(dims).subspan(2));
      for (int64_t c = 0; c < dims[1] && !pixels.empty(); ++c) {
        const double* plane = &x[(first + c) * dims[2] * dims[3]];
        double largest = kLowest;
        for (const WeightedPixel& pixel : pixels)
          largest = std::max(largest, pixel.weight * plane[pixel.offset]);
        const auto samples = static_cast<double>(ys[0].size() * xs[0].size());
        y.SetDouble((region * dims[1] + c) * bins[2] * bins[3] + bin,
                    averages ? WeightedSum(pixels, plane) / samples : largest);
      }
    }
  }
  op.Set(0, y);
}

// The pixels [first, second) of a bin along an axis.
std::pair<int64_t, int64_t> BinRange(const Evaluation& op, int64_t region, int axis, int64_t bin,
                                     int64_t bins) {
  const int64_t start = std::llround(Corner(op, region, axis, false));
  const int64_t extent = std::max<int64_t>(1, std::llround(Corner(op, region, axis, true)) - start + 1);
  const float size = static_cast<float>(extent) / static_cast<float>(bins);
  const auto pixel = [&](float at) {
    return std::clamp<int64_t>(start + static_cast<int64_t>(at), 0, op.input(0).dims()[2 + axis]);
  };
  return {pixel(std::floor(static_cast<float>(bin) * size)),
          pixel(std::ceil(static_cast<float>(bin + 1) * size))};
}

void EvaluateMaxRoiPool(Evaluation& op) {
  const Tensor& x = op.input(0);
  Tensor y(x.type(), op.InferredDims());
  const Dims &dims = x.dims(), &bins = y.dims();
  for (int64_t at = 0; at < bins[0] * bins[2] * bins[3]; ++at) {
    const int64_t region = at / (bins[2] * bins[3]), bin = at % (bins[2] * bins[3]);
    const auto [top, bottom] = BinRange(op, region, 0, bin / bins[3], bins[2]);
    const auto [left, right] = BinRange(op, region, 1, bin % bins[3], bins[3]);
    const int64_t first = FirstPlane(dims, op.input(1).IntAt(5 * region));
    for (int64_t c = 0; c < dims[1] && top < bottom && left < right; ++c) {
      double largest = kLowest;
      for (int64_t row = (first + c) * dims[2] + top; row < (first + c) * dims[2] + bottom; ++row) {
        for (int64_t column = left; column < right; ++column)
          largest = std::max(largest, x.DoubleAt(row * dims[3] + column));
      }
      y.SetDouble((region * dims[1] + c) * bins[2] * bins[3] + bin, largest);
    }
  }
  op.Set(0, y);
}

constexpr Operator kDetectionOperators[] = {
    {"MaxRoiPool", 0, InferRoiPool, EvaluateMaxRoiPool},
    {"NonMaxSuppression", 0, InferNonMaxSuppression, EvaluateNonMaxSuppression},
    {"RoiAlign", 0, InferRoiPool, EvaluateRoiAlign},
};

}  // namespace

RoiSampling::RoiSampling(const Op& op)
    : scale(op.Float("spatial_scale")),
      ratio(op.Int("sampling_ratio")),
      half_pixel(op.String("coordinate_transformation_mode") == "half_pixel"),
      averages(op.String("mode") == "avg") {
  Require(averages || op.String("mode") == "max", "unknown mode '", op.String("mode"), "'");
}

RegionAxis RoiSampling::Along(double near, double far, int64_t bins) const {
  const double start = CornerInPixels(near, scale), extent = CornerInPixels(far, scale) - start;
  const double size = (half_pixel ? extent : std::max(extent, 1.0)) / static_cast<double>(bins);
  const double samples = ratio > 0 ? static_cast<double>(ratio) : std::ceil(static_cast<float>(size));
  if (samples > kMostBinSamples)
    Fail(ErrorKind::kLimit, "a bin has more than ", kMostBinSamples, " samples along an axis");
  return {start - (half_pixel ? 0.5 : 0), size, static_cast<int>(std::max(samples, 0.0))};
}

OperatorFamily DetectionOperators() { return kDetectionOperators; }

}  // namespace graphweld
