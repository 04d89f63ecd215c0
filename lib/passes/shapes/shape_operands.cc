// Operands that are computed from shapes, and that a constant can say as well for every size.
#include <algorithm>
#include <limits>
#include <map>

#include "ops/schema/parameters.h"
#include "passes/pipeline/entry_points.h"

namespace graphweld {
namespace {

// Each gives the node's result from constant operands, or null.
using Rebuilder = Value* (*)(Builder&, const Node&);

// 0 copies a dimension and -1 takes the rest.
Value* RebuildReshape(Builder& builder, const Node& node) {
  const auto target = ConstantReshapeTarget(node.input(0)->type.shape, *node.output()->type.shape);
  return target ? builder.Make("Reshape", {node.input(0), builder.Ints(*target)}) : nullptr;
}

// 1 keeps a dimension.
Value* RebuildExpand(Builder& builder, const Node& node) {
  const Type& input = node.input(0)->type;
  Shape target = *node.output()->type.shape;
  if (!input.shape || input.rank() > std::ssize(target)) return nullptr;
  for (int axis = 1; axis <= input.rank(); ++axis) {
    if (Expr& dim = target[target.size() - axis]; !dim.is_constant() && dim == input.dim(-axis)) dim = 1;
  }
  const auto sizes = ToConstants(target);
  return sizes ? builder.Make("Expand", {node.input(0), builder.Ints(*sizes)}) : nullptr;
}

// A position in [0, dim] as an index from the start or from the end.
std::optional<int64_t> ConstantIndex(const Expr& position, const Expr& dim) {
  if (position.is_constant()) return position.constant();
  const std::optional<int64_t> from_end = (position - dim).constant();
  if (from_end == 0) return std::numeric_limits<int64_t>::max();
  return from_end && *from_end < 0 ? from_end : std::nullopt;
}

Value* RebuildSlice(Builder& builder, const Node& node) {
  const std::optional<Shape>& shape = node.input(0)->type.shape;
  const auto slices = shape ? SlicesOf(Op(node), *shape) : std::nullopt;
  if (!slices) return nullptr;
  std::vector<int64_t> starts, ends, axes;
  for (size_t axis = 0; axis < shape->size(); ++axis) {
    const AxisSlice& slice = (*slices)[axis];
    const Expr& dim = (*shape)[axis];
    if (slice.IsWhole(dim)) continue;
    const auto start = ConstantIndex(slice.start, dim), end = ConstantIndex(slice.start + slice.length, dim);
    if (slice.step != 1 || !start || !end) return nullptr;
    starts.push_back(*start);
    ends.push_back(*end);
    axes.push_back(static_cast<int64_t>(axis));
  }
  if (axes.empty()) return node.input(0);
  return builder.Make("Slice", {node.input(0)}, {{"starts", starts}, {"ends", ends}, {"axes", axes}});
}

// Sizes that are whole multiples of the input's are scales.
Value* RebuildResize(Builder& builder, const Node& node) {
  const Op op(node);
  const Type &input = node.input(0)->type, &output = node.output()->type;
  const std::string policy = op.String("keep_aspect_ratio_policy");
  if (!op.Has("sizes") || node.input(3)->is_constant() || op.Has("axes") || input.rank() != output.rank() ||
      op.String("coordinate_transformation_mode") == "tf_crop_and_resize" ||
      !(policy.empty() || policy == "stretch")) {
    return nullptr;
  }
  std::vector<double> scales;
  for (int axis = 0; axis < input.rank(); ++axis) {
    const std::optional<int64_t> scale = ExactDiv(output.dim(axis), input.dim(axis)).value_or(0).constant();
    if (scale.value_or(0) < 1 || *scale > 1024) return nullptr;
    scales.push_back(static_cast<double>(*scale));
  }
  Value* operand = builder.Constant(Tensor::FromDoubles(ElementType::kFloat32, {input.rank()}, scales));
  return builder.Remake(node, {node.input(0), node.input(1), operand})->output();
}

}  // namespace

void ShapeOperandsPass(const PassContext& context) {
  static const std::map<std::string_view, Rebuilder> kRebuilds = {{"Reshape", RebuildReshape},
                                                                  {"Expand", RebuildExpand},
                                                                  {"Slice", RebuildSlice},
                                                                  {"Resize", RebuildResize}};
  context.rewriter.ForEachNode([&](Node& node) {
    const auto rebuild = kRebuilds.find(node.op);
    if (rebuild == kRebuilds.end() || !node.is_standard() || !node.output()->type.shape) return;
    const auto is_computed = [](const Value* operand) { return operand && !operand->is_constant(); };
    if (std::none_of(node.inputs.begin() + 1, node.inputs.end(), is_computed)) return;
    context.rewriter.Apply(context.name, node, [&](Builder& builder) {
      if (Value* result = rebuild->second(builder, node)) builder.ReplaceEqual(*node.output(), result);
    });
  });
}

}  // namespace graphweld
