// The pools, global ones too, and MaxUnpool.
#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/nn/operands.h"
#include "ops/nn/window.h"
#include "ops/reference/broadcast.h"
#include "ops/reference/copy.h"
#include "ops/schema/families.h"
#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

void InferPool(Inference& op) {
  const std::optional<Dims> kernel = op.FindInts("kernel_shape");
  const int rank = kernel ? static_cast<int>(kernel->size()) + 2 : op.input(0).rank();
  if (rank < 0) return op.Set(0, op.input(0).element, std::nullopt);
  Require(rank >= 2, "the input needs a batch and a channel axis");
  Shape shape = ShapeOfRank(op, 0, rank);
  const std::span<Expr> lengths = std::span(shape).subspan(2);
  std::ranges::copy(kernel ? WindowOutputs(op, lengths, *kernel) : Shape(lengths.size(), 1), lengths.begin());
  op.Set(0, op.input(0).element, shape);
  op.Set(1, ElementType::kInt64, shape);
}

// One window of one channel.
struct Taps {
  const double* plane;
  std::span<const int64_t> offsets;  // See TapOffsets.
  int64_t plane_offset;              // In the input.
  int64_t output_offset;
};

void Pool(Evaluation& op, const std::function<double(const Taps&)>& reduce) {
  const Tensor& input = op.input(0);
  Tensor result(input.type(), op.InferredDims());
  const SlidingWindow window = WindowOf(op, input.dims());
  const WindowSizes sizes(window);
  const std::vector<double> x = input.ToDoubles();
  Dims offsets;
  for (int64_t position = 0; position < sizes.output && result.size() > 0; ++position) {
    TapOffsets(window, position, offsets);
    for (int64_t plane = 0, at = position; at < result.size(); ++plane, at += sizes.output) {
      result.SetDouble(at, reduce({x.data() + plane * sizes.input, offsets, plane * sizes.input, at}));
    }
  }
  op.Set(0, result);
}

void EvaluateAveragePool(Evaluation& op) {
  const int64_t lowest_counted = op.FindInt("count_include_pad").value_or(0) != 0 ? kInPadding : 0;
  Pool(op, [&](const Taps& taps) {
    double sum = 0, count = 0;
    for (int64_t offset : taps.offsets) {
      if (offset >= 0) sum += taps.plane[offset];
      if (offset >= lowest_counted) ++count;
    }
    return count == 0 ? 0 : sum / count;
  });
}

void EvaluateLpPool(Evaluation& op) {
  const auto p = static_cast<double>(op.Int("p"));
  Require(p > 0, "p must be positive");
  Pool(op, [&](const Taps& taps) {
    double sum = 0;
    for (int64_t offset : taps.offsets) {
      if (offset >= 0) sum += std::pow(std::abs(taps.plane[offset]), p);
    }
    return std::pow(sum, 1 / p);
  });
}

int64_t ColumnMajor(int64_t offset, std::span<const int64_t> lengths) {
  int64_t reversed = 0;
  for (size_t axis = lengths.size(); axis-- > 0;) {
    reversed = reversed * lengths[axis] + offset % lengths[axis];
    offset /= lengths[axis];
  }
  return reversed;
}

// A NaN in the window is its maximum.
void EvaluateMaxPool(Evaluation& op) {
  Tensor indices = op.HasOutput(1) ? Tensor(ElementType::kInt64, op.InferredDims()) : Tensor();
  const bool column_major = op.FindInt("storage_order").value_or(0) != 0;
  Pool(op, [&](const Taps& taps) {
    double largest = -std::numeric_limits<double>::infinity();
    int64_t where = -1;
    for (int64_t offset : taps.offsets) {
      if (offset < 0 || std::isnan(largest) || (where >= 0 && taps.plane[offset] <= largest)) continue;
      largest = taps.plane[offset];
      where = offset;
    }
    if (column_major && where >= 0) where = ColumnMajor(where, std::span(op.input(0).dims()).subspan(2));
    if (indices) indices.SetInt(taps.output_offset, where < 0 ? where : taps.plane_offset + where);
    return largest;
  });
  op.Set(1, indices);
}

std::optional<double> PoolFlops(const Op& op) {
  return FlopsPerOutput(op, static_cast<double>(CheckedProduct(op.Ints("kernel_shape"))));
}

void InferMaxUnpool(Inference& op) {
  if (!op.HasInput(2)) return InferPool(op);
  op.Set(0, op.input(0).element, op.FindExprs("output_shape"));
}

// The indices count through the shape that the window implies; output_shape only pads the ends of the axes.
void EvaluateMaxUnpool(Evaluation& op) {
  const Tensor &x = op.input(0), &indices = op.input(1);
  Tensor result(x.type(), op.InferredDims());
  Dims implied = x.dims();
  const SlidingWindow window = WindowOf(op, x.dims());
  for (size_t i = 0; i < window.size(); ++i) implied[i + 2] = window[i].output;
  Require(indices.dims() == x.dims() && result.rank() == x.rank(),
          "the indices or output_shape do not fit X");
  const Dims from = StridesOf(implied), to = StridesOf(result.dims());
  const int64_t size = CheckedProduct(implied);
  for (int64_t i = 0; i < x.size(); ++i) {
    const int64_t index = indices.IntAt(i);
    Require(index >= 0 && index < size, "the index ", index, " is out of range");
    int64_t at = 0;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const int64_t position = index / from[axis] % implied[axis];
      Require(position < result.dims()[axis], "the index ", index, " lies outside output_shape");
      at += position * to[axis];
    }
    CopyElements(x, i, result, at);
  }
  op.Set(0, result);
}

constexpr Operator kPoolingOperators[] = {
    {"AveragePool", 0, InferPool, EvaluateAveragePool, PoolFlops},
    {"GlobalAveragePool", 0, InferPool, EvaluateAveragePool},
    {"GlobalLpPool", 0, InferPool, EvaluateLpPool},
    {"GlobalMaxPool", 0, InferPool, EvaluateMaxPool},
    {"LpPool", 0, InferPool, EvaluateLpPool, PoolFlops},
    {"MaxPool", 0, InferPool, EvaluateMaxPool, PoolFlops},
    {"MaxUnpool", 0, InferMaxUnpool, EvaluateMaxUnpool},
};

}  // namespace

OperatorFamily PoolingOperators() { return kPoolingOperators; }

}  // namespace graphweld
