// Operators that reorder, cut, join and repeat.
#include <algorithm>
#include <utility>

#include "ops/infer/tracking.h"
#include "ops/reference/broadcast.h"
#include "ops/reference/copy.h"
#include "ops/schema/families.h"
#include "ops/schema/parameters.h"
#include "ops/tensor/elementwise.h"
#include "support/error.h"

namespace graphweld {
namespace {

void InferTranspose(Inference& op) {
  const Type& x = op.input(0);
  if (!x.shape)
    return op.Set(0, x.element, UnknownShape(op.Has("perm") ? static_cast<int>(op.Ints("perm").size()) : -1));
  const std::vector<int64_t> permutation = PermutationOf(op, x.rank());
  Shape shape;
  for (int64_t axis : permutation) shape.push_back(x.dim(axis));
  op.Set(0, Rearranged(x, std::move(shape), [&](const Tensor& at) { return Transposed(at, permutation); }));
}

void EvaluateTranspose(Evaluation& op) {
  op.Set(0, Transposed(op.input(0), PermutationOf(op, op.input(0).rank())));
}

Type WithConcatenatedElements(const Inference& op, Type type, int axis) {
  if (!IsTrackable(type)) return type;
  std::vector<std::vector<Expr>> parts;
  bool any_known = false;
  for (int i = 0; i < op.input_count(); ++i) {
    if (!IsTrackable(op.input(i))) return type;
    any_known |= op.input(i).elements.has_value();
    parts.push_back(*ElementsOf(op.input(i)));
  }
  if (!any_known) return type;
  const int64_t outer = type.StaticSize() == 0 ? 0 : AxisLayout(*type.StaticDims(), axis).outer;
  std::vector<Expr> elements;
  for (int64_t o = 0; o < outer; ++o) {
    for (const std::vector<Expr>& part : parts) {
      const int64_t run = std::ssize(part) / outer;
      elements.insert(elements.end(), part.begin() + o * run, part.begin() + (o + 1) * run);
    }
  }
  return WithElements(std::move(type), std::move(elements));
}

void InferConcat(Inference& op) {
  Type type = Type::OfTensor(ElementType::kUnknown);
  Expr length;
  int axis = 0;
  for (int i = 0; i < op.input_count(); ++i) {
    const Type& part = op.input(i);
    if (part.element != ElementType::kUnknown) type.element = part.element;
    length = length + (part.shape ? part.dim(op.Int("axis")) : Expr::Unknown());
    if (!part.shape) continue;
    if (!type.shape) type.shape = part.shape;
    Require(part.rank() == type.rank(), "cannot concatenate ranks ", type.rank(), " and ", part.rank());
    axis = NormalizeAxis(op.Int("axis"), part.rank());
    for (int k = 0; k < part.rank(); ++k) {
      Expr& dim = (*type.shape)[k];
      if (k == axis || dim == part.dim(k)) continue;
      Require(!ProvenDifferent(dim, part.dim(k)), "the parts of a Concat differ along axis ", k);
      dim = Unify(dim, part.dim(k));
    }
  }
  if (type.shape) (*type.shape)[axis] = length;
  op.Set(0, WithConcatenatedElements(op, std::move(type), axis));
}

void EvaluateConcat(Evaluation& op) {
  op.Set(0, Concatenated(InputsOf(op), NormalizeAxis(op.Int("axis"), op.input(0).rank())));
}

void InferSplit(Inference& op) {
  const Type& x = op.input(0);
  for (int i = 0; i < op.output_count() && !x.shape; ++i) op.Set(i, x.element, std::nullopt);
  if (!x.shape) return;
  const int axis = NormalizeAxis(op.Int("axis"), x.rank());
  const auto sizes = SplitSizesOf(op, x.dim(axis));
  const auto fixed = sizes ? ToConstants(*sizes) : std::nullopt;
  int64_t start = 0;
  for (int i = 0; i < op.output_count(); ++i) {
    Shape shape = *x.shape;
    shape[axis] = sizes ? (*sizes)[i] : Expr::Unknown();
    if (!fixed || !x.elements) {
      op.Set(i, x.element, std::move(shape));
      continue;
    }
    const int64_t length = (*fixed)[i];
    op.Set(i, Rearranged(x, std::move(shape),
                         [&](const Tensor& at) { return Sliced(at, axis, start, length); }));
    start += length;
  }
}

void EvaluateSplit(Evaluation& op) {
  const Tensor& x = op.input(0);
  const int axis = NormalizeAxis(op.Int("axis"), x.rank());
  const auto sizes = ToConstants(SplitSizesOf(op, x.dims()[axis]).value());
  int64_t start = 0;
  for (int i = 0; i < op.output_count(); ++i) {
    const int64_t length = sizes.value()[i];
    Require(length <= x.dims()[axis] - start, "the parts of a Split are longer than its input");
    op.Set(i, Sliced(x, axis, start, length));
    start += length;
  }
}

// Each start and length must be a constant.
Tensor ApplySlices(const Tensor& x, const std::vector<AxisSlice>& slices) {
  Dims dims, strides = StridesOf(x.dims());
  int64_t offset = 0;
  for (size_t i = 0; i < slices.size(); ++i) {
    dims.push_back(slices[i].length.constant().value());
    offset += slices[i].start.constant().value() * strides[i];
    if (dims[i] > 1) strides[i] *= slices[i].step;
  }
  return StridedCopy(x, std::move(dims), strides, offset);
}

void InferSlice(Inference& op) {
  const Type& x = op.input(0);
  const auto slices = x.shape ? SlicesOf(op, *x.shape) : std::nullopt;
  if (!slices) return op.Set(0, x.element, UnknownShape(x.rank()));
  Shape shape;
  for (const AxisSlice& slice : *slices) shape.push_back(slice.length);
  if (!std::ranges::all_of(*slices, &Expr::is_constant, &AxisSlice::start))
    return op.Set(0, x.element, std::move(shape));
  op.Set(0, Rearranged(x, std::move(shape), [&](const Tensor& at) { return ApplySlices(at, *slices); }));
}

void EvaluateSlice(Evaluation& op) {
  op.Set(0, ApplySlices(op.input(0), SlicesOf(op, ToShape(op.input(0).dims())).value()));
}

// A broadcast along a new axis before each of the operand's.
Tensor Tiled(const Tensor& x, const Dims& tiled) {
  if (std::ranges::count(tiled, 0) > 0) return Tensor(x.type(), tiled);
  const Dims source_strides = StridesOf(x.dims());
  Dims dims, strides;
  for (int i = 0; i < x.rank(); ++i) {
    dims.insert(dims.end(), {tiled[i] / x.dims()[i], x.dims()[i]});
    strides.insert(strides.end(), {0, source_strides[i]});
  }
  return StridedCopy(x, std::move(dims), strides).Reshaped(tiled);
}

void InferTile(Inference& op) {
  const Type& x = op.input(0);
  std::optional<Shape> shape = ShapeSpelledBy(op.input(1));
  if (!x.shape || !shape) return op.Set(0, x.element, UnknownShape(x.rank()));
  Require(std::ssize(*shape) == x.rank(), "repeats has ", shape->size(), " entries for rank ", x.rank());
  for (int i = 0; i < x.rank(); ++i) {
    Require(!ProvenLess((*shape)[i], 0), "a Tile's repeats are negative");
    (*shape)[i] = (*shape)[i] * x.dim(i);
  }
  op.Set(0, Rearranged(x, *shape, [&](const Tensor& at) { return Tiled(at, *ToConstants(*shape)); }));
}

void EvaluateTile(Evaluation& op) { op.Set(0, Tiled(op.input(0), op.InferredDims())); }

void InferBlocks(Inference& op) {
  const Type& x = op.input(0);
  if (!x.shape) return op.Set(0, x.element, UnknownShape(4));
  const Expr block = op.Int("blocksize");
  Require(x.rank() == 4 && ProvenLess(0, block),
          "the input must have rank 4, and blocksize must be positive");
  const auto divide = [&](int axis, const Expr& divisor) {
    Require(!ProvenDifferent(FloorMod(x.dim(axis), divisor), 0), "blocksize does not divide axis ", axis);
    return FloorDiv(x.dim(axis), divisor);
  };
  // Not `?:`: GCC's AddressSanitizer reports a use after scope if a braced list in an arm throws.
  if (op.node().op == "DepthToSpace") {
    op.Set(0, x.element, Shape{x.dim(0), divide(1, block * block), x.dim(2) * block, x.dim(3) * block});
  } else {
    op.Set(0, x.element, Shape{x.dim(0), x.dim(1) * block * block, divide(2, block), divide(3, block)});
  }
}

void EvaluateDepthToSpace(Evaluation& op) {
  const Dims out = op.InferredDims();
  const Tensor& x = op.input(0);
  const int64_t block = op.Int("blocksize"), height = x.dims()[2], width = x.dims()[3];
  const Tensor moved =
      op.String("mode") == "CRD"
          ? Transposed(x.Reshaped({out[0], out[1], block, block, height, width}), Dims{0, 1, 4, 2, 5, 3})
          : Transposed(x.Reshaped({out[0], block, block, out[1], height, width}), Dims{0, 3, 4, 1, 5, 2});
  op.Set(0, moved.Reshaped(out));
}

void EvaluateSpaceToDepth(Evaluation& op) {
  const Dims out = op.InferredDims();
  const Tensor& x = op.input(0);
  const int64_t block = op.Int("blocksize");
  const Tensor blocks = x.Reshaped({out[0], x.dims()[1], out[2], block, out[3], block});
  op.Set(0, Transposed(blocks, Dims{0, 3, 5, 1, 2, 4}).Reshaped(out));
}

void EvaluateReverseSequence(Evaluation& op) {
  const Tensor& x = op.input(0);
  const int64_t batch_axis = op.Int("batch_axis"), time_axis = op.Int("time_axis");
  Require(x.rank() >= 2 && (batch_axis == 0 || batch_axis == 1) && time_axis == 1 - batch_axis,
          "batch_axis and time_axis must be the input's first two axes");
  const std::vector<int64_t> lengths = op.input(1).ToInts();
  Require(std::ssize(lengths) == x.dims()[batch_axis], "sequence_lens must have an entry for each sequence");
  const Dims strides = StridesOf(x.dims());
  Tensor result(x.type(), x.dims());
  for (int64_t b = 0; b < std::ssize(lengths) && x.size() > 0; ++b) {
    Require(lengths[b] >= 0 && lengths[b] <= x.dims()[time_axis], "a length of ", lengths[b],
            " is out of range");
    const auto offset = [&](int64_t t) { return b * strides[batch_axis] + t * strides[time_axis]; };
    for (int64_t t = 0; t < x.dims()[time_axis]; ++t)
      CopyElements(x, offset(t < lengths[b] ? lengths[b] - 1 - t : t), result, offset(t), strides[1]);
  }
  op.Set(0, std::move(result));
}

constexpr Operator kMovementOperators[] = {
    {"Transpose", kTakesStrings | kMovement, InferTranspose, EvaluateTranspose},
    {"Concat", kTakesStrings | kMovement, InferConcat, EvaluateConcat},
    {"Split", kTakesStrings | kMovement, InferSplit, EvaluateSplit},
    {"Slice", kTakesStrings | kMovement, InferSlice, EvaluateSlice},
    {"Tile", kMovement, InferTile, EvaluateTile},
    {"DepthToSpace", kMovement, InferBlocks, EvaluateDepthToSpace},
    {"SpaceToDepth", kMovement, InferBlocks, EvaluateSpaceToDepth},
    {"ReverseSequence", kMovement, InferLikeInput, EvaluateReverseSequence},
};

}  // namespace

OperatorFamily MovementOperators() { return kMovementOperators; }

}  // namespace graphweld
