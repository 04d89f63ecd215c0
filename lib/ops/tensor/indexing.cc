// Reading and writing at positions that a tensor gives.
#include <algorithm>
#include <string>
#include <utility>

#include "ops/infer/tracking.h"
#include "ops/reference/broadcast.h"
#include "ops/reference/copy.h"
#include "ops/schema/families.h"
#include "ops/schema/parameters.h"
#include "ops/tensor/elementwise.h"
#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

Tensor Gathered(const Tensor& data, int axis, const Tensor& indices) {
  std::vector<int64_t> positions = indices.ToInts();
  for (int64_t& position : positions) position = NormalizeIndex(position, data.dims()[axis]);
  Dims dims = data.dims();
  dims.insert(dims.erase(dims.begin() + axis), indices.dims().begin(), indices.dims().end());
  return Taken(data, axis, positions).Reshaped(std::move(dims));
}

void InferGather(Inference& op) {
  const Type &data = op.input(0), &indices = op.input(1);
  if (!data.shape || !indices.shape) return op.Set(0, data.element, std::nullopt);
  const int axis = NormalizeAxis(op.Int("axis"), data.rank());
  Shape shape = *data.shape;
  shape.insert(shape.erase(shape.begin() + axis), indices.shape->begin(), indices.shape->end());
  const Tensor known = data.elements ? op.Known(1) : Tensor();
  if (!known) return op.Set(0, data.element, std::move(shape));
  op.Set(0, Rearranged(data, std::move(shape), [&](const Tensor& at) { return Gathered(at, axis, known); }));
}

void EvaluateGather(Evaluation& op) {
  op.Set(0, Gathered(op.input(0), NormalizeAxis(op.Int("axis"), op.input(0).rank()), op.input(1)));
}

// Runs of consecutive elements in the data, in the order of the result or of the updates.
struct Runs {
  std::vector<int64_t> offsets;
  int64_t length = 1;
  Dims dims;  // Of all of them together.
};

// GatherElements and ScatterElements: each index replaces one coordinate of its own position.
Runs ElementRuns(const Op& op, const Dims& data, const Tensor& indices) {
  Require(indices.rank() == std::ssize(data), "the indices and the data differ in rank");
  const int axis = NormalizeAxis(op.Int("axis"), indices.rank());
  for (int i = 0; i < indices.rank(); ++i)
    Require(i == axis || indices.dims()[i] <= data[i], "the indices are longer than the data along axis ", i);
  Runs runs = {indices.ToInts(), 1, indices.dims()};
  Dims strides = StridesOf(data), position(data.size());
  const int64_t stride = std::exchange(strides[axis], 0);
  for (int64_t& offset : runs.offsets) {
    offset = OffsetOf(position, strides) + NormalizeIndex(offset, data[axis]) * stride;
    NextIndex(position, indices.dims());
  }
  return runs;
}

// GatherND and ScatterND: the last axis of the indices holds the coordinates that follow the batch's.
Runs TupleRuns(const Dims& data, const Tensor& indices, int64_t batch_rank) {
  Require(batch_rank >= 0 && batch_rank < indices.rank() &&
              indices.dims().back() <= std::ssize(data) - batch_rank &&
              std::equal(data.begin(), data.begin() + batch_rank, indices.dims().begin()),
          "indices of shape ", ListText(indices.dims()), " do not fit data of shape ", ListText(data));
  const int64_t depth = indices.dims().back();
  const std::span<const int64_t> rest = std::span(data).subspan(batch_rank + depth);
  Runs runs = {{}, CheckedProduct(rest), Dims(indices.dims().begin(), indices.dims().end() - 1)};
  const int64_t count = CheckedProduct(runs.dims);
  const int64_t per_batch = CheckedProduct(std::span(runs.dims).subspan(batch_rank));
  runs.dims.insert(runs.dims.end(), rest.begin(), rest.end());
  if (count > kMaxAllocationBytes / 8) Fail(ErrorKind::kLimit, count, " indices are too many");
  const std::vector<int64_t> coordinates = indices.ToInts();
  for (int64_t i = 0; i < count; ++i) {
    int64_t offset = i / per_batch;
    for (int64_t k = 0; k < depth; ++k)
      offset =
          offset * data[batch_rank + k] + NormalizeIndex(coordinates[i * depth + k], data[batch_rank + k]);
    runs.offsets.push_back(offset * runs.length);
  }
  return runs;
}

Tensor Read(const Tensor& data, const Runs& runs) {
  Tensor result(data.type(), runs.dims);
  for (int64_t i = 0; i < std::ssize(runs.offsets); ++i)
    CopyElements(data, runs.offsets[i], result, i * runs.length, runs.length);
  return result;
}

Tensor WritableCopy(const Tensor& data) {
  Tensor copy(data.type(), data.dims());
  CopyElements(data, 0, copy, 0, data.size());
  return copy;
}

// Null where an update replaces the element.
const BinaryFunction* ReductionOf(const Op& op) {
  const std::string name = op.String("reduction");
  if (name.empty() || name == "none") return nullptr;
  if (name == "add") return &kAdd;
  if (name == "mul") return &kMultiply;
  Require(name == "min" || name == "max", "reduction is \"", name, "\", not none, add, mul, min or max");
  return name == "min" ? &kMinimum : &kMaximum;
}

