// A MatMul with weights on a channels-last image becomes a 1x1 Conv, which saves the Transposes around it.
#include "passes/layout/push_transposes.h"
#include "passes/layout/visit.h"
#include "passes/pipeline/entry_points.h"

namespace graphweld {
namespace {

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

void PointwiseConvsPass(const PassContext& context) {
  const Permutation channels_first = {0, 3, 1, 2};
  RegionMover mover(context);
  ForEachStandardNode(context, [&](Node& node) {
    if (node.op == "Transpose" && Op(node).FindInts("perm") == channels_first)
      mover.Move(node, *node.input(0), PointwiseConvolutions(channels_first));
  });
}

}  // namespace graphweld
