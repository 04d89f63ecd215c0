// f(Expand(x), y) = f(x, y) for an elementwise f, when y stretches x as far. The same for a ConstantOfShape,
// which is an expanded scalar.
#include <algorithm>
#include <array>

#include "ops/op.h"
#include "passes/passes.h"

namespace graphweld {
namespace {

// Those whose operands all broadcast to each other.
bool Broadcasts(const Node& node) {
  static constexpr std::array<std::string_view, 22> kOperators = {
      "Add",        "And",         "BitShift", "BitwiseAnd", "BitwiseOr",
      "BitwiseXor", "Div",         "Equal",    "Greater",    "GreaterOrEqual",
      "Less",       "LessOrEqual", "Max",      "Mean",       "Min",
      "Mod",        "Mul",         "Or",       "Pow",        "Sub",
      "Sum",        "Where"};
  return node.is_standard() && node.opset >= 8 && node.inputs.size() <= 3 &&
         std::ranges::binary_search(kOperators, node.op);
}

Value* Unexpanded(Builder& builder, const Node& expansion) {
  if (expansion.op == "Expand") return expansion.input(0);
  const Tensor fill = Op(expansion).TensorAttribute("value");
  return builder.Constant(fill ? fill.Reshaped({}) : Tensor::Scalar(ElementType::kFloat32, 0));
}

}  // namespace

void RemoveBroadcasts(const PassContext& context) {
  context.rewriter.ForEachNode([&](Node& node) {
    for (size_t i = 0; i < node.inputs.size() && node.alive; ++i) {
      const Value* operand = node.inputs[i];
      if (!operand || !(operand->ProducedBy("Expand") || operand->ProducedBy("ConstantOfShape"))) continue;
      if (!Broadcasts(node)) return;
      context.rewriter.Apply(context.name, node, [&](Builder& builder) {
        std::vector<Value*> inputs = node.inputs;
        inputs[i] = Unexpanded(builder, *operand->producer);
        builder.Replace(*node.output(), builder.Remake(node, inputs)->output());
      });
    }
  });
}

}  // namespace graphweld
