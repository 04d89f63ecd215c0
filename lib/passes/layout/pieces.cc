#include "passes/layout/pieces.h"

#include <limits>

#include "ops/schema/parameters.h"

namespace graphweld {
namespace {

std::optional<Piece> PieceOfSlice(const Node& slice) {
  const Shape& shape = *slice.input(0)->type.shape;
  const auto slices = SlicesOf(Op(slice), shape);
  std::optional<Piece> piece;
  for (int axis = 0; slices && axis < std::ssize(shape); ++axis) {
    const AxisSlice& cut = (*slices)[axis];
    if (cut.IsWhole(shape[axis])) continue;
    if (piece || cut.step != 1) return std::nullopt;
    piece = Piece{slice.input(0), axis, cut.start, cut.length};
  }
  return piece;
}

std::optional<Piece> PieceOfSplit(const Node& split, int output) {
  // Reading the sizes for each of very many parts would take quadratic time.
  if (split.outputs.size() > kMaxTrackedElements) return std::nullopt;
  const Type& type = split.input(0)->type;
  Piece piece = {split.input(0), NormalizeAxis(Op(split).Int("axis"), type.rank())};
  const auto sizes = SplitSizesOf(Op(split), type.dim(piece.axis));
  if (!sizes) return std::nullopt;
  for (int i = 0; i < output; ++i) piece.start = piece.start + (*sizes)[i];
  piece.length = (*sizes)[output];
  return piece;
}

std::optional<Piece> PieceOfGather(const Node& gather) {
  const Tensor& indices = gather.input(1)->constant;
  if (!indices || indices.rank() != 1 || indices.size() == 0) return std::nullopt;
  const int64_t first = indices.IntAt(0), count = indices.size();
  if (first > kMaxDimension || (first < 0 && first + count > 0)) return std::nullopt;
  for (int64_t i = 1; i < count; ++i)
    if (indices.IntAt(i) != first + i) return std::nullopt;
  const Type& type = gather.input(0)->type;
  const int axis = NormalizeAxis(Op(gather).Int("axis"), type.rank());
  const Piece piece = {gather.input(0), axis, first < 0 ? type.dim(axis) + first : first, count};
  const bool inside = ProvenLessEqual(0, piece.start) && ProvenLessEqual(piece.end(), type.dim(axis));
  return inside ? std::optional(piece) : std::nullopt;
}

int64_t BoundFor(const Expr& position, const Expr& dim) {
  if (position.is_constant()) return *position.constant();
  if (position == dim) return std::numeric_limits<int64_t>::max();
  const std::optional<int64_t> from_end = (position - dim).constant();
  if (!from_end || *from_end > 0) throw Refusal{"a bound of the Slice is not a constant"};
  return *from_end;
}

}  // namespace

std::optional<Piece> PieceOf(const Value& value) {
  const Node* node = value.producer;
  if (!node || !node->input(0) || !node->input(0)->type.shape) return std::nullopt;
  if (node->Is("Slice")) return PieceOfSlice(*node);
  if (node->Is("Split")) return PieceOfSplit(*node, value.output_index);
  return node->Is("Gather") ? PieceOfGather(*node) : std::nullopt;
}

Value* MakePiece(Builder& builder, const Piece& piece) {
  const Expr dim = piece.source->type.dim(piece.axis);
  if (piece.start == 0 && piece.length == dim) return piece.source;
  return builder.Make("Slice", {piece.source},
                      {{"starts", IntList({BoundFor(piece.start, dim)})},
                       {"ends", IntList({BoundFor(piece.end(), dim)})},
                       {"axes", IntList({piece.axis})}});
}

}  // namespace graphweld
