#include "passes/resizing/stacked_rows.h"

#include <algorithm>
#include <unordered_map>

#include "graph/traversal.h"
#include "ops/schema/definition.h"
#include "ops/schema/parameters.h"
#include "passes/convert/interface.h"
#include "passes/layout/rearrangement.h"
#include "passes/layout/region.h"
#include "passes/lowering/spellings.h"
#include "support/error.h"

namespace graphweld {
namespace {

using Stacks = std::unordered_map<const Value*, Value*>;

bool IsOneOf(const Node& node, std::initializer_list<std::string_view> operators) {
  return std::ranges::count(operators, node.op) > 0;
}

// The permutation that moves one axis to another place.
Permutation Moving(int rank, int from, int to) {
  Permutation permutation = IdentityPermutation(rank);
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + to, from);
  return permutation;
}

// A stack whose new axis is merged into the outside of one of the old axes.
Value* MergedInto(Builder& builder, Value* stack, int axis) {
  Shape shape = *stack->type.shape;
  if (shape.at(axis + 1) == 1) {
    Value* squeezed = builder.Make("Squeeze", {stack}, {{"axes", IntList({axis + 1})}});
    return Permute(builder, squeezed, Moving(squeezed->type.rank(), 0, axis));
  }
  shape[1] = shape[0] * shape[1];
  return builder.ReshapeTo(stack, Shape(shape.begin() + 1, shape.end()));
}

// One node, made again for operands of which some are stacks.
class StackedNode {
 public:
  StackedNode(Builder& builder, const Node& node, const Stacks& stacks, Value* batch_size)
      : builder_(builder),
        node_(node),
        op_(node),
        stacks_(stacks),
        batch_size_(batch_size),
        inputs_(node.inputs) {
    for (Value*& input : inputs_) input = stacks.contains(input) ? stacks.at(input) : input;
  }

  std::vector<Value*> Build() {
    if (HasTrait(node_, kElementwise) && !HasTrait(node_, kQuantization)) return Broadcasting(inputs_.size());
    if (node_.op == "MatMul") return {Product()};
    if (node_.op == "Gemm") return {Gemm()};
    if (node_.op == "Gather" && !IsStack(0)) return {Lookup()};
    if (node_.op == "Concat") return AlongLaterAxes(inputs_.size());
    if (node_.op == "GatherElements") return AlongLaterAxes(2);
    if (node_.op == "GridSample") return InOwnBatch(2);
    if (node_.op == "Attention") return InOwnBatch(node_.input(3) && IsStack(3) ? 4 : 3);
    if (node_.op == "RotaryEmbedding" && !node_.input(3)) return InOwnBatch(3);
    if (IsOneOf(node_, {"GRU", "LSTM", "RNN"})) return Recurrent();
    RequirePlainFrom(1);
    if (node_.op == "Identity") return inputs_;
    if (IsView(&node_)) return {View()};
    if (node_.op == "Expand") return Broadcasting(1);
    if (node_.op == "Transpose") return {Transposed()};
    if (node_.op == "Pad") return {Padded()};
    if (node_.op == "Tile")
      return builder_.Remake(node_, {inputs_[0], Joined(builder_.Ints({1}), inputs_[1])})->outputs;
    if (IsOneOf(node_, {"QuantizeLinear", "DequantizeLinear"}) && inputs_[1]->type.StaticSize() == 1)
      return builder_.Remake(node_, inputs_)->outputs;
    if (node_.op.ends_with("Pool") ||
        IsOneOf(node_, {"BatchNormalization", "Conv", "ConvTranspose", "DepthToSpace", "GroupNormalization",
                        "InstanceNormalization", "LRN", "QLinearConv", "Resize", "SpaceToDepth", "Upsample"}))
      return InOwnBatch(1);
    if (node_.op.starts_with("Reduce") ||
        IsOneOf(node_, {"ArgMax", "ArgMin", "CumSum", "DequantizeLinear", "Gather", "Hardmax",
                        "LayerNormalization", "LogSoftmax", "LpNormalization", "QuantizeLinear",
                        "RMSNormalization", "Slice", "Softmax", "Split", "TopK"}))
      return AlongLaterAxes(1);
    throw Refusal{"it has no form for a batch"};
  }

