// Sequence operators over lists that are known. Each list becomes a SequenceConstruct, which its readers then
// see through.
#include <algorithm>

#include "ops/schema/op.h"
#include "passes/pipeline/entry_points.h"
#include "support/error.h"

namespace graphweld {
namespace {

constexpr int64_t kMaxListLength = 1024;  // Each insertion copies the list.

using List = std::vector<Value*>;

std::optional<List> ListOf(const Value& sequence) {
  if (sequence.ProducedBy("SequenceEmpty")) return List();
  const Node* construct = sequence.ProducedBy("SequenceConstruct");
  return construct && std::ssize(construct->inputs) <= kMaxListLength ? std::optional(construct->inputs)
                                                                      : std::nullopt;
}

// `end` is one past the last valid position.
int64_t Position(const Node& node, int64_t length, int64_t end) {
  const Op op(node);
  const int64_t given = op.Has("position") ? op.Int("position") : end - 1;
  const int64_t position = given < 0 ? given + length : given;
  Require(position >= 0 && position < end, "the position is out of range");
  return position;
}

// With a new axis, the pieces side by side along the axis after it are the same elements in the same order.
Value* Concatenate(Builder& builder, const Node& node, List list) {
  const int64_t axis = Op(node).Int("axis");
  if (!Op(node).Int("new_axis")) return builder.Make("Concat", list, {{"axis", axis}});
  if (const Type& piece = list.front()->type; piece.shape && list.size() > 1) {
    const int at = NormalizeAxis(axis, piece.rank() + 1);
    Shape shape = *piece.shape;
    shape.insert(shape.begin() + at, std::ssize(list));
    if (at < piece.rank()) {
      Value* joined = builder.Make("Concat", list, {{"axis", int64_t{at}}});
      if (ConstantReshapeTarget(joined->type.shape, shape)) return builder.ReshapeTo(joined, shape);
    }
  }
  for (Value*& value : list) value = builder.Make("Unsqueeze", {value}, {{"axes", IntList({axis})}});
  return builder.Make("Concat", list, {{"axis", axis}});
}

Value* ReadList(Builder& builder, const Node& node, List list) {
  const int64_t length = std::ssize(list);
  if (node.op == "SequenceLength") return builder.Constant(Tensor::Int64s({length}).Reshaped({}));
  if (node.op == "SequenceAt") return list[Position(node, length, length)];
  if (node.op == "SequenceInsert")
    list.insert(list.begin() + Position(node, length, length + 1), node.input(1));
  if (node.op == "SequenceErase") list.erase(list.begin() + Position(node, length, length));
  Require(!list.empty(), "the list is empty");
  return node.op == "ConcatFromSequence" ? Concatenate(builder, node, list)
                                         : builder.Make("SequenceConstruct", list);
}

bool IsListReader(const Node& node) {
  if (node.Is("SequenceLength") || node.Is("ConcatFromSequence")) return true;
  if (!node.Is("SequenceAt") && !node.Is("SequenceInsert") && !node.Is("SequenceErase")) return false;
  return !Op(node).Has("position") || Op(node).FindInt("position");
}

bool DropsAxis(const Node& split) { return !split.input(1) && Op(split).Int("keepdims") == 0; }

Value* SplitToList(Builder& builder, const Node& node) {
  const Op op(node);
  const Tensor split = node.input(1) ? op.Known(1) : Tensor::Int64s({1}).Reshaped({});
  Require(static_cast<bool>(split), "the sizes are not known");
  std::vector<int64_t> sizes = split.ToInts();
  if (split.rank() == 0) {  // Chunks of this size, and what is left.
    const int64_t chunk = sizes[0], length = node.input(0)->type.dim(op.Int("axis")).constant().value_or(0);
    Require(chunk > 0 && length / chunk <= kMaxListLength, "there are too many pieces");
    sizes.assign(length / chunk, chunk);
    if (length % chunk != 0) sizes.push_back(length % chunk);
  }
  Require(!sizes.empty() && std::ssize(sizes) <= kMaxListLength, "the number of pieces is not known");
  const Node* pieces = builder.MakeNode(
      "Split", {node.input(0)}, {{"axis", op.Int("axis")}, {"split", sizes}}, static_cast<int>(sizes.size()));
  return builder.Make("SequenceConstruct", pieces->outputs);
}

}  // namespace

void SequencesPass(const PassContext& context) {
  context.rewriter.ForEachNode([&](Node& node) {
    const auto replace = [&](const std::function<Value*(Builder&)>& make) {
      context.rewriter.Apply(context.name, node,
                             [&](Builder& builder) { builder.ReplaceEqual(*node.output(), make(builder)); });
    };
    if (node.Is("SplitToSequence") && !DropsAxis(node)) {
      const auto reads_list = [](const Use& use) { return IsListReader(*use.node); };
      if (std::ranges::all_of(node.output()->uses, reads_list))
        replace([&](Builder& builder) { return SplitToList(builder, node); });
    } else if (IsListReader(node)) {
      const Node* split = node.input(0)->ProducedBy("SplitToSequence");
      if (const std::optional<List> list = ListOf(*node.input(0))) {
        replace([&](Builder& builder) { return ReadList(builder, node, *list); });
      } else if (split && DropsAxis(*split) && node.op == "SequenceAt" && node.input(1)->type.rank() == 0) {
        replace([&](Builder& builder) {
          return builder.Make("Gather", {split->input(0), node.input(1)}, {{"axis", Op(*split).Int("axis")}});
        });
      }
    }
  });
}

}  // namespace graphweld
