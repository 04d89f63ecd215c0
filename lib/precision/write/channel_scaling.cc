#include "precision/write/channel_scaling.h"

#include <algorithm>
#include <map>

#include "precision/fit/weight_rounding.h"
#include "precision/write/node_writer.h"

namespace graphweld::precision {
namespace {

Dims ChannelDims(int64_t channels, int trailing_axes) {
  Dims dims(1 + trailing_axes, 1);
  dims[0] = channels;
  return dims;
}

Tensor Reciprocals(std::span<const float> divisors, int trailing_axes) {
  Tensor reciprocals(ElementType::kFloat32, ChannelDims(std::ssize(divisors), trailing_axes));
  std::ranges::transform(divisors, reciprocals.mutable_values<float>().begin(),
                         [](float divisor) { return 1 / divisor; });
  return reciprocals;
}

void SetWeights(Editor& editor, Layer& layer, Tensor tensor) {
  Value* weights = editor.AddConstant(std::move(tensor), layer.weights->name);
  for (const Use& reader : layer.readers) {
    const bool is_direct = reader.node->input(reader.index) == layer.weights;
    editor.SetInput(*reader.node, reader.index,
                    is_direct ? weights : NodeWriter(editor, *reader.node).Add("Transpose", {weights}));
  }
  for (Node* lookup : layer.lookups) editor.SetInput(*lookup, 0, weights);
  layer.weights = weights;
  editor.Commit();
}

void MultiplyRows(Editor& editor, Layer& layer, std::span<const float> divisors) {
  std::vector<float> rows(layer.groups * layer.depth), columns(layer.columns, 1);
  for (int64_t row = 0; row < std::ssize(rows); ++row) rows[row] = divisors[layer.ChannelOf(0, row)];
  SetWeights(editor, layer, ScaledWeights(layer, rows, columns));
  for (Node* lookup : layer.lookups) {
    NodeWriter writer(editor, *lookup);
    Value& scaled = *lookup->output();
    editor.ReplaceAllUses(scaled, *writer.Add("Mul", {&scaled, writer.Constant(Reciprocals(divisors, 0))}));
    scaled.name += "_scaled";
    editor.Commit();
  }
}

void DivideColumns(Editor& editor, const ChannelWriter& writer, std::span<const float> divisors) {
  Layer& layer = *writer.layer;
  std::vector<float> rows(layer.groups * layer.depth, 1), columns(layer.columns, 1);
  for (size_t channel = 0; channel < divisors.size(); ++channel)
    columns[writer.first + channel] /= divisors[channel];
  SetWeights(editor, layer, ScaledWeights(layer, rows, columns));
}

void DivideConstant(Editor& editor, const ChannelConstant& constant, std::span<const float> divisors) {
  const Value& old = *constant.use.node->input(constant.use.index);
  std::vector<double> values = old.constant.ToDoubles();
  Dims dims = old.constant.dims();
  if (std::ssize(values) != constant.channels) {
    values.resize(constant.channels, values.front());
    dims.resize(std::max<size_t>(dims.size(), 1 + constant.trailing_axes), 1);
    dims[dims.size() - 1 - constant.trailing_axes] = constant.channels;
  }
  for (size_t channel = 0; channel < divisors.size(); ++channel)
    values[constant.first + channel] /= divisors[channel];
  editor.SetInput(*constant.use.node, constant.use.index,
                  editor.AddConstant(Tensor::FromDoubles(ElementType::kFloat32, dims, values), old.name));
  editor.Commit();
}

void DivideOperands(Editor& editor, const ChannelGroup& group, std::span<const float> divisors) {
  std::map<std::pair<const Value*, const Graph*>, Value*> divided;
  for (const Layer* layer : group.readers) {
    for (const Use& reader : layer->readers) {
      Node& node = *reader.node;
      NodeWriter writer(editor, node);
      Value*& quotient = divided[{node.input(0), node.graph}];
      if (!quotient)
        quotient = writer.Add(
            "Mul", {node.input(0), writer.Constant(Reciprocals(divisors, layer->trailing_axes()))});
      editor.SetInput(node, 0, quotient);
    }
  }
  editor.Commit();
}

}  // namespace

void ScaleChannels(Model& model, const ChannelGroup& group, std::span<const float> divisors) {
  Editor editor(model);
  for (Layer* layer : group.readers) MultiplyRows(editor, *layer, divisors);
  for (const ChannelWriter& writer : group.writers) DivideColumns(editor, writer, divisors);
  for (const ChannelConstant& constant : group.constants) DivideConstant(editor, constant, divisors);
  if (group.needs_node()) DivideOperands(editor, group, divisors);
}

}  // namespace graphweld::precision