 private:
  bool IsStack(size_t index) const { return stacks_.contains(node_.input(index)); }
  int OldRank(size_t index) const { return KnownRank(*node_.input(index)); }
  void RequirePlainFrom(size_t first) const {
    for (size_t i = first; i < inputs_.size(); ++i) {
      if (IsStack(i)) throw Refusal{"a parameter depends on the sample"};
    }
  }
  Value* Joined(Value* first, Value* rest) {
    return builder_.Make("Concat", {first, rest}, {{"axis", int64_t{0}}});
  }

  // The operand as a stack of this old rank, if it is a stack.
  Value* Aligned(size_t index, int rank) {
    if (!IsStack(index) || OldRank(index) >= rank) return inputs_[index];
    const Permutation axes = IdentityPermutation(rank - OldRank(index) + 1);
    return Unsqueezed(builder_, inputs_[index], {axes.begin() + 1, axes.end()});
  }

  // The operand as a stack, if need be of copies.
  Value* Stacked(size_t index) {
    if (IsStack(index)) return inputs_[index];
    return builder_.Make("Expand",
                         {inputs_[index], Joined(batch_size_, builder_.Ints(Dims(OldRank(index), 1)))});
  }

  std::vector<Value*> Broadcasting(size_t count) {
    for (size_t i = 0; i < count; ++i) inputs_[i] = Aligned(i, KnownRank(*node_.output()));
    return builder_.Remake(node_, inputs_)->outputs;
  }

  Value* Product() {
    const bool has_vector = std::min(OldRank(0), OldRank(1)) < 2;
    if (has_vector && (IsStack(1) || OldRank(1) > 2)) throw Refusal{"it multiplies a vector"};
    return has_vector ? builder_.Remake(node_, inputs_)->output() : Broadcasting(2).front();
  }

  Value* Gemm() {
    const auto factor = [&](int index, const char* transposes) {
      if (op_.Int(transposes) == 0) return inputs_[index];
      return Permute(builder_, inputs_[index], IsStack(index) ? Permutation{0, 2, 1} : Permutation{1, 0});
    };
    const auto scaled = [&](Value* value, const char* name) {
      return op_.Float(name) == 1
                 ? value
                 : builder_.Make("Mul", {value, NumberLike(builder_, *value, op_.Float(name))});
    };
    Value* product = scaled(builder_.Make("MatMul", {factor(0, "transA"), factor(1, "transB")}), "alpha");
    return node_.input(2) ? builder_.Make("Add", {product, scaled(Aligned(2, 2), "beta")}) : product;
  }

  // The batch comes with the indices, and so lands at the axis.
  Value* Lookup() {
    Value* rows = builder_.Remake(node_, inputs_)->output();
    return Permute(builder_, rows, Moving(KnownRank(*rows), NormalizeAxis(op_.Int("axis"), OldRank(0)), 0));
  }

  Value* View() {
    Shape shape = node_.output()->type.shape.value_or(Shape());
    shape.insert(shape.begin(), inputs_[0]->type.dim(0));
    if (node_.output()->type.shape && CanView(*inputs_[0]->type.shape, shape))
      return ViewAs(builder_, inputs_[0], shape);
    if (node_.op != "Reshape") throw Refusal{"two of its sizes are open"};
    return builder_.Remake(node_, {inputs_[0], Joined(batch_size_, inputs_[1])})->output();
  }

  Value* Transposed() {
    Permutation permutation = {0};
    for (const int64_t axis : PermutationOf(op_, OldRank(0))) permutation.push_back(axis + 1);
    return Permute(builder_, inputs_[0], permutation);
  }

