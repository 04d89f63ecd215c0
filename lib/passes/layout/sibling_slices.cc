// Several nodes that each take their own part of one tensor become one Split.
#include <algorithm>
#include <unordered_set>
#include <utility>

#include "ops/schema/definition.h"
#include "ops/schema/op.h"
#include "passes/layout/pieces.h"
#include "passes/layout/rearrangement.h"
#include "passes/layout/visit.h"
#include "passes/pipeline/entry_points.h"

namespace graphweld {
namespace {

struct Part {
  Value* value;
  int64_t start, length;
};

// The parts along `axis` that readers in this graph cut out, in order and without overlap.
std::vector<Part> DisjointParts(const Value& source, const Graph* graph, int axis) {
  std::vector<Part> parts;
  for (const Use& use : source.uses) {
    if (use.index != 0 || use.node->graph != graph || use.node->outputs.size() != 1) continue;
    const std::optional<Piece> piece = PieceOf(*use.node->output());
    if (piece && piece->axis == axis && piece->start.is_constant() && piece->length.constant() > 0)
      parts.push_back({use.node->output(), *piece->start.constant(), *piece->length.constant()});
  }
  const auto key = [](const Part& part) { return std::pair(part.start + part.length, part.value->id); };
  std::ranges::sort(parts, {}, key);
  std::vector<Part> disjoint;
  for (const Part& part : parts)
    if (disjoint.empty() || part.start >= disjoint.back().start + disjoint.back().length)
      disjoint.push_back(part);
  return disjoint;
}

void SplitSiblings(const PassContext& context, Node& anchor, const Piece& piece) {
  const std::optional<int64_t> length = piece.source->type.dim(piece.axis).constant();
  const std::vector<Part> parts = DisjointParts(*piece.source, anchor.graph, piece.axis);
  if (!length || parts.size() < 2) return;
  std::vector<int64_t> sizes;
  std::vector<Value*> replaced;  // Null for a gap.
  int64_t position = 0, unread = 0;
  const auto extend = [&](int64_t end, Value* value) {
    if (end == position) return;
    if (!value) unread += end - position;
    sizes.push_back(end - std::exchange(position, end));
    replaced.push_back(value);
  };
  for (const Part& part : parts) {
    extend(part.start, nullptr);
    extend(part.start + part.length, part.value);
  }
  extend(*length, nullptr);
  if (unread * 4 > *length) return;  // A Split copies the gaps too.
  context.rewriter.Apply(context.name, anchor, [&](Builder& builder) {
    const Node* split =
        builder.MakeNode("Split", {piece.source}, {{"axis", int64_t{piece.axis}}, {"split", sizes}},
                         static_cast<int>(sizes.size()));
    for (size_t i = 0; i < sizes.size(); ++i)
      if (replaced[i]) builder.Replace(*replaced[i], split->output(i));
  });
}

// Every position along an axis as a tensor without that axis: x[0], x[1], ...
struct Unbinding {
  int axis = 0;
  std::vector<Value*> parts;
  int nodes = 0;
  bool frees_source = false;  // Nothing else reads it.
};

std::optional<Unbinding> UnbindingByGathers(const Node& gather) {
  const Value& source = *gather.input(0);
  Unbinding unbinding = {NormalizeAxis(Op(gather).Int("axis"), source.type.rank())};
  const int64_t length = source.type.dim(unbinding.axis).constant().value_or(0);
  if (length > std::ssize(source.uses)) return std::nullopt;
  unbinding.parts.resize(length);
  for (const Use& use : source.uses) {
    const Node& node = *use.node;
    if (!node.Is("Gather") || use.index != 0 || node.graph != gather.graph || !node.input(1)->is_constant() ||
        node.input(1)->type.rank() != 0 ||
        NormalizeAxis(Op(node).Int("axis"), source.type.rank()) != unbinding.axis)
      continue;
    const int64_t index = node.input(1)->constant.IntAt(0);
    if (index >= -length && index < length)
      unbinding.parts[index < 0 ? index + length : index] = node.output();
  }
  if (std::ranges::count(unbinding.parts, nullptr) > 0) return std::nullopt;
  unbinding.nodes = static_cast<int>(length);
  unbinding.frees_source = length == std::ssize(source.uses);
  return unbinding;
}

std::optional<Unbinding> UnbindingBySplit(const Node& split) {
  const Type& source = split.input(0)->type;
  Unbinding unbinding = {NormalizeAxis(Op(split).Int("axis"), source.rank())};
  if (source.dim(unbinding.axis) != std::ssize(split.outputs)) return std::nullopt;
  Shape shape = *source.shape;
  shape.erase(shape.begin() + unbinding.axis);
  for (const Value* output : split.outputs) {
    const Node* view = output ? output->SoleUser() : nullptr;
    if (!IsView(view) || view->input(0) != output || view->graph != split.graph ||
        view->output()->type.shape != shape)
      return std::nullopt;
    unbinding.parts.push_back(view->output());
  }
  unbinding.nodes = static_cast<int>(split.outputs.size()) + 1;
  unbinding.frees_source = split.input(0)->SoleUser() != nullptr;
  return unbinding;
}

// The parts are laid side by side along one of their own axes, by the run that made their source.
struct SideBySide {
  Run run;
  Shape shape;
  int64_t axis;
  int saved_nodes;
};

std::optional<SideBySide> LaySideBySide(Run run, const Shape& whole, const Unbinding& unbinding,
                                        int64_t axis) {
  Permutation permutation = IdentityPermutation(static_cast<int>(whole.size()));
  permutation.erase(permutation.begin() + unbinding.axis);
  Shape shape = Permuted(whole, permutation);
  shape[axis] = shape[axis] * whole[unbinding.axis];
  permutation.insert(permutation.begin() + axis, unbinding.axis);
  if (!run.rearrangement.Transpose(whole, permutation)) return std::nullopt;
  const std::optional<MovementCost> cost = run.rearrangement.Cost(shape);
  const MovementCost freed = unbinding.frees_source ? run.cost : MovementCost();
  if (!cost || cost->copies > freed.copies) return std::nullopt;
  return SideBySide{std::move(run), std::move(shape), axis, unbinding.nodes + freed.nodes - cost->nodes - 1};
}

void SplitUnbinding(const PassContext& context, Node& anchor, const Unbinding& unbinding) {
  const Type& source = anchor.input(0)->type;
  if (unbinding.parts.size() < 2) return;
  std::optional<SideBySide> best;
  for (const Run& run : RunsTo(*anchor.input(0))) {
    for (int axis = 0; axis + 1 < source.rank(); ++axis) {
      std::optional<SideBySide> candidate = LaySideBySide(run, *source.shape, unbinding, axis);
      if (candidate && candidate->saved_nodes > (best ? best->saved_nodes : 0)) best = std::move(candidate);
    }
  }
  if (!best) return;
  context.rewriter.Apply(context.name, anchor, [&](Builder& builder) {
    Value* joined = best->run.rearrangement.Build(builder, best->run.source, best->shape);
    const int count = static_cast<int>(unbinding.parts.size());
    const Node* split = builder.MakeNode("Split", {joined}, {{"axis", best->axis}}, count);
    for (int i = 0; i < count; ++i) builder.Replace(*unbinding.parts[i], split->output(i));
  });
}

// The same function of every part, with no other operands than numbers, is taken once, before the Split.
bool HoistAbove(const PassContext& context, Node& split) {
  const Node* first = split.output()->SoleUser();
  if (split.outputs.size() < 2 || !first || !HasTrait(*first, kElementwise) || !IsDeterministic(*first))
    return false;
  const auto same_number = [](const Value* a, const Value* b) {
    return a && b ? a->is_constant() && a->type.rank() == 0 && a->constant == b->constant : a == b;
  };
  for (const Value* part : split.outputs) {
    const Node* reader = part ? part->SoleUser() : nullptr;
    if (!reader || !reader->Is(first->op) || reader->graph != split.graph || reader->input(0) != part ||
        reader->outputs.size() != 1 || reader->attributes != first->attributes ||
        !std::ranges::equal(std::span(reader->inputs).subspan(1), std::span(first->inputs).subspan(1),
                            same_number))
      return false;
  }
  return context.rewriter.Apply(context.name, split, [&](Builder& builder) {
    std::vector<Value*> operands = first->inputs, split_inputs = split.inputs;
    operands[0] = split.input(0);
    split_inputs[0] = builder.Remake(*first, operands)->output();
    const Node* parts = builder.Remake(split, split_inputs);
    for (const Value* part : split.outputs)
      builder.ReplaceEqual(*part->SoleUser()->output(), parts->output(part->output_index));
  });
}

}  // namespace

void SiblingSlicesPass(const PassContext& context) {
  // Each source is looked at once for each axis and kind, so that a wide fan-out stays linear.
  std::unordered_set<int64_t> seen;
  const auto is_new = [&](const Value& source, int64_t key) {
    return seen.insert(source.id * int64_t{256} + key).second;
  };
  ForEachStandardNode(context, [&](Node& node) {
    const Value& source = *node.input(0);
    // What is cut from a shape or a constant is better rebuilt or folded.
    if (!source.type.shape || source.type.elements || source.is_constant()) return;
    std::optional<Unbinding> unbinding;
    if (node.op == "Split") {
      if (!HoistAbove(context, node)) unbinding = UnbindingBySplit(node);
    } else if (source.uses.size() < 2) {
      return;
    } else if (const std::optional<Piece> piece = PieceOf(*node.output())) {
      if (is_new(source, piece->axis)) SplitSiblings(context, node, *piece);
    } else if (node.op == "Gather" &&
               is_new(source, kMaxRank + NormalizeAxis(Op(node).Int("axis"), source.type.rank()))) {
      unbinding = UnbindingByGathers(node);
    }
    if (unbinding) SplitUnbinding(context, node, *unbinding);
  });
}

}  // namespace graphweld
