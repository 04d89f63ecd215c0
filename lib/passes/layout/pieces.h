// Values that are consecutive positions of another along one axis, however they were cut out.
#pragma once

#include <optional>

#include "rewrite/builder.h"

namespace graphweld {

struct Piece {
  Value* source = nullptr;
  int axis = 0;
  Expr start, length;
  Expr end() const { return start + length; }
};

// Of a Slice along one axis, an output of a Split, or a Gather of consecutive positions that keeps the rank.
std::optional<Piece> PieceOf(const Value& value);

// The source itself, or a Slice of it. Refuses bounds that are constants from neither end of the axis.
Value* MakePiece(Builder& builder, const Piece& piece);

}  // namespace graphweld
