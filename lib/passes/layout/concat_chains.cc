// Nested Concats, and Concats that put neighbouring pieces of a tensor back together.
#include <algorithm>

#include "ops/schema/op.h"
#include "passes/layout/pieces.h"
#include "passes/layout/visit.h"
#include "passes/pipeline/entry_points.h"

namespace graphweld {
namespace {

int64_t JoinedAxis(const Node& concat) {
  const int rank = concat.output()->type.rank();
  return rank < 0 ? Op(concat).Int("axis") : NormalizeAxis(Op(concat).Int("axis"), rank);
}

// It is read only by a Concat along the same axis.
bool IsNested(const Node* node) {
  if (!node || !node->Is("Concat")) return false;
  const Node* outer = node->output()->SoleUser();
  return outer && outer->Is("Concat") && outer->graph == node->graph &&
         JoinedAxis(*outer) == JoinedAxis(*node);
}

// The outermost takes in a whole tree at once, which keeps a long chain linear.
bool Flatten(const PassContext& context, Node& concat) {
  if (IsNested(&concat) || std::ranges::none_of(concat.inputs, IsNested, &Value::producer)) return false;
  std::vector<Value*> parts, pending(concat.inputs.rbegin(), concat.inputs.rend());
  while (!pending.empty()) {
    Value* part = pending.back();
    pending.pop_back();
    if (IsNested(part->producer)) {
      pending.insert(pending.end(), part->producer->inputs.rbegin(), part->producer->inputs.rend());
    } else {
      parts.push_back(part);
    }
  }
  return ReplaceResult(context, concat,
                       [&](Builder& builder) { return builder.Remake(concat, parts)->output(); });
}

// Parts in a row that are one piece of their source.
struct Stretch {
  Piece piece;
  size_t count = 0;
  int freed = 0;  // Nodes that nothing else needs.
};

Stretch StretchFrom(const Node& concat, size_t first) {
  Stretch stretch;
  for (const Value* part : std::span(concat.inputs).subspan(first)) {
    const std::optional<Piece> piece = PieceOf(*part);
    if (!piece || piece->axis != JoinedAxis(concat)) break;
    if (stretch.count == 0) stretch.piece = {piece->source, piece->axis, piece->start, 0};
    if (piece->source != stretch.piece.source || piece->start != stretch.piece.end()) break;
    stretch.piece.length = stretch.piece.length + piece->length;
    stretch.freed += part->SoleUser() && part->producer->outputs.size() == 1;
    ++stretch.count;
  }
  return stretch;
}

void Rejoin(const PassContext& context, Node& concat) {
  std::vector<Stretch> stretches;  // With no source for a part that stays.
  bool any = false;
  for (size_t i = 0; i < concat.inputs.size();) {
    const Stretch stretch = StretchFrom(concat, i);
    const Piece& piece = stretch.piece;
    const bool gains = stretch.count > 1 && (stretch.freed > 1 || stretch.count == concat.inputs.size() ||
                                             piece.length == piece.source->type.dim(piece.axis));
    stretches.push_back(gains ? stretch : Stretch{.count = std::max<size_t>(stretch.count, 1)});
    any |= gains;
    i += stretches.back().count;
  }
  if (!any) return;
  ReplaceResult(context, concat, [&](Builder& builder) {
    std::vector<Value*> parts;
    auto next = concat.inputs.begin();
    for (const Stretch& stretch : stretches) {
      if (stretch.piece.source) {
        parts.push_back(MakePiece(builder, stretch.piece));
      } else {
        parts.insert(parts.end(), next, next + stretch.count);
      }
      next += stretch.count;
    }
    return parts.size() == 1 ? parts[0] : builder.Remake(concat, parts)->output();
  });
}

}  // namespace

void ConcatChainsPass(const PassContext& context) {
  ForEachStandardNode(context, [&](Node& node) {
    if (node.op == "Concat" && !Flatten(context, node)) Rejoin(context, node);
  });
}

}  // namespace graphweld
