#include <algorithm>
#include <cmath>

#include "graph/traversal.h"
#include "ops/schema/definition.h"
#include "precision/write/lowered_model.h"
#include "precision/write/node_writer.h"

namespace graphweld::precision {
namespace {

// The shape in which a scale for each stored row broadcasts over the weights.
Dims RowScaleDims(const Layer& layer) {
  Dims dims = layer.weights->constant.dims();
  for (int64_t rest = layer.depth, axis = std::ssize(dims) - 1; rest > 1; --axis)
    rest /= std::exchange(dims[axis], 1);
  return dims;
}

// Whether ONNX Runtime would take this float node for one that its author forgot to quantize, and round its
// weights with a single scale. It looks past nodes that only move or clamp.
bool StandsBetweenQuantizers(const Node& node) {
  const auto is_transparent = [](const Node& other) {
    return HasTrait(other, kView) || HasTrait(other, kMovement) || other.Is("MaxPool");
  };
  const Node* before = node.input(0)->producer;
  while (before && is_transparent(*before)) before = before->input(0)->producer;
  const Node* after = node.output()->SoleUser();
  while (after && (is_transparent(*after) || after->Is("Relu") || after->Is("Clip")))
    after = after->output()->SoleUser();
  return before && before->Is("DequantizeLinear") && after && after->Is("QuantizeLinear");
}

class IntegerWriter {
 public:
  IntegerWriter(const Model& source, std::span<const Layer> layers, const Fitting& fitting,
                const NodeIds& kept)
      : source_(source),
        layers_(layers),
        fitting_(fitting),
        kept_(kept),
        rounded_(PlaceQuantizers(source, layers, kept)),
        lowered_{source.Clone()},
        editor_(lowered_.model),
        stored_(layers.size()) {}

  LoweredModel Write() && {
    std::multimap<int, std::pair<size_t, int>> roles;  // By node id: a layer, and the operand that it gives.
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (layers_[i].precision == Precision::kFloat32) continue;
      for (const Use& reader : layers_[i].readers) roles.insert({reader.node->id, {i, reader.index}});
      for (const Node* lookup : layers_[i].lookups) roles.insert({lookup->id, {i, 0}});
    }
    for (const Node* original : AllNodes(source_.graph())) {
      Node& node = lowered_.model.node(original->id);
      for (auto [role, end] = roles.equal_range(node.id); role != end && node.alive; ++role)
        Lower(node, role->second.first, role->second.second);
      if (original->output() && rounded_.contains(original->output()->id) && node.alive) RoundResult(node);
    }
    for (Node* node : AllNodes(lowered_.model.graph())) ShieldFloatNode(*node);
    InferModel(lowered_.model);
    return std::move(lowered_);
  }

 private:
  // The constants of one layer, which all its nodes share.
  struct Stored {
    Value *codes = nullptr, *scales = nullptr, *row_scales = nullptr, *zero_points = nullptr;
  };

  void Lower(Node& node, size_t index, int operand) {
    const Layer& layer = layers_[index];
    LoweredNode& record = lowered_.nodes[node.id];
    record.operands.assign(node.inputs.begin(), node.inputs.end());
    record.results.clear();
    std::ranges::copy_if(node.outputs, std::back_inserter(record.results), std::identity());
    NodeWriter writer(editor_, node);
    Value* replacement = nullptr;
    if (node.Is("Gather")) {
      replacement = LookUp(writer, node, index);
    } else if (layer.precision == Precision::kInt8Dynamic) {
      replacement = MultiplyDynamically(writer, node, index);
    } else if (layer.precision == Precision::kInt8) {
      record.operand_grid = GridOf(*source_.node(node.id).input(0));
      record.operands[0] = MultiplyStatically(writer, node, index, record.operand_grid);
    } else if (layer.kind == LayerKind::kProduct) {
      SetDequantizedWeights(writer, node, index);
    } else {
      // Runtimes fold this form once, where they would run a DequantizeLinear every time.
      Value* widened = writer.Cast(Codes(index), ElementType::kFloat32);
      editor_.SetInput(node, operand, writer.Add("Mul", {widened, RowScales(index)}));
    }
    if (replacement) {
      editor_.ReplaceAllUses(*node.output(), *replacement);
      record.results = {replacement};
    }
    editor_.Commit();
  }

