// Slices of Slices, Pads of Pads, and pieces of a Concat that lie within one of its parts.
#include <algorithm>
#include <limits>

#include "ops/schema/parameters.h"
#include "passes/layout/pieces.h"
#include "passes/layout/rearrangement.h"
#include "passes/layout/visit.h"
#include "passes/pipeline/entry_points.h"

namespace graphweld {
namespace {

constexpr int64_t kToEnd = std::numeric_limits<int64_t>::max();
constexpr int64_t kPastStart = std::numeric_limits<int64_t>::min();

constexpr size_t kMostSlicingReaders = 64;

// A Slice's parameters for one axis.
struct Cut {
  int64_t start = 0, end = kToEnd, step = 1;
  bool IsWhole() const { return start == 0 && end >= kMaxDimension && step == 1; }
};

// One for each axis, as they are written.
std::optional<std::vector<Cut>> CutsOf(const Op& slice, int rank) {
  const auto starts = slice.FindInts("starts"), ends = slice.FindInts("ends");
  if (!starts || !ends) return std::nullopt;
  const int count = static_cast<int>(starts->size());
  const auto axes = slice.Has("axes") ? slice.FindInts("axes") : IdentityPermutation(count);
  const auto steps = slice.Has("steps") ? slice.FindInts("steps") : Dims(count, 1);
  if (!axes || !steps) return std::nullopt;
  std::vector<Cut> cuts(rank);
  for (int i = 0; i < count; ++i)
    cuts[NormalizeAxis((*axes)[i], rank)] = {(*starts)[i], (*ends)[i], (*steps)[i]};
  return cuts;
}

// Where the positions are known.
std::optional<Cut> Compose(const AxisSlice& first, const AxisSlice& second) {
  const Expr step = Expr(first.step) * second.step;
  const Expr start = first.start + second.start * first.step;
  const auto numbers = ToConstants(Shape{start, start + second.length * step, step});
  if (!numbers || step == 0) return std::nullopt;
  if (second.length == 0) return Cut{0, 0};
  return Cut{(*numbers)[0], (*numbers)[1] < 0 ? kPastStart : (*numbers)[1], (*numbers)[2]};
}

// x[a:b][c:d] for an axis of any length.
std::optional<Cut> Compose(const Cut& first, const Cut& second) {
  if (first.IsWhole() || second.IsWhole()) return first.IsWhole() ? second : first;
  const auto is_offset = [](int64_t bound) { return bound >= 0 && bound < kMaxDimension; };
  if (first.step != 1 || second.step < 1 || !is_offset(first.start) || !is_offset(second.start) ||
      std::min(first.end, second.end) < -kMaxDimension)
    return std::nullopt;
  Cut cut = {first.start + second.start, first.end, second.step};
  if (is_offset(second.end)) {
    if (first.end < 0) return std::nullopt;
    cut.end = std::min(first.end, first.start + second.end);
  } else if (second.end < 0) {
    if (is_offset(first.end)) return std::nullopt;
    cut.end = std::min<int64_t>(first.end, 0) + second.end;
  }
  return cut;
}

void MergeSlicePair(const PassContext& context, Node& second, const Node& first) {
  const Type &source = first.input(0)->type, &middle = first.output()->type;
  if (!source.shape || !middle.shape) return;
  // These also refuse parameters that cannot run.
  const auto inner = SlicesOf(Op(first), *source.shape), outer = SlicesOf(Op(second), *middle.shape);
  const auto inner_cuts = CutsOf(Op(first), source.rank()), outer_cuts = CutsOf(Op(second), source.rank());
  if (!inner || !outer || !inner_cuts || !outer_cuts) return;
  Dims starts, ends, axes, steps;
  for (int axis = 0; axis < source.rank(); ++axis) {
    std::optional<Cut> cut = Compose((*inner_cuts)[axis], (*outer_cuts)[axis]);
    if (!cut) cut = Compose((*inner)[axis], (*outer)[axis]);
    if (!cut) return;
    if (cut->IsWhole()) continue;
    starts.push_back(cut->start);
    ends.push_back(cut->end);
    axes.push_back(axis);
    steps.push_back(cut->step);
  }
  ReplaceResult(context, second, [&](Builder& builder) {
    if (axes.empty()) return first.input(0);
    return builder.Make("Slice", {first.input(0)},
                        {{"starts", starts}, {"ends", ends}, {"axes", axes}, {"steps", steps}});
  });
}

// A Slice that only Slices read goes once each of them is merged with it.
bool IsOnlySliced(const Value& value) {
  return value.uses.size() <= kMostSlicingReaders && std::ranges::all_of(value.uses, [](const Use& use) {
           return use.node->Is("Slice") && use.index == 0;
         });
}

// The same positions within the one part of the Concat that holds them all.
std::optional<Piece> WithinPart(const Value* value, const Node& concat) {
  std::optional<Piece> piece = value ? PieceOf(*value) : std::nullopt;
  if (!piece || concat.inputs.size() > kMaxTrackedElements ||
      piece->axis != NormalizeAxis(Op(concat).Int("axis"), piece->source->type.rank()))
    return std::nullopt;
  for (Value* part : concat.inputs) {
    if (!part->type.shape || !ProvenLessEqual(0, piece->start)) break;
    piece->source = part;
    if (ProvenLessEqual(piece->end(), part->type.dim(piece->axis))) return piece;
    piece->start = piece->start - part->type.dim(piece->axis);
  }
  return std::nullopt;
}

void BypassConcat(const PassContext& context, Node& node, const Node& concat) {
  for (Value* output : node.outputs) {
    if (!node.alive || !output || output->uses.empty()) continue;
    const std::optional<Piece> piece = WithinPart(output, concat);
    // A Split stays for its other outputs, so only a whole part is a gain.
    if (!piece || (node.outputs.size() > 1 && piece->length != piece->source->type.dim(piece->axis)))
      continue;
    context.rewriter.Apply(context.name, node, [&](Builder& builder) {
      builder.ReplaceEqual(*output, MakePiece(builder, *piece));
    });
  }
}

// The amounts of a Pad that adds a known constant and crops nothing.
std::optional<Dims> ConstantPadding(const Op& pad, int rank) {
  if (pad.String("mode") != "constant" || rank < 0) return std::nullopt;
  const auto pads = PadsOf(pad, rank);
  const auto fits = [](const Expr& amount) {
    return ProvenLessEqual(0, amount) && ProvenLess(amount, kMaxDimension);
  };
  return pads && std::ranges::all_of(*pads, fits) ? ToConstants(*pads) : std::nullopt;
}

void MergePadPair(const PassContext& context, Node& second, const Node& first) {
  const int rank = first.input(0)->type.rank();
  std::optional<Dims> pads = ConstantPadding(Op(first), rank);
  const std::optional<Dims> more = ConstantPadding(Op(second), rank);
  const Value *a = first.input(2), *b = second.input(2);
  const bool same_input = a == b || (a && b && a->is_constant() && a->constant == b->constant);
  if (!pads || !more || !same_input || (!a && Op(first).FindFloat("value") != Op(second).FindFloat("value")))
    return;
  for (size_t i = 0; i < pads->size(); ++i) (*pads)[i] += (*more)[i];
  std::vector<Attribute> attributes = {{"pads", *pads}};
  if (const AttributeValue* value = first.FindAttribute("value")) attributes.push_back({"value", *value});
  ReplaceResult(context, second, [&](Builder& builder) {
    return builder.Make("Pad", {first.input(0), nullptr, first.input(2)}, attributes);
  });
}

}  // namespace

void SliceChainsPass(const PassContext& context) {
  ForEachStandardNode(context, [&](Node& node) {
    const Node* previous = node.input(0)->producer;
    if (!previous || !previous->is_standard()) return;
    if (previous->op == "Concat") return BypassConcat(context, node, *previous);
    if (previous->op != node.op) return;
    if (node.op == "Slice" && IsOnlySliced(*node.input(0))) MergeSlicePair(context, node, *previous);
    if (node.op == "Pad" && node.input(0)->SoleUser()) MergePadPair(context, node, *previous);
  });
}

}  // namespace graphweld
