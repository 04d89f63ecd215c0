// Conv and ConvTranspose as matrix products over blocks of windows, and Col2Im.
#include "ops/nn/convolution.h"

#include <algorithm>

#include "ops/nn/arithmetic.h"
#include "ops/nn/operands.h"
#include "ops/nn/window.h"
#include "ops/reference/blocks.h"
#include "ops/schema/families.h"
#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

constexpr int64_t kWindowsPerBlock = 64;

// Calls visit(first, count, offsets) for blocks of windows; `offsets` is [taps, count].
template <typename Visit>
void ForEachBlock(const SlidingWindow& window, const Visit& visit) {
  const WindowSizes sizes(window);
  Dims taps, offsets;
  for (int64_t first = 0; first < sizes.output; first += kWindowsPerBlock) {
    const int64_t count = std::min(kWindowsPerBlock, sizes.output - first);
    offsets.resize(sizes.taps * count);
    for (int64_t i = 0; i < count; ++i) {
      TapOffsets(window, first + i, taps);
      for (int64_t tap = 0; tap < sizes.taps; ++tap) offsets[tap * count + i] = taps[tap];
    }
    visit(first, count, offsets);
  }
}

Tensor FilledWithBias(int64_t images, std::span<const double> bias, const SlidingWindow& window) {
  Dims dims = {images, static_cast<int64_t>(bias.size())};
  for (const SlidingAxis& axis : window) dims.push_back(axis.output);
  Tensor result(ElementType::kFloat64, dims);
  const std::span<double> y = result.mutable_values<double>();
  const int64_t pixels = WindowSizes(window).output;
  for (int64_t at = 0; at < result.size(); at += pixels)
    std::fill_n(&y[at], pixels, bias[at / pixels % dims[1]]);
  return result;
}

void InferConv(Inference& op) { op.Set(0, op.input(0).element, ConvolutionShape(op, 1)); }

void EvaluateConv(Evaluation& op) {
  const std::vector<double> bias = DoublesOrZeros(op, 2, op.InferredDims()[1]);
  op.Set(0, Converted(Convolve(op, op.input(0), op.input(1), bias), op.input(0).type()));
}

void EvaluateConvTranspose(Evaluation& op) {
  const int64_t all_filters = op.InferredDims()[1], groups = op.Int("group");
  const Dims &x_dims = op.input(0).dims(), &w_dims = op.input(1).dims();
  const SlidingWindow window = WindowOf(op, x_dims, w_dims);
  const WindowSizes sizes(window);
  const std::vector<double> x = op.input(0).ToDoubles(), w = op.input(1).ToDoubles();
  Tensor result = FilledWithBias(x_dims[0], DoublesOrZeros(op, 2, all_filters), window);
  const int64_t channels = x_dims[1] / groups, filters = w_dims[1], rows = filters * sizes.taps;
  std::vector<double> columns = ZeroDoubles({rows, kWindowsPerBlock});
  double* y = result.mutable_values<double>().data();
  ForEachBlock(Reversed(window), [&](int64_t first, int64_t count, const Dims& offsets) {
    for (int64_t part = 0; part < x_dims[0] * groups; ++part) {
      std::ranges::fill(columns, 0);
      MultiplyAdd(rows, count, channels, {w.data() + part % groups * channels * rows, 1, rows},
                  {x.data() + part * channels * sizes.input + first, sizes.input}, columns.data(), count);
      const double* column = columns.data();
      for (int64_t filter = part * filters; filter < (part + 1) * filters; ++filter) {
        for (int64_t offset : offsets) {
          if (offset >= 0) y[filter * sizes.output + offset] += *column;
          ++column;
        }
      }
    }
  });
  op.Set(0, Converted(result, op.input(0).type()));
}

std::optional<double> ConvFlops(const Op& op) { return ConvolutionFlops(op, 1, op.HasInput(2)); }

std::optional<double> ConvTransposeFlops(const Op& op) {
  const std::optional<std::vector<Dims>> dims = StaticOperandDims(op);
  const std::optional<double> bias = FlopsPerOutput(op, op.HasInput(2));
  if (!dims || !bias || (*dims)[1].empty()) return std::nullopt;
  return *bias + 2 * static_cast<double>(CheckedProduct((*dims)[0])) *
                     static_cast<double>(CheckedProduct(std::span((*dims)[1]).subspan(1)));
}

void InferCol2Im(Inference& op) {
  const Shape columns = ShapeOfRank(op, 0, 3);
  const std::optional<Shape> image = op.FindExprs("image_shape"), block = op.FindExprs("block_shape");
  if (!image || !block) return;
  Require(Product(*block) != 0, "block_shape holds a zero");
  Shape shape = {columns[0], FloorDiv(columns[1], Product(*block))};
  shape.insert(shape.end(), image->begin(), image->end());
  op.Set(0, op.input(0).element, shape);
}

