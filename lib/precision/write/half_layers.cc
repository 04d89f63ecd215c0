#include <algorithm>

#include "graph/traversal.h"
#include "precision/write/lowered_model.h"
#include "precision/write/node_writer.h"

namespace graphweld::precision {
namespace {

class HalfWriter {
 public:
  HalfWriter(const Model& source, const NodeIds& half)
      : half_(half), lowered_{source.Clone()}, editor_(lowered_.model) {}

  LoweredModel Write(std::span<const Layer> layers) && {
    const std::vector<Node*> nodes = AllNodes(lowered_.model.graph());
    for (const Layer& layer : layers) {
      if (layer.precision != Precision::kFloat16Weights) continue;
      for (const Use& reader : layer.readers)
        WidenWeights(lowered_.model.node(reader.node->id), reader.index);
      for (const Node* lookup : layer.lookups) WidenWeights(lowered_.model.node(lookup->id), 0);
    }
    for (Node* node : nodes) {
      if (node->alive && half_.contains(node->id)) Halve(*node);
    }
    for (const Layer& layer : layers) {
      if (layer.precision == Precision::kFloat32) continue;
      for (const Node* original : layer.Nodes()) {
        const Node& node = lowered_.model.node(original->id);
        LoweredNode& record = lowered_.nodes[node.id] = {{node.inputs.begin(), node.inputs.end()}};
        std::ranges::copy_if(node.outputs, std::back_inserter(record.results), std::identity());
      }
    }
    InferModel(lowered_.model);
    return std::move(lowered_);
  }

 private:
  Value* HalfOf(Value& value, const Node& reader) {
    if (value.producer && half_.contains(value.producer->id)) return &value;
    Value*& half = halves_[{&value, value.is_constant() ? nullptr : reader.graph}];
    if (half && half->alive) return half;
    NodeWriter writer(editor_, reader);
    if (value.is_constant()) return half = writer.Constant(RoundedToFloat16(value.constant), value.name);
    // Tied weights are stored once.
    if (const Node* transpose = value.ProducedBy("Transpose");
        transpose && transpose->input(0)->is_constant())
      return half = writer.Add("Transpose", {HalfOf(*transpose->input(0), reader)}, transpose->attributes);
    return half = writer.Cast(&value, ElementType::kFloat16);
  }

  void WidenWeights(Node& node, int operand) {
    editor_.SetInput(
        node, operand,
        NodeWriter(editor_, node).Cast(HalfOf(*node.input(operand), node), ElementType::kFloat32));
    editor_.Commit();
  }

  void Halve(Node& node) {
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const bool is_half = node.input(i) && node.input(i)->type.element == ElementType::kFloat16;
      if (!is_half && FollowsNodeType(node, i)) editor_.SetInput(node, i, HalfOf(*node.input(i), node));
    }
    for (Value* output : node.outputs) {
      if (!output) continue;
      output->type.element = ElementType::kFloat16;
      output->declared = {};
      Value* widened = nullptr;
      for (const Use& use : std::vector(output->uses)) {
        const bool takes_half = half_.contains(use.node->id) && (use.index == 0 || !use.node->Is("Resize"));
        if (takes_half || use.node->Is("Shape")) continue;
        if (!widened) {
          widened = NodeWriter(editor_, node).Cast(output, ElementType::kFloat32);
          widened->name = std::exchange(output->name, output->name + "_float16");
        }
        editor_.SetInput(*use.node, use.index, widened);
      }
    }
    editor_.Commit();
  }

  const NodeIds& half_;
  LoweredModel lowered_;
  Editor editor_;
  std::map<std::pair<const Value*, const Graph*>, Value*> halves_;
};

}  // namespace

LoweredModel WriteHalfLayers(const Model& model, std::span<const Layer> layers, const NodeIds& half) {
  return HalfWriter(model, half).Write(layers);
}

}  // namespace graphweld::precision
