// Transposes move through the nodes that can work along any order of axes, until they cancel.
#include <algorithm>

#include "ops/copy.h"
#include "ops/operator.h"
#include "ops/parameters.h"
#include "passes/layout/rearrangement.h"
#include "passes/layout/region.h"
#include "passes/layout/visit.h"
#include "passes/passes.h"

namespace graphweld {
namespace {

class Transposition : public Relayout {
 public:
  explicit Transposition(Permutation permutation)
      : permutation_(std::move(permutation)), inverse_(Inverse(permutation_)) {}

  uint64_t Hash() const override { return Tensor::Int64s(permutation_).Hash(); }
  bool Accepts(const Node& node) const override;
  Node* Rebuild(Builder& builder, const Node& node, std::vector<Value*> inputs) const override;

  bool IsConverter(const Node* node) const override { return node && node->Is("Transpose"); }
  bool ConvertersCopy() const override { return true; }
  bool EntersFreely(const Value& value) const override {
    return IsConverter(value.producer) && value.type.rank() == rank() && OrderOf(*value.producer) == inverse_;
  }
  bool LeavesFreely(const Node& converter) const override { return OrderOf(converter) == permutation_; }

  Value* Enter(Builder& builder, Value& value) const override {
    if (value.is_constant()) {
      Dims dims = value.constant.dims();
      dims.insert(dims.begin(), rank() - dims.size(), 1);
      return builder.Constant(Transposed(value.constant.Reshaped(dims), permutation_), value.name);
    }
    if (!IsConverter(value.producer)) return Permute(builder, &value, permutation_);
    return Permute(builder, value.producer->input(0), Permuted(OrderOf(*value.producer), permutation_));
  }
  Value* Leave(Builder& builder, Value* converted, const Value&, const Node* converter) const override {
    return Permute(builder, converted, converter ? Permuted(inverse_, OrderOf(*converter)) : inverse_);
  }

 protected:
  int rank() const { return static_cast<int>(permutation_.size()); }
  Permutation OrderOf(const Node& transpose) const { return PermutationOf(Op(transpose), rank()); }

  Permutation permutation_, inverse_;
};

bool Transposition::Accepts(const Node& node) const {
  const auto fits = [&](const Value* value) {
    return !value || value->type.rank() == rank() ||
           (value->type.rank() <= 1 && value->type.StaticSize() == 1) ||
           (value->is_constant() && value->type.rank() < rank());
  };
  if (node.output()->type.rank() != rank() ||
      !std::ranges::all_of(std::span(node.inputs).first(DataInputsOf(node)), fits))
    return false;
  if (HasTrait(node, kElementwise)) return true;
  if (node.op == "Pad") {
    const auto pads = PadsOf(Op(node), rank());
    return pads && ToConstants(*pads) && Op(node).String("mode") == "constant";
  }
  if (node.op == "Softmax" || node.op == "LogSoftmax") {
    // Along any axis but the last it is slow, and before opset 13 it spans all later ones.
    const int64_t axis = AxesOf(node).value()[0];
    return node.opset >= 13 && (axis != rank() - 1 || inverse_[axis] == axis);
  }
  if (node.op == "Concat" || node.op == "Split" || node.op == "Slice") return AxesOf(node).has_value();
  std::optional<Dims> axes = node.op.starts_with("Reduce") ? AxesOf(node) : std::nullopt;
  if (!axes) return false;
  // The elements must still be summed in the same order.
  std::ranges::sort(*axes);
  return std::ranges::is_sorted(Permuted(inverse_, *axes));
}

Node* Transposition::Rebuild(Builder& builder, const Node& node, std::vector<Value*> inputs) const {
  if (HasTrait(node, kElementwise)) return builder.Remake(node, std::move(inputs));
  if (node.op != "Pad")
    return RemakeWithAxes(builder, node, std::move(inputs), [&](int64_t axis) { return inverse_[axis]; });
  const Dims old = *ToConstants(*PadsOf(Op(node), rank()));
  Dims pads;
  for (int side : {0, rank()})
    for (int64_t axis : permutation_) pads.push_back(old[side + axis]);
  std::vector<Attribute> attributes = {{"pads", pads}};
  if (const AttributeValue* value = node.FindAttribute("value")) attributes.push_back({"value", *value});
  return builder.MakeNode("Pad", {inputs[0], nullptr, node.input(2)}, std::move(attributes));
}

// With the channels first, a product with weights is a convolution over one pixel, which takes in a bias.
class PointwiseConvolutions : public Transposition {
 public:
  using Transposition::Transposition;

  bool Accepts(const Node& node) const override {
    if (node.op != "MatMul") return Transposition::Accepts(node);
    const Value& weights = *node.input(1);
    return node.input(0)->type.rank() == rank() && weights.is_constant() && weights.SoleUser() &&
           weights.type.rank() == 2 && weights.type.element == ElementType::kFloat32 &&
           weights.constant.size() > 0;
  }

  int Saves(const Node& node) const override {
    const Node* add = node.op == "Add" ? &node : nullptr;
    for (int i = 0; add && i < 2; ++i) {
      const Value &product = *add->input(i), &bias = *add->input(1 - i);
      if (product.ProducedBy("MatMul") && product.SoleUser() && Accepts(*product.producer) &&
          bias.is_constant() && bias.type.shape == Shape{product.type.dim(-1)})
        return 1;
    }
    return 0;
  }

  Node* Rebuild(Builder& builder, const Node& node, std::vector<Value*> inputs) const override {
    if (node.op != "MatMul") return Transposition::Rebuild(builder, node, std::move(inputs));
    const Tensor& matrix = node.input(1)->constant;
    const Tensor filters =
        Transposed(matrix, Dims{1, 0}).Reshaped({matrix.dims()[1], matrix.dims()[0], 1, 1});
    matrix.ReleasePages();
    Node* conv = builder.MakeNode("Conv", {inputs[0], builder.Constant(filters, node.input(1)->name)},
                                  {{"kernel_shape", IntList({1, 1})}});
    conv->name = node.name;
    return conv;
  }
};

}  // namespace

void PushTransposes(const PassContext& context) {
  RegionMover mover(context);
  ForEachStandardNode(context, [&](Node& node) {
    if (node.op != "Transpose" || node.output()->type.rank() < 2) return;
    const Permutation permutation = PermutationOf(Op(node), node.output()->type.rank());
    if (std::ranges::is_sorted(permutation) || mover.Move(node, *node.input(0), Transposition(permutation)))
      return;
    mover.Move(node, *node.output(), Transposition(Inverse(permutation)));
  });
}

void FormPointwiseConvs(const PassContext& context) {
  const Permutation channels_first = {0, 3, 1, 2};
  RegionMover mover(context);
  ForEachStandardNode(context, [&](Node& node) {
    if (node.op == "Transpose" && Op(node).FindInts("perm") == channels_first)
      mover.Move(node, *node.input(0), PointwiseConvolutions(channels_first));
  });
}

}  // namespace graphweld