void Write(Evaluation& op, const Runs& runs) {
  const Tensor& updates = op.input(2);
  Require(updates.dims() == runs.dims, "the updates have shape ", ListText(updates.dims()), ", not ",
          ListText(runs.dims));
  Tensor result = WritableCopy(op.input(0));
  const BinaryFunction* reduction = ReductionOf(op);
  for (int64_t i = 0; i < std::ssize(runs.offsets); ++i) {
    if (!reduction) CopyElements(updates, i * runs.length, result, runs.offsets[i], runs.length);
    for (int64_t k = 0; reduction && k < runs.length; ++k) {
      const int64_t to = runs.offsets[i] + k, from = i * runs.length + k;
      if (IsFloat(result.type())) {
        result.SetDouble(to, reduction->real(result.DoubleAt(to), updates.DoubleAt(from)));
      } else {
        result.SetInt(to,
                      reduction->integer(result.IntAt(to), updates.IntAt(from), IsUnsigned(result.type())));
      }
    }
  }
  op.Set(0, std::move(result));
}

void InferGatherElements(Inference& op) { op.Set(0, op.input(0).element, op.input(1).shape); }

void EvaluateGatherElements(Evaluation& op) {
  op.Set(0, Read(op.input(0), ElementRuns(op, op.input(0).dims(), op.input(1))));
}

void InferGatherND(Inference& op) {
  const Type &data = op.input(0), &indices = op.input(1);
  if (!data.shape || !indices.shape || !indices.dim(-1).is_constant())
    return op.Set(0, data.element, std::nullopt);
  const int64_t batch_rank = op.FindInt("batch_dims").value_or(0), depth = *indices.dim(-1).constant();
  Require(batch_rank >= 0 && depth >= 0 && depth <= data.rank() - batch_rank,
          "the indices have more coordinates than the data has axes");
  Shape shape(indices.shape->begin(), indices.shape->end() - 1);
  shape.insert(shape.end(), data.shape->begin() + batch_rank + depth, data.shape->end());
  op.Set(0, data.element, std::move(shape));
}

void EvaluateGatherND(Evaluation& op) {
  op.Set(0,
         Read(op.input(0), TupleRuns(op.input(0).dims(), op.input(1), op.FindInt("batch_dims").value_or(0))));
}

void EvaluateScatterElements(Evaluation& op) { Write(op, ElementRuns(op, op.input(0).dims(), op.input(1))); }
void EvaluateScatterND(Evaluation& op) { Write(op, TupleRuns(op.input(0).dims(), op.input(1), 0)); }

// One operation for each update that is combined with an element.
std::optional<double> ScatterFlops(const Op& op) {
  return ReductionOf(op) ? op.node().input(2)->type.StaticSize() : 0;
}

// Writes each sample's update into its cache, from that sample's position along the axis.
void EvaluateTensorScatter(Evaluation& op) {
  const Tensor &cache = op.input(0), &update = op.input(1);
  const int axis = NormalizeAxis(op.Int("axis"), cache.rank());
  Dims expected = cache.dims();
  if (update.rank() == cache.rank()) expected[axis] = std::min(expected[axis], update.dims()[axis]);
  Require(axis > 0 && update.dims() == expected, "the update does not fit the cache");
  const Dims starts = op.HasInput(2) ? op.input(2).ToInts() : Dims(expected[0]);
  Require(std::ssize(starts) == expected[0], "write_indices must have an entry for each sample");
  const bool circular = op.String("mode") == "circular";
  const AxisLayout from(update.dims(), axis), to(cache.dims(), axis);
  Tensor result = WritableCopy(cache);
  for (int64_t o = 0; o < from.outer && update.size() > 0; ++o) {
    const int64_t start = starts[o / (from.outer / expected[0])];
    Require(start >= 0 && (circular || start <= to.length - from.length), "write index ", start,
            " is out of range");
    for (int64_t k = 0; k < from.length; ++k) {
      const int64_t position = (start % to.length + k) % to.length;
      CopyElements(update, from.Offset(o, k, 0), result, to.Offset(o, position, 0), from.inner);
    }
  }
  op.Set(0, std::move(result));
}

constexpr Operator kIndexingOperators[] = {
    {"Gather", kMovement | kTakesStrings, InferGather, EvaluateGather},
    {"GatherElements", kMovement, InferGatherElements, EvaluateGatherElements},
    {"GatherND", kMovement, InferGatherND, EvaluateGatherND},
    {"Scatter", kMovement, InferLikeInput, EvaluateScatterElements},
    {"ScatterElements", 0, InferLikeInput, EvaluateScatterElements, ScatterFlops},
    {"ScatterND", 0, InferLikeInput, EvaluateScatterND, ScatterFlops},
    {"TensorScatter", kMovement, InferLikeInput, EvaluateTensorScatter},
};

}  // namespace

OperatorFamily IndexingOperators() { return kIndexingOperators; }

}  // namespace graphweld
