// Operators that surround or overwrite part of a tensor with a filler.
#include <algorithm>
#include <string>
#include <utility>

#include "ops/infer/tracking.h"
#include "ops/reference/copy.h"
#include "ops/schema/families.h"
#include "ops/schema/parameters.h"
#include "ops/tensor/elementwise.h"
#include "support/error.h"

namespace graphweld {
namespace {

// Which of `length` elements stands at a position that may lie outside them; -1 for the filler.
int64_t SourceOf(int64_t position, int64_t length, const std::string& mode) {
  if (position >= 0 && position < length) return position;
  if (mode == "constant") return -1;
  Require(length > 0, "cannot pad an empty axis in mode ", mode);
  if (mode == "edge") return position < 0 ? 0 : length - 1;
  if (mode == "wrap") return (position % length + length) % length;
  Require(mode == "reflect", "mode is \"", mode, "\", not constant, reflect, edge or wrap");
  const int64_t period = std::max<int64_t>(2 * (length - 1), 1);
  const int64_t phase = std::abs(position) % period;
  return phase < length ? phase : period - phase;
}

// Negative amounts crop first, so that what is reflected or repeated is the part that stays.
Tensor Padded(Tensor x, const Dims& before, const Dims& dims, const std::string& mode, const Tensor& fill) {
  if (ByteSizeOf(x.type(), dims) > kMaxAllocationBytes || std::ranges::count(dims, 0) > 0)
    return Tensor(x.type(), dims);  // Refuses the one, and is all of the other.
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] == 0 && dims[axis] == x.dims()[axis]) continue;
    const int64_t shift = std::clamp(before[axis], -x.dims()[axis], dims[axis]);
    const int64_t first = std::max<int64_t>(-shift, 0);
    const int64_t kept = std::min(x.dims()[axis], dims[axis] - shift) - first;
    Tensor positions(ElementType::kInt64, {dims[axis]});
    int64_t position = -shift - first;
    for (int64_t& source : positions.mutable_values<int64_t>()) {
      source = SourceOf(position++, kept, mode);
      if (source >= 0) source += first;
    }
    x = Taken(x, axis, positions.values<int64_t>(), fill);
  }
  return x;
}

void InferPad(Inference& op) {
  const Type& x = op.input(0);
  const auto pads = x.shape ? PadsOf(op, x.rank()) : std::nullopt;
  if (!pads) return op.Set(0, x.element, UnknownShape(x.rank()));
  Shape shape;
  for (int i = 0; i < x.rank(); ++i) {
    shape.push_back(x.dim(i) + (*pads)[i] + (*pads)[x.rank() + i]);
    Require(!ProvenLess(shape[i], 0), "a Pad crops more than all of axis ", i);
  }
  op.Set(0, x.element, std::move(shape));
}

void EvaluatePad(Evaluation& op) {
  const Tensor& x = op.input(0);
  RequireNumeric(x.type());
  const Tensor fill = op.HasInput(2) && op.input(2).size() > 0
                          ? op.input(2)
                          : Tensor::Scalar(x.type(), op.FindFloat("value").value_or(0));
  Require(fill.type() == x.type(), "constant_value has another type than the data");
  const Dims pads = ToConstants(PadsOf(op, x.rank()).value()).value();
  op.Set(0, Padded(x, pads, op.InferredDims(), op.String("mode"), fill));
}

void InferCenterCropPad(Inference& op) {
  const Type& x = op.input(0);
  const std::optional<Shape> sizes = ShapeSpelledBy(op.input(1));
  if (!x.shape || !sizes) return op.Set(0, x.element, UnknownShape(x.rank()));
  const auto axes = op.FindInts("axes");
  Require(sizes->size() == (axes ? axes->size() : x.shape->size()), "shape must have an entry for each axis");
  Shape shape = *x.shape;
  for (size_t i = 0; i < sizes->size(); ++i)
    shape[axes ? NormalizeAxis((*axes)[i], x.rank()) : i] = (*sizes)[i];
  op.Set(0, x.element, std::move(shape));
}

void EvaluateCenterCropPad(Evaluation& op) {
  const Tensor& x = op.input(0);
  const Dims dims = op.InferredDims();
  Dims before;
  for (int i = 0; i < x.rank(); ++i) before.push_back((dims[i] - x.dims()[i]) / 2);
  op.Set(0, Padded(x, before, dims, "constant", Tensor::Scalar(x.type(), 0)));
}

void EvaluateTrilu(Evaluation& op) {
  const Tensor& x = op.input(0);
  Require(x.rank() >= 2, "Trilu needs a matrix");
  const int64_t rows = x.dims()[x.rank() - 2], columns = x.dims().back();
  const int64_t diagonal = std::clamp(op.HasInput(1) ? op.input(1).IntAt(0) : 0, -rows, columns);
  const bool upper = op.Int("upper") != 0;
  Tensor result(x.type(), x.dims());
  for (int64_t row = 0; row * columns < x.size(); ++row) {
    const int64_t edge = std::clamp<int64_t>(row % rows + diagonal + !upper, 0, columns);
    const int64_t start = row * columns + (upper ? edge : 0);
    CopyElements(x, start, result, start, upper ? columns - edge : edge);
  }
  op.Set(0, std::move(result));
}

constexpr Operator kPaddingOperators[] = {
    {"Pad", kMovement, InferPad, EvaluatePad},
    {"CenterCropPad", kMovement, InferCenterCropPad, EvaluateCenterCropPad},
    {"Trilu", kMovement, InferLikeInput, EvaluateTrilu},
};

}  // namespace

OperatorFamily PaddingOperators() { return kPaddingOperators; }

}  // namespace graphweld
