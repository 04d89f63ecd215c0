#include "executor/lower/selection/unsized.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "executor/lower/movement/copy.h"
#include "executor/lower/movement/indices.h"
#include "kernels/sampling/sampling.h"
#include "ops/reference/broadcast.h"
#include "ops/schema/definition.h"
#include "ops/schema/parameters.h"
#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

// Without a branch on the element, which a mask of scores would mispredict.
template <typename Bits>
std::vector<int64_t> PositionsWithBits(std::span<const Bits> elements, Bits significant) {
  const auto is_set = [&](Bits element) { return (element & significant) != 0; };
  const int64_t count = std::ranges::count_if(elements, is_set);
  std::vector<int64_t> positions(count);
  for (int64_t i = 0, found = 0; found < count; ++i) {
    positions[found] = i;
    found += is_set(elements[i]);
  }
  return positions;
}

// A float is zero whatever its sign.
std::vector<int64_t> NonZeroPositions(const Tensor& x) {
  return WithBitsOf(x.type(), [&]<typename Bits>(Bits) {
    return PositionsWithBits<Bits>(x.values<Bits>(), std::numeric_limits<Bits>::max() >> IsFloat(x.type()));
  });
}

Tensor NonZero(const Evaluation& op, kernels::Target, ThreadPool&) {
  const Tensor& x = op.input(0);
  std::vector<int64_t> positions = NonZeroPositions(x);
  Tensor result(ElementType::kInt64, {std::max(x.rank(), 1), std::ssize(positions)});
  const std::span<int64_t> coordinates = result.mutable_values<int64_t>();
  for (int axis = x.rank() - 1; axis > 0; --axis) {
    const int64_t length = x.dims()[axis];
    for (size_t i = 0; length > 1 && i < positions.size(); ++i) {
      coordinates[axis * positions.size() + i] = positions[i] % length;
      positions[i] /= length;
    }
  }
  std::ranges::copy(positions, coordinates.begin());
  return result;
}

Tensor Compress(const Evaluation& op, kernels::Target, ThreadPool&) {
  const Tensor& x = op.input(0);
  Dims dims = op.Has("axis") ? x.dims() : Dims{x.size()};
  const int axis = NormalizeAxis(op.FindInt("axis").value_or(0), static_cast<int>(dims.size()));
  const AxisLayout layout(dims, axis);
  std::vector<int64_t> positions = NonZeroPositions(op.input(1));
  positions.erase(std::ranges::lower_bound(positions, layout.length), positions.end());
  dims[axis] = std::ssize(positions);
  Tensor result(x.type(), dims);
  const int64_t run = layout.inner * SizeOf(x.type());
  std::byte* to = result.mutable_bytes().data();
  for (int64_t outer = 0; outer < layout.outer && result.size() > 0; ++outer) {
    const std::byte* from = x.bytes().data() + outer * layout.length * run;
    for (const int64_t position : positions) to = std::copy_n(from + position * run, run, to);
  }
  return result;
}

Tensor SliceWithComputedBounds(const Evaluation& op, kernels::Target target, ThreadPool& pool) {
  const Tensor& x = op.input(0);
  const std::vector<AxisSlice> slices = SlicesOf(op, ToShape(x.dims())).value();
  Buffer source{AlignedBytes(x)};
  View view{&source, x.type(), x.dims(), StridesOf(x.dims())};
  for (int axis = 0; axis < x.rank(); ++axis) {
    const AxisSlice& slice = slices[axis];
    view = view.Sliced(axis, slice.start.constant().value(), slice.length.constant().value(), slice.step);
  }
  Tensor result(x.type(), view.dims);
  if (result.size() == 0) return result;
  Buffer destination{result.mutable_bytes().data()};
  StridedCopier(view, {&destination, x.type(), view.dims, StridesOf(view.dims)}, target).Run(pool);
  return result;
}

// The greedy choice among the boxes of one image, by the scores of one class.
struct Suppression {
  kernels::BoxCorners BoxAt(const float* numbers) const {
    kernels::BoxCorners box{};
    for (int axis = 0; axis < 2; ++axis) {
      const float a = numbers[axis], b = numbers[axis + 2];
      box.low[axis] = centred ? a - b / 2 : std::min(a, b);
      box.high[axis] = centred ? a + b / 2 : std::max(a, b);
    }
    return box;
  }