void EvaluateCol2Im(Evaluation& op) {
  const Dims dims = op.InferredDims();
  std::vector<double> y = ZeroDoubles(dims);
  const SlidingWindow window = WindowOf(op, dims);
  const WindowSizes sizes(window);
  const Dims wanted = {dims[0], dims[1] * sizes.taps, sizes.output};
  Require(op.input(0).dims() == wanted, "the columns have shape ", ListText(op.input(0).dims()), " where ",
          ListText(wanted), " is needed");
  Dims offsets;
  for (int64_t position = 0; position < sizes.output && !y.empty(); ++position) {
    TapOffsets(window, position, offsets);
    for (int64_t row = 0; row < wanted[0] * wanted[1]; ++row) {
      const int64_t offset = offsets[row % sizes.taps];
      if (offset >= 0)
        y[row / sizes.taps * sizes.input + offset] += op.input(0).DoubleAt(row * sizes.output + position);
    }
  }
  op.Set(0, Tensor::FromDoubles(op.input(0).type(), dims, y));
}

constexpr Operator kConvolutionOperators[] = {
    {"CausalConvWithState"},
    {"Col2Im", 0, InferCol2Im, EvaluateCol2Im},
    {"Conv", 0, InferConv, EvaluateConv, ConvFlops},
    {"ConvTranspose", 0, InferConv, EvaluateConvTranspose, ConvTransposeFlops},
};

}  // namespace

std::optional<Shape> ConvolutionShape(const Inference& op, int weights) {
  const int rank = std::max(op.input(0).rank(), op.input(weights).rank());
  if (rank < 0) return std::nullopt;
  Require(rank >= 3, "the input needs a batch, a channel and a spatial axis");
  const Shape x = ShapeOfRank(op, 0, rank), w = ShapeOfRank(op, weights, rank);
  const bool transposed = op.node().op == "ConvTranspose";
  const int64_t groups = op.Int("group");
  Require(groups >= 1, "group must be positive");
  Agree(x[1], transposed ? w[0] : w[1] * groups, "the channels of the input and of the weights");
  Shape shape = {x[0], transposed ? w[1] * groups : w[0]};
  std::optional<Dims> kernel = ToConstants(std::span(w).subspan(2));
  if (!kernel) kernel = op.FindInts("kernel_shape");
  if (kernel) {
    // No runtime convolves an image that is smaller than the filter, so an open length is at least 1.
    for (const Expr& length : WindowOutputs(op, std::span(x).subspan(2), *kernel)) {
      Require(transposed || length != 0, "the image is empty");
      shape.push_back(length.is_constant() || transposed ? length : Max(length, 1));
    }
  }
  while (shape.size() < rank) shape.push_back(Expr::Unknown());
  return shape;
}

std::optional<double> ConvolutionFlops(const Op& op, int weights, bool biased) {
  const std::optional<Dims> dims = op.node().input(weights)->type.StaticDims();
  if (!dims || dims->empty()) return std::nullopt;
  return FlopsPerOutput(op, 2 * static_cast<double>(CheckedProduct(std::span(*dims).subspan(1))) + biased);
}

Tensor Convolve(const Op& op, const Tensor& x, const Tensor& weights, std::span<const double> bias) {
  const SlidingWindow window = WindowOf(op, x.dims(), weights.dims());
  const WindowSizes sizes(window);
  const int64_t groups = op.Int("group"), channels = weights.dims()[1], filters = weights.dims()[0] / groups;
  const int64_t depth = channels * sizes.taps;
  const std::vector<double> image = x.ToDoubles(), w = weights.ToDoubles();
  Tensor result = FilledWithBias(x.dims()[0], bias, window);
  if (result.size() == 0) return result;
  std::vector<double> columns = ZeroDoubles({depth, kWindowsPerBlock});
  double* y = result.mutable_values<double>().data();
  ForEachBlock(window, [&](int64_t first, int64_t count, const Dims& offsets) {
    for (int64_t part = 0; part < x.dims()[0] * groups; ++part) {
      double* column = columns.data();
      for (int64_t channel = part * channels; channel < (part + 1) * channels; ++channel) {
        const double* plane = image.data() + channel * sizes.input;
        for (int64_t offset : offsets) *column++ = offset >= 0 ? plane[offset] : 0;
      }
      MultiplyAdd(filters, count, depth, {w.data() + part % groups * filters * depth, depth},
                  {columns.data(), count}, y + part * filters * sizes.output + first, sizes.output);
    }
  });
  return result;
}

OperatorFamily ConvolutionOperators() { return kConvolutionOperators; }

}  // namespace graphweld