  Value* Padded() {
    Dims pads = ToConstants(PadsOf(op_, OldRank(0)).value_or(Shape{Expr::Unknown()})).value_or(Dims());
    if (pads.empty()) throw Refusal{"its amounts are not constant"};
    pads.insert(pads.begin() + OldRank(0), 0);
    pads.insert(pads.begin(), 0);
    std::vector<Attribute> attributes = node_.attributes;
    std::erase_if(attributes, [](const Attribute& attribute) { return attribute.name == "pads"; });
    attributes.push_back({"pads", pads});
    inputs_.resize(std::min<size_t>(inputs_.size(), 3));
    return builder_.Make("Pad", inputs_, attributes);
  }

  std::vector<Value*> AlongLaterAxes(size_t data_count) {
    for (size_t i = 0; i < data_count; ++i) inputs_[i] = Stacked(i);
    if (AxesOf(node_))
      return RemakeWithAxes(builder_, node_, inputs_, [](int64_t axis) { return axis + 1; })->outputs;
    if (!node_.op.starts_with("Reduce") || op_.Has("axes") || op_.FindInt("noop_with_empty_axes") == 1 ||
        OldRank(0) == 0)
      throw Refusal{"its axes are not known"};
    const Permutation axes = IdentityPermutation(OldRank(0) + 1);
    return {builder_.Make(node_.op, inputs_,
                          {{"axes", Dims(axes.begin() + 1, axes.end())}, {"keepdims", op_.Int("keepdims")}})};
  }

  // The sample's own batch of 1 is the axis after the steps, or after the directions.
  std::vector<Value*> Recurrent() {
    if (op_.FindInt("layout") == 1 || node_.input(0)->type.dim(1) != 1)
      throw Refusal{"it has a batch already"};
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const bool is_lengths = i == 4, has_batch = i == 0 || is_lengths || i == 5 || i == 6;
      if (!has_batch && IsStack(i)) throw Refusal{"a weight depends on the sample"};
      if (has_batch && inputs_[i]) inputs_[i] = MergedInto(builder_, Stacked(i), is_lengths ? 0 : 1);
    }
    std::vector<Value*> results = builder_.Remake(node_, inputs_)->outputs;
    for (Value*& result : results) {
      if (!result) continue;
      const int rank = KnownRank(*result);
      result = Unsqueezed(builder_, Permute(builder_, result, Moving(rank, rank - 2, 0)), {rank - 1});
    }
    return results;
  }

  // The operator keeps the positions of its first axis apart, so the batch joins that axis.
  std::vector<Value*> InOwnBatch(size_t data_count) {
    RequirePlainFrom(data_count);
    const Expr own = node_.input(0)->type.dim(0);
    for (size_t i = 0; i < data_count; ++i) {
      if (node_.input(i)->type.dim(0) != own) throw Refusal{"an operand is broadcast"};
      inputs_[i] = MergedInto(builder_, Stacked(i), 0);
    }
    if (node_.outputs.size() > 1 || node_.output()->type.dim(0) != own)
      throw Refusal{"it changes its first axis"};
    if (node_.op == "Resize" && node_.input(3) && !op_.Has("axes")) {
      Value* first = SliceOf(builder_, builder_.Make("Shape", {inputs_[0]}), 0, 0, 1);
      inputs_[3] = Joined(first, SliceOf(builder_, inputs_[3], 0, 1, kToTheEnd));
    }
    Value* merged = builder_.Remake(node_, inputs_)->output();
    if (own == 1) return {Unsqueezed(builder_, merged, {1})};
    Shape shape = *node_.output()->type.shape;
    shape.insert(shape.begin(), batch_size_->type.elements->front());
    return {builder_.ReshapeTo(merged, shape)};
  }