  std::vector<int64_t> Choose(const float* boxes, std::span<const float> scores) const {
    // A heap, since the limit often ends the search long before all are in order. Among equal scores, the
    // earliest is on top.
    std::vector<std::pair<float, int64_t>> candidates;
    for (int64_t i = 0; i < std::ssize(scores); ++i) {
      if (scores[i] > least_score) candidates.emplace_back(scores[i], -i);
    }
    std::ranges::make_heap(candidates);
    const int64_t most = std::clamp<int64_t>(limit, 0, std::ssize(candidates));
    std::vector<float> storage(5 * most);
    kernels::BoxRows kept{storage.data(), most};
    std::vector<int64_t> chosen;
    for (; !candidates.empty() && kept.count < most; candidates.pop_back()) {
      std::ranges::pop_heap(candidates);
      const int64_t index = -candidates.back().second;
      const kernels::BoxCorners box = BoxAt(boxes + 4 * index);
      // Below a negative threshold lies even the overlap of boxes that do not touch.
      if (most_overlap < 0 ? kept.count > 0 : kernels->overlaps_any(box, kept, most_overlap)) continue;
      const float numbers[] = {box.low[0], box.low[1], box.high[0], box.high[1], box.Area()};
      for (int row = 0; row < 5; ++row) storage[row * most + kept.count] = numbers[row];
      ++kept.count;
      chosen.push_back(index);
    }
    return chosen;
  }

  const kernels::SamplingKernels* kernels;
  int64_t limit;
  float most_overlap, least_score;
  bool centred;
};

Tensor NonMaxSuppression(const Evaluation& op, kernels::Target target, ThreadPool& pool) {
  op.InferredTypes();  // Checks the shapes.
  const std::span<const float> boxes = op.input(0).values<float>(), scores = op.input(1).values<float>();
  const int64_t classes = op.input(1).dims()[1], count = op.input(1).dims()[2];
  const Suppression suppression = {
      &kernels::SamplingKernelsFor(target), op.FindInt("max_output_boxes_per_class").value_or(0),
      static_cast<float>(op.FindFloat("iou_threshold").value_or(0)),
      static_cast<float>(op.FindFloat("score_threshold").value_or(-std::numeric_limits<double>::infinity())),
      op.Int("center_point_box") != 0};
  std::vector<std::vector<int64_t>> chosen(count > 0 ? scores.size() / count : 0);  // By image and class.
  pool.ParallelFor(std::ssize(chosen), [&](int64_t row, int) {
    chosen[row] =
        suppression.Choose(boxes.data() + row / classes * count * 4, scores.subspan(row * count, count));
  });
  std::vector<int64_t> triples;
  for (int64_t row = 0; row < std::ssize(chosen); ++row) {
    for (const int64_t index : chosen[row])
      triples.insert(triples.end(), {row / classes, row % classes, index});
  }
  return Tensor::Int64s(triples).Reshaped({std::ssize(triples) / 3, 3});
}

struct UnsizedOperator {
  std::string_view op, kernel;
  Tensor (*compute)(const Evaluation&, kernels::Target, ThreadPool&);
};

constexpr UnsizedOperator kUnsizedOperators[] = {
    {"Compress", "compress", Compress},
    {"NonMaxSuppression", "nms", NonMaxSuppression},
    {"NonZero", "nonzero", NonZero},
    {"Slice", "slice", SliceWithComputedBounds},
};

}  // namespace

DatumKernel UnsizedKernel(const Node& node, kernels::Target target) {
  const auto found = std::ranges::find(kUnsizedOperators, node.op, &UnsizedOperator::op);
  if (found == std::end(kUnsizedOperators) || !node.is_standard() || !IsPlain(node.input(0)->type.element))
    return {};
  const auto evaluate = [&node, target, compute = found->compute](std::span<const Datum> operands,
                                                                  ThreadPool& pool) {
    const std::vector<Datum> inputs = InputsAmong(node, operands);
    const SubgraphRunner no_subgraphs;
    return std::vector<Datum>{compute(Evaluation(node, inputs, no_subgraphs), target, pool)};
  };
  return {.name = std::string(found->kernel), .evaluate = evaluate, .makes_copies = true};
}

}  // namespace graphweld
