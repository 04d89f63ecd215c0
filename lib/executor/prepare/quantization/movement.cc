// With one scale for a whole tensor, moving its elements commutes with quantizing and dequantizing them.
#include <algorithm>
#include <vector>

#include "executor/prepare/quantization/quantizers.h"
#include "executor/prepare/quantization/rewrites.h"
#include "ops/infer/inference.h"
#include "ops/schema/definition.h"

namespace graphweld {
namespace {

bool MovesFirstInput(const Node& node) {
  if (node.Is("MaxPool")) return !node.output(1) && node.input(0)->type.rank() <= 4;
  if (node.Is("Resize")) {
    const Op resize(node);
    return node.input(0)->type.rank() == 4 && resize.String("mode") == "nearest" &&
           resize.String("coordinate_transformation_mode") != "tf_crop_and_resize";
  }
  if (node.Is("Pad")) {
    const Value* fill = node.input(2);
    return node.inputs.size() > 1 &&
           (!fill || (fill->is_constant() && fill->constant.size() == 1 && fill->constant.DoubleAt(0) == 0));
  }
  constexpr std::string_view kOthers[] = {"Transpose", "Slice",        "Split",
                                          "Gather",    "DepthToSpace", "SpaceToDepth"};
  return node.is_standard() && (HasTrait(node, kView) || std::ranges::count(kOthers, node.op) > 0);
}

// The quantizer or dequantizer, on another tensor.
Value* Reapplied(Builder& builder, const Node& conversion, Value* operand) {
  std::vector<Value*> inputs = {operand};
  for (size_t i = 1; i < conversion.inputs.size() && conversion.inputs[i]; ++i)
    inputs.push_back(builder.ReshapeTo(conversion.inputs[i], {}));
  return builder.Remake(conversion, inputs)->output();
}

// MaxPool takes bytes from opset 12 on, which changes nothing else about it.
const Node* OnCodes(Builder& builder, const Node& node, const std::vector<Value*>& inputs) {
  constexpr int kPoolsBytes = 12;
  if (!node.Is("MaxPool") || node.opset >= kPoolsBytes) return builder.Remake(node, inputs);
  Node* pool = builder.editor().AddNode(*node.graph, {.op = node.op,
                                                      .inputs = inputs,
                                                      .attributes = node.attributes,
                                                      .opset = kPoolsBytes,
                                                      .name = node.name});
  InferNode(*pool);
  return pool;
}

void DequantizeAfter(Builder& builder, Node& node, const Node& dequantize) {
  std::vector<Value*> inputs = node.inputs;
  inputs[0] = dequantize.inputs[0];
  if (node.Is("Pad")) {
    inputs.resize(std::max<size_t>(inputs.size(), 3));
    inputs[2] =
        builder.Constant(Tensor::Scalar(inputs[0]->type.element, QuantizationOf(dequantize)->zero_point));
  }
  std::vector<Value*> results = OnCodes(builder, node, inputs)->outputs;
  for (Value*& result : results) {
    if (result) result = Reapplied(builder, dequantize, result);
  }
  builder.ReplaceNode(node, results);
}

void QuantizeParts(Builder& builder, const Node& quantize, const Node& concat) {
  std::vector<Value*> parts;
  for (Value* part : concat.inputs) parts.push_back(Reapplied(builder, quantize, part));
  builder.ReplaceEqual(*quantize.output(), builder.Remake(concat, parts)->output());
}

}  // namespace

void MoveCodes(Rewriter& rewriter, Node& node) {
  const Node* source = node.input(0)->producer;
  if (!source) return;
  if (source->Is("Concat") && node.input(0)->SoleUser() && QuantizesToBytes(&node) && QuantizationOf(node)) {
    rewriter.Apply("quantize_parts", node, [&](Builder& builder) { QuantizeParts(builder, node, *source); });
    return;
  }
  // Weights are left as they lie, for the products that read them.
  if (!DequantizesBytes(source) || source->input(0)->is_constant()) return;
  if (!MovesFirstInput(node) || !QuantizationOf(*source)) return;
  rewriter.Apply("move_codes", node, [&](Builder& builder) { DequantizeAfter(builder, node, *source); });
}

}  // namespace graphweld