  Builder& builder_;
  const Node& node_;
  const Op op_;
  const Stacks& stacks_;
  Value* batch_size_;  // A tensor of one element.
  std::vector<Value*> inputs_;
};

// A sample's shape is that of its stack without the first axis.
void ReplaceShape(Builder& builder, const Node& node, Value* stack) {
  Value* sizes = SliceOf(builder, builder.Make("Shape", {stack}), 0, 1, kToTheEnd);
  sizes = SliceOf(builder, sizes, 0, Op(node).FindInt("start").value_or(0),
                  Op(node).FindInt("end").value_or(kToTheEnd));
  builder.editor().ReplaceAllUses(*node.output(), *sizes);
}

void StackNodes(Builder& builder, const std::vector<Node*>& nodes, Stacks& stacks, Value* batch_size) {
  const auto is_stack = [&](const Value* value) { return stacks.contains(value); };
  for (Node* node : nodes) {
    if (std::ranges::any_of(Captures(*node), is_stack)) throw Refusal{"a subgraph reads the sample"};
    if (IsUnused(*node) || std::ranges::none_of(node->inputs, is_stack)) continue;
    if (!node->is_standard()) throw Refusal{"its meaning is not known"};
    if (node->op == "Shape") {
      ReplaceShape(builder, *node, stacks.at(node->input(0)));
      continue;
    }
    Builder at_node(builder.editor(), *node);
    const std::vector<Value*> results = StackedNode(at_node, *node, stacks, batch_size).Build();
    for (size_t i = 0; i < results.size(); ++i) {
      if (!node->output(i)) continue;
      if (!results[i]->type.shape || !node->output(i)->type.shape)
        throw Refusal{"a result's rank is not known"};
      stacks[node->output(i)] = results[i];
    }
  }
}

void StackGraph(Builder& builder, const std::map<int, int>& axes, const Expr& batch) {
  Model& model = builder.model();
  Graph& graph = model.graph();
  const std::vector<Node*> nodes = SortedNodes(graph);
  // The old nodes go on reading stand-ins of the old type, from which their parameters are worked out.
  Stacks stacks;
  std::vector<std::pair<Shape, int>> layouts;
  for (const auto& [id, axis] : axes) {
    Value& input = model.value(id);
    Value* sample = builder.Make("Identity", {&input});
    builder.editor().ReplaceAllUses(input, *sample);
    layouts.emplace_back(*input.type.shape, axis);
    (*input.declared.shape)[axis] = batch;
    (*input.type.shape)[axis] = batch.is_constant() ? batch : Expr::Symbol(batch.symbol());
    stacks[sample] =
        Unsqueezed(builder, Permute(builder, &input, Moving(input.type.rank(), axis, 0)), {axis + 1});
  }
  const auto [first, first_axis] = *axes.begin();
  Value* batch_size =
      builder.Make("Gather", {builder.Make("Shape", {&model.value(first)}), builder.Ints({first_axis})});
  StackNodes(builder, nodes, stacks, batch_size);
  for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
    const Value* output = graph.outputs()[i];
    if (!stacks.contains(output)) continue;
    if (KnownRank(*output) == 0) throw Refusal{"an output has no axis for the batch"};
    // A state comes back with the batch where it went in.
    const auto layout = std::ranges::find(layouts, *output->type.shape, &std::pair<Shape, int>::first);
    Value* merged = MergedInto(builder, stacks.at(output), layout == layouts.end() ? 0 : layout->second);
    builder.editor().SetInput(*graph.sink, i, merged);
  }
}

}  // namespace

bool StackRows(Model& model, const std::map<int, int>& axes, const Expr& batch) {
  Editor editor(model);
  Builder builder(editor, *model.graph().sink);
  try {
    StackGraph(builder, axes, batch);
  } catch (const Refusal&) {
    return false;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    return false;
  }
  editor.Commit();
  EraseUnusedNodes(model);
  return true;
}

}  // namespace graphweld