  Value* Shared(Value*& value, size_t index, const Tensor& tensor, std::string_view suffix) {
    if (!value || !value->alive)
      value = editor_.AddConstant(tensor, StrCat(layers_[index].weights->name, suffix));
    return value;
  }
  Value* Codes(size_t index) {
    return Shared(stored_[index].codes, index, fitting_.weights[index].codes, "_quantized");
  }
  Value* Scales(size_t index) {
    return Shared(stored_[index].scales, index, fitting_.weights[index].scales, "_scale");
  }
  Value* RowScales(size_t index) {
    return Shared(stored_[index].row_scales, index,
                  fitting_.weights[index].scales.Reshaped(RowScaleDims(layers_[index])), "_row_scale");
  }

  // As [depth, columns] for a product. A tied table is stored once, and runtimes transpose it when they load
  // it.
  Value* ProductCodes(NodeWriter& writer, size_t index) {
    return layers_[index].lookups.empty() ? Codes(index) : writer.Add("Transpose", {Codes(index)});
  }

  // ONNX Runtime can turn int8 weights into uint8 ones, but only with zero points that no other node reads.
  static Value* OwnZeros(NodeWriter& writer, Dims dims) {
    return writer.Constant(Tensor(ElementType::kInt8, std::move(dims)), "zero_point");
  }

  // ONNX Runtime refuses a model if it would fuse a product with weights of an outer graph. It folds a
  // Transpose that moves nothing into a constant of the subgraph, and has no other operator that copies 4-bit
  // elements.
  static Value* MadeLocal(NodeWriter& writer, Value* operand) {
    if (!operand->is_constant()) return operand;
    return writer.Add("Transpose", {operand},
                      {{"perm", operand->constant.rank() == 1 ? Dims{0} : Dims{0, 1}}});
  }

  Value* LookUp(NodeWriter& writer, const Node& gather, size_t index) {
    Value* rows = writer.Cast(writer.Add("Gather", {Codes(index), gather.input(1)}), ElementType::kFloat32);
    return writer.Add("Mul", {rows, writer.Add("Gather", {RowScales(index), gather.input(1)})});
  }

  void SetDequantizedWeights(NodeWriter& writer, Node& node, size_t index) {
    const Layer& layer = layers_[index];
    const RoundedWeights& weights = fitting_.weights[index];
    std::vector<Value*> operands = {ProductCodes(writer, index), Scales(index)};
    std::vector<Attribute> attributes;
    if (weights.format.block_size > 0) {
      if (weights.scales.type() != ElementType::kFloat32)
        operands[1] = writer.Cast(operands[1], ElementType::kFloat32);
      operands.push_back(Shared(stored_[index].zero_points, index, weights.zero_points, "_zero_point"));
      attributes = {{"axis", int64_t{0}}, {"block_size", weights.format.block_size}};
    } else {
      operands.push_back(OwnZeros(writer, {layer.columns}));
      attributes = {{"axis", int64_t{layer.kind == LayerKind::kProduct}}};
    }
    if (layer.precision != Precision::kInt8 && layer.Nodes().size() > 1 && node.graph->owner) {
      for (Value*& operand : operands) operand = MadeLocal(writer, operand);
    }
    editor_.SetInput(node, 1, writer.Add("DequantizeLinear", operands, attributes));
    editor_.RemoveAttribute(node, "transB");
  }

  Value* MultiplyDynamically(NodeWriter& writer, const Node& node, size_t index) {
    Node*& quantizer = dynamic_quantizers_[{node.input(0), node.graph}];
    if (!quantizer || !quantizer->alive)
      quantizer = writer.AddNode("DynamicQuantizeLinear", {node.input(0)}, {}, 3);
    Node* product = writer.AddNode("MatMulInteger", {quantizer->output(0), ProductCodes(writer, index),
                                                     quantizer->output(2), OwnZeros(writer, {})});
    if (!node.name.empty()) product->name = node.name;
    Value* sums = writer.Cast(product->output(), ElementType::kFloat32);
    Value* result = writer.Add("Mul", {sums, writer.Add("Mul", {quantizer->output(1), Scales(index)})});
    if (!node.Is("Gemm")) return result;
    const auto times = [&](Value* value, double factor) {
      return factor == 1
                 ? value
                 : writer.Add("Mul", {value, writer.Constant(Tensor::Scalar(ElementType::kFloat32, factor))});
    };
    result = times(result, Op(node).Float("alpha"));
    const double beta = Op(node).Float("beta");
    return node.input(2) && beta != 0 ? writer.Add("Add", {result, times(node.input(2), beta)}) : result;
  }

