#include "executor/prepare/decomposition.h"

#include <algorithm>
#include <span>
#include <vector>

#include "executor/lower/lowering.h"
#include "executor/prepare/stored_weights.h"
#include "graph/traversal.h"
#include "ops/blocked/matmul_nbits.h"
#include "ops/nn/signal.h"
#include "ops/nn/window.h"
#include "ops/schema/op.h"
#include "ops/schema/runtime_dependence.h"
#include "rewrite/rewriter.h"
#include "support/integers.h"

namespace graphweld {
namespace {

constexpr int64_t kWidestLrn = 16;

Value* Transposed(Builder& builder, Value* value, const Dims& permutation) {
  return builder.Make("Transpose", {value}, {{"perm", IntList(permutation)}});
}

Value* Reshaped(Builder& builder, Value* value, const Dims& dims) {
  return builder.ReshapeTo(value, ToShape(dims));
}

Value* Padded(Builder& builder, Value* value, int axis, int64_t before, int64_t after) {
  if (before == 0 && after == 0) return value;
  Dims pads(2 * value->type.rank());
  pads[axis] = before;
  pads[axis + value->type.rank()] = after;
  return builder.Make("Pad", {value}, {{"pads", IntList(pads)}});
}

Value* Sliced(Builder& builder, Value* value, int axis, int64_t start, int64_t length) {
  return builder.Make(
      "Slice", {value},
      {{"starts", IntList({start})}, {"ends", IntList({start + length})}, {"axes", IntList({axis})}});
}

std::vector<Attribute> WithGroups(const Node& convolution, int64_t groups) {
  std::vector<Attribute> attributes = convolution.attributes;
  std::erase_if(attributes, [](const Attribute& each) { return each.name == "group"; });
  attributes.push_back({"group", groups});
  return attributes;
}

// y = x * (bias + alpha / size * the sum of the squares of the neighbouring channels)^-beta
Value* LrnAsElementwise(Builder& builder, const Node& node) {
  const Op op(node);
  Value* x = node.inputs[0];
  const int64_t size = op.Int("size"), channels = DimsOf(*x)[1];
  if (size < 1 || size > kWidestLrn) throw Refusal{"the window is too wide"};
  const auto scalar = [&](double value) {
    return builder.Constant(Tensor::Scalar(ElementType::kFloat32, value));
  };
  Value* squares = Padded(builder, builder.Make("Mul", {x, x}), 1, (size - 1) / 2, size / 2);
  std::vector<Value*> neighbours(size);
  for (int64_t i = 0; i < size; ++i) neighbours[i] = Sliced(builder, squares, 1, i, channels);
  Value* mean = builder.Make(
      "Mul", {builder.Make("Sum", neighbours), scalar(op.Float("alpha") / static_cast<double>(size))});
  Value* base = builder.Make("Add", {mean, scalar(op.Float("bias"))});
  if (op.Float("beta") != 0.75)
    return builder.Make("Div", {x, builder.Make("Pow", {base, scalar(op.Float("beta"))})});
  Value* root = builder.Make("Sqrt", {base});
  return builder.Make("Div", {x, builder.Make("Mul", {root, builder.Make("Sqrt", {root})})});
}

// The node's attributes for a window of two axes.
std::vector<Attribute> AttributesFor(const Node& node, const SlidingAxis& height, const SlidingAxis& width) {
  std::vector<Attribute> attributes = {
      {"kernel_shape", IntList({height.taps, width.taps})},
      {"strides", IntList({height.stride, width.stride})},
      {"pads", IntList({height.pad_before, width.pad_before, height.pad_after, width.pad_after})}};
  if (height.dilation * width.dilation > 1)
    attributes.push_back({"dilations", IntList({height.dilation, width.dilation})});
  std::ranges::copy_if(node.attributes, std::back_inserter(attributes), [](const Attribute& each) {
    return each.name == "group" || each.name == "ceil_mode" || each.name == "count_include_pad";
  });
  return attributes;
}

// [N * D, C, H, W] as [N, C, D, H, W].
Value* AsVolumes(Builder& builder, Value* images, int64_t batch) {
  const Dims dims = DimsOf(*images);
  return Transposed(builder, Reshaped(builder, images, {batch, dims[0] / batch, dims[1], dims[2], dims[3]}),
                    {0, 2, 1, 3, 4});
}

// Each plane of the output is a convolution of an image whose channels are the planes that its window covers.
Value* ConvolutionByPlanes(Builder& builder, const Node& node) {
  const Dims x = DimsOf(*node.input(0)), w = DimsOf(*node.input(1));
  const SlidingWindow window = WindowOf(Op(node), x, w);
  const SlidingAxis& depth = window[0];
  const int64_t groups = Op(node).Int("group");
  std::vector<Value*> planes;
  Value* padded = Padded(builder, Transposed(builder, node.inputs[0], {0, 2, 3, 4, 1}), 1, depth.pad_before,
                         depth.pad_after);
  for (int64_t tap = 0; tap < depth.taps; ++tap) {
    const int64_t first = tap * depth.dilation, end = first + (depth.output - 1) * depth.stride + 1;
    Dims positions;
    for (int64_t position = first; position < end; position += depth.stride) positions.push_back(position);
    Value* taken = builder.Make("Gather", {padded, builder.Ints(positions)}, {{"axis", int64_t{1}}});
    planes.push_back(Reshaped(builder, taken, {x[0], depth.output, x[3] * x[4], groups, w[1]}));
  }
  Value* stacked = builder.Make("Concat", planes, {{"axis", int64_t{4}}});
  std::vector<Value*> inputs = node.inputs;
  inputs[0] =
      Transposed(builder, Reshaped(builder, stacked, {x[0] * depth.output, x[3], x[4], x[1] * depth.taps}),
                 {0, 3, 1, 2});
  inputs[1] =
      Reshaped(builder, Transposed(builder, inputs[1], {0, 2, 1, 3, 4}), {w[0], w[1] * w[2], w[3], w[4]});
  return AsVolumes(builder, builder.Make("Conv", inputs, AttributesFor(node, window[1], window[2])), x[0]);
}

// Within each plane, and then across the planes.
Value* PoolByPlanes(Builder& builder, const Node& node) {
  const Dims x = DimsOf(*node.input(0)), y = DimsOf(*node.output());
  const SlidingWindow window = WindowOf(Op(node), x);
  Value* images = Reshaped(builder, Transposed(builder, node.inputs[0], {0, 2, 1, 3, 4}),
                           {x[0] * x[2], x[1], x[3], x[4]});
  Value* pooled =
      AsVolumes(builder, builder.Make(node.op, {images}, AttributesFor(node, window[1], window[2])), x[0]);
  if (pooled->type.StaticSize() != y[0] * y[1] * x[2] * y[3] * y[4])
    throw Refusal{"the planes are rounded otherwise"};
  Value* columns = Reshaped(builder, pooled, {x[0], x[1], x[2], y[3] * y[4]});
  Value* result = builder.Make(node.op, {columns}, AttributesFor(node, window[0], {}));
  if (result->type.StaticSize() != node.output()->type.StaticSize())
    throw Refusal{"the depth is rounded otherwise"};
  return Reshaped(builder, result, y);
}

Value* GlobalPoolOfOneAxis(Builder& builder, const Node& node) {
  const Dims x = DimsOf(*node.input(0));
  Value* sequence = Reshaped(builder, node.inputs[0], {x[0], x[1], x[2] * x[3] * x[4]});
  return Reshaped(builder, builder.Make(node.op, {sequence}), DimsOf(*node.output()));
}

// With several filters for each channel, it is an ordinary depthwise convolution of repeated channels.
Value* DepthwiseOfRepeats(Builder& builder, const Node& node) {
  const int64_t filters = DimsOf(*node.input(1))[0], repeats = filters / Op(node).Int("group");
  Dims channels(filters);
  for (int64_t filter = 0; filter < filters; ++filter) channels[filter] = filter / repeats;
  std::vector<Value*> inputs = node.inputs;
  inputs[0] = builder.Make("Gather", {inputs[0], builder.Ints(channels)}, {{"axis", int64_t{1}}});
  return builder.Make("Conv", inputs, WithGroups(node, filters));
}

// Apart, wide groups can take Winograd's algorithm. Neither the Slices nor the Concat copy anything.
Value* ConvolutionPerGroup(Builder& builder, const Node& node) {
  const int64_t groups = Op(node).Int("group");
  const Dims weights = DimsOf(*node.input(1));
  std::vector<Value*> parts(groups);
  for (int64_t group = 0; group < groups; ++group) {
    std::vector<Value*> inputs = node.inputs;
    for (size_t i = 0; i < inputs.size() && inputs[i]; ++i) {
      const int axis = i == 0 ? 1 : 0;
      const int64_t length = i == 0 ? weights[1] : weights[0] / groups;
      inputs[i] = Sliced(builder, inputs[i], axis, group * length, length);
    }
    parts[group] = builder.Make("Conv", inputs, WithGroups(node, 1));
  }
  return builder.Make("Concat", parts, {{"axis", int64_t{1}}});
}

// The bins that a one-sided spectrum leaves out are the conjugates of those between its ends. So the signal
// is the real part of a complex transform in which those count twice.
Value* RealInverseAsComplex(Builder& builder, const Node& node) {
  const Dims dims = DimsOf(*node.input(0));
  const int rank = node.input(0)->type.rank();
  const std::optional<int> axis = DftAxis(Op(node), rank);
  const int64_t length = axis ? DftLength(Op(node), dims[*axis]).constant().value_or(0) : 0;
  if (length < 1) throw Refusal{"the length is not known"};
  Dims along_axis(rank - *axis, 1);
  along_axis[0] = dims[*axis];
  Tensor counts(ElementType::kFloat32, along_axis);
  for (int64_t k = 0; k < counts.size() && 2 * k <= length; ++k)
    counts.SetInt(k, k == 0 || 2 * k == length ? 1 : 2);
  Value* spectrum = builder.Make("Mul", {node.inputs[0], builder.Constant(counts)});
  Value* signal = builder.Make("DFT", {spectrum, builder.Constant(Tensor::Int64s({length}).Reshaped({}))},
                               {{"axis", int64_t{*axis}}, {"inverse", int64_t{1}}});
  return Sliced(builder, signal, rank - 1, 0, 1);
}

// With an axis of their own for the elements of a block, the scales and zero points broadcast.
Value* BlocksAsElementwise(Builder& builder, const Node& node) {
  const Dims dims = DimsOf(*node.input(0));
  const int axis = NormalizeAxis(Op(node).Int("axis"), static_cast<int>(dims.size()));
  const int64_t size = std::min(Op(node).Int("block_size"), dims[axis]), blocks = CeilDiv(dims[axis], size);
  const auto in_blocks = [&](Value* value, int64_t length) {
    Dims split = dims;
    split[axis] = length;
    split.insert(split.begin() + axis, blocks);
    return Reshaped(builder, value, split);
  };
  const auto as_floats = [&](Value* bytes) {
    return builder.Make("Cast", {bytes}, {{"to", static_cast<int64_t>(ElementType::kFloat32)}});
  };
  Dims whole_blocks = dims;
  whole_blocks[axis] = blocks * size;
  Value* x = as_floats(in_blocks(Padded(builder, node.inputs[0], axis, 0, blocks * size - dims[axis]), size));
  if (node.input(2)) x = builder.Make("Sub", {x, as_floats(in_blocks(node.inputs[2], 1))});
  Value* y = Reshaped(builder, builder.Make("Mul", {x, in_blocks(node.inputs[1], 1)}), whole_blocks);
  return whole_blocks == dims ? y : Sliced(builder, y, axis, 0, dims[axis]);
}

// As after the look-up of an embedding's rows and their scales.
bool DequantizesComputedBlocks(const Node& node) {
  return node.Is("DequantizeLinear") && Op(node).FindInt("block_size").value_or(0) > 0 &&
         IsFloat32(node.input(1)) && IsFloat32(node.output()) && IsInteger(node.input(0)->type.element) &&
         node.input(0)->type.StaticSize().value_or(0) > 0 &&
         node.input(1)->type.StaticSize().value_or(0) > 1 && !StoredFormOf(*node.output());
}

Value* ProductOfDequantized(Builder& builder, const Node& node) {
  const Tensor weights = DequantizedNBits(OpOnStoredForms(node), ElementType::kFloat32);
  if (!weights) throw Refusal{"the weights are not known"};
  Value* product = builder.Make("MatMul", {node.inputs[0], builder.Constant(weights)});
  Value* bias = node.input(NBitsLayout::kBias);
  return bias ? builder.Make("Add", {product, Reshaped(builder, bias, {weights.dims()[1]})}) : product;
}

using Decomposition = Value* (*)(Builder&, const Node&);

Decomposition DecompositionOfGroups(const Node& convolution) {
  constexpr int64_t kMostGroups = 8, kWideGroup = 32;
  const Dims weights = DimsOf(*convolution.input(1));
  const int64_t groups = Op(convolution).Int("group");
  if (groups <= 1) return nullptr;
  if (weights[1] == 1)
    return weights[0] > groups && weights[0] < kWideGroup * groups ? DepthwiseOfRepeats : nullptr;
  const auto are_ones = [&](std::string_view attribute) {
    return std::ranges::all_of(Op(convolution).FindInts(attribute).value_or(Dims()),
                               [](int64_t each) { return each == 1; });
  };
  const bool splits = weights.size() == 4 && groups <= kMostGroups && weights[1] >= kWideGroup &&
                      weights[2] == 3 && weights[3] == 3 && are_ones("strides") && are_ones("dilations");
  return splits ? ConvolutionPerGroup : nullptr;
}

Decomposition DecompositionOf(const Node& node) {
  if (node.outputs.size() != 1) return nullptr;
  if (DequantizesComputedBlocks(node)) return BlocksAsElementwise;
  if (!IsFloat32(node.input(0))) return nullptr;
  if (IsMatMulNBits(node)) return HasRegularBlocks(OpOnStoredForms(node)) ? nullptr : ProductOfDequantized;
  const int rank = node.input(0)->type.rank();
  const auto is_static = [](const Value* value) {
    return !value || value->type.StaticSize().value_or(0) > 0;
  };
  // What is made from the weights is made before the sizes are bound, so that all plans of a session share
  // it.
  if (node.Is("Conv") && (rank == 3 || rank == 4)) {
    return std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_static) ? DecompositionOfGroups(node)
                                                                              : nullptr;
  }
  if (node.Is("DFT") && IsRealInverse(Op(node)) && is_static(node.input(0))) return RealInverseAsComplex;
  if (!is_static(node.output()) || !std::ranges::all_of(node.inputs, is_static)) return nullptr;
  if (node.Is("LRN") && rank >= 2) return LrnAsElementwise;
  if (rank != 5) return nullptr;
  if (node.Is("Conv")) return ConvolutionByPlanes;
  if (node.Is("MaxPool") || node.Is("AveragePool")) return PoolByPlanes;
  return node.Is("GlobalAveragePool") || node.Is("GlobalMaxPool") ? GlobalPoolOfOneAxis : nullptr;
}

}  // namespace

void Decompose(Model& model) {
  Rewriter rewriter(model);
  for (Node* node : SortedNodes(model.graph())) {
    const Decomposition decomposition = node->alive && node->output() ? DecompositionOf(*node) : nullptr;
    if (!decomposition) continue;
    rewriter.Apply("decompose", *node, [&](Builder& builder) {
      Value* result = decomposition(builder, *node);
      // Inference claims nothing about the shape of a node on which runtimes disagree.
      if (IsRuntimeDependent(*node)) return builder.ReplaceEqual(*node->outputs[0], result);
      builder.Replace(*node->outputs[0], result);
    });
  }
}

}  // namespace graphweld