  // Returns the operand before its rounding.
  const Value* MultiplyStatically(NodeWriter& writer, Node& node, size_t index, const ActivationGrid& grid) {
    const Node& original = source_.node(node.id);
    Value* operand = node.input(0);
    const bool is_rounded = rounded_.contains(original.input(0)->id) && operand->graph == node.graph &&
                            operand->ProducedBy("DequantizeLinear");
    if (is_rounded) {
      operand = operand->producer->input(0)->producer->input(0);
    } else {
      Value*& rounded = rounded_operands_[{operand, node.graph}];
      if (!rounded || !rounded->alive) rounded = Round(writer, operand, grid);
      editor_.SetInput(node, 0, rounded);
    }
    SetDequantizedWeights(writer, node, index);
    if (const Value* bias = BiasOf(original, layers_[index])) {
      editor_.SetInput(node, 2, IntegerBias(writer, *bias, grid.scale, fitting_.weights[index].scales));
    }
    if (node.Is("Conv")) awaiting_rounding_[ResultAfterClamp(original, kept_).id] = node.id;
    return operand;
  }

  static Value* IntegerBias(NodeWriter& writer, const Value& bias, float operand_scale,
                            const Tensor& weight_scales) {
    Tensor scales(ElementType::kFloat32, weight_scales.dims());
    std::vector<double> codes = bias.constant.ToDoubles();
    for (size_t j = 0; j < codes.size(); ++j) {
      const float scale = scales.mutable_values<float>()[j] =
          operand_scale * weight_scales.values<float>()[j];
      codes[j] = std::nearbyint(codes[j] / scale);
    }
    return writer.Add("DequantizeLinear",
                      {writer.Constant(Tensor::FromDoubles(ElementType::kInt32, scales.dims(), codes),
                                       bias.name + "_quantized"),
                       writer.Constant(scales, bias.name + "_scale")},
                      {{"axis", int64_t{0}}});
  }

  const ActivationGrid& GridOf(const Value& original) const {
    const auto rounded = rounded_.find(original.id);
    return fitting_.grids.at(rounded == rounded_.end() ? original.id : rounded->second->id);
  }

  static Value* Round(NodeWriter& writer, Value* value, const ActivationGrid& grid) {
    Value* scale = writer.Constant(Tensor::Scalar(ElementType::kFloat32, grid.scale), value->name + "_scale");
    Value* zero_point =
        writer.Constant(Tensor::Scalar(ElementType::kUint8, grid.zero_point), value->name + "_zero_point");
    return writer.Add("DequantizeLinear",
                      {writer.Add("QuantizeLinear", {value, scale, zero_point}), scale, zero_point});
  }

  void RoundResult(Node& node) {
    NodeWriter writer(editor_, node);
    Value& result = *node.output();
    Value* rounded = Round(writer, &result, GridOf(source_.value(result.id)));
    editor_.ReplaceAllUses(result, *rounded);
    result.name += "_float";
    editor_.Commit();
    if (const auto layer = awaiting_rounding_.find(result.id); layer != awaiting_rounding_.end())
      lowered_.nodes[layer->second].results = {rounded};
  }

  // A Sum of one operand changes nothing, and no runtime looks past it.
  void ShieldFloatNode(Node& node) {
    if (!(node.Is("Conv") || node.Is("ConvTranspose") || node.Is("Gemm"))) return;
    if (node.input(1)->ProducedBy("DequantizeLinear") || !StandsBetweenQuantizers(node)) return;
    editor_.SetInput(node, 0, NodeWriter(editor_, node).Add("Sum", {node.input(0)}));
    editor_.Commit();
  }

  const Model& source_;
  const std::span<const Layer> layers_;
  const Fitting& fitting_;
  const NodeIds& kept_;
  const RoundedValues rounded_;
  LoweredModel lowered_;
  Editor editor_;
  std::vector<Stored> stored_;
  // Runtimes fuse only within one graph, so each has its own.
  std::map<std::pair<const Value*, const Graph*>, Node*> dynamic_quantizers_;
  std::map<std::pair<const Value*, const Graph*>, Value*> rounded_operands_;
  std::map<int, int> awaiting_rounding_;  // The convolution that gives each value, by their ids.
};

}  // namespace

LoweredModel WriteIntegerLayers(const Model& model, std::span<const Layer> layers, const Fitting& fitting,
                                const NodeIds& kept) {
  return IntegerWriter(model, layers, fitting, kept).Write();
}

}  // namespace graphweld::precision
