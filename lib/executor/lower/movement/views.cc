#include <algorithm>
#include <numeric>

#include "executor/lower/movement/families.h"
#include "ops/schema/definition.h"
#include "ops/schema/parameters.h"
#include "support/error.h"

namespace graphweld {
namespace {

// A layout for `source` that can be viewed as `target`. It is row-major, except that the run of axes which
// the reshape mixes with the source's innermost one stays innermost: a channel shuffle stays channels-last.
AxisOrder OrderForReshape(const View& source, const Dims& target) {
  AxisOrder order = source.Order();
  std::erase_if(order, [&](int axis) { return source.dims[axis] == 1 || source.strides[axis] == 0; });
  const int innermost = order.empty() ? source.rank() - 1 : order.back();
  Dims target_products(target.size());
  std::inclusive_scan(target.begin(), target.end(), target_products.begin(), std::multiplies());
  int begin = 0, end = 0;
  for (int64_t product = 1; end < source.rank();) {
    product *= source.dims[end++];
    if (!std::ranges::binary_search(target_products, product)) continue;
    if (end > innermost) break;
    begin = end;
  }
  order = RowMajor(source.rank());
  std::rotate(order.begin() + begin, order.begin() + end, order.end());
  return order;
}

bool AliasReshaped(Lowering& lowering, View source, const Value& result) {
  const Dims dims = DimsOf(result);
  if (!source.Reshaped(dims)) {
    View copy = lowering.Temporary(source.dims, source.type, OrderForReshape(source, dims));
    lowering.EmitCopy(source, copy);
    source = std::move(copy);
  }
  lowering.Alias(result, source.Reshaped(dims).value());
  return true;
}

bool LowerSlice(Lowering& lowering, const Node& node) {
  const std::optional<std::vector<AxisSlice>> slices = SlicesOf(Op(node), node.input(0)->type.shape.value());
  const auto is_known = [](const AxisSlice& slice) { return slice.start.is_constant() && slice.step != 0; };
  if (!slices || !std::ranges::all_of(*slices, is_known)) return false;
  View view = lowering.Read(*node.input(0));
  const Dims dims = DimsOf(*node.output());
  for (int axis = 0; axis < view.rank(); ++axis) {
    view = view.Sliced(axis, (*slices)[axis].start.constant().value(), dims[axis], (*slices)[axis].step);
  }
  lowering.Alias(*node.output(), view);
  return true;
}

bool LowerSplit(Lowering& lowering, const Node& node) {
  if (std::ranges::count(node.outputs, nullptr) > 0) return false;
  const View whole = lowering.Read(*node.input(0));
  const int axis = NormalizeAxis(Op(node).Int("axis"), whole.rank());
  int64_t start = 0;
  for (const Value* part : node.outputs) {
    const int64_t length = DimsOf(*part)[axis];
    Require(start + length <= whole.dims[axis], "node ", node.Label(),
            ": the parts are longer than the axis");
    lowering.Alias(*part, whole.Sliced(axis, start, length));
    start += length;
  }
  return true;
}

// Constant indices that are evenly spaced are a slice.
bool LowerRegularGather(Lowering& lowering, const Node& node) {
  if (!node.input(1)->is_constant()) return false;
  const Dims dims = DimsOf(*node.input(0));
  const int axis = NormalizeAxis(Op(node).Int("axis"), static_cast<int>(dims.size()));
  std::vector<int64_t> indices = node.input(1)->constant.ToInts();
  for (int64_t& index : indices) {
    if (index < -dims[axis] || index >= dims[axis]) return false;
    if (index < 0) index += dims[axis];
  }
  const int64_t step = indices.size() > 1 ? indices[1] - indices[0] : 1;
  if (std::ranges::adjacent_find(indices, [&](int64_t a, int64_t b) { return b - a != step; }) !=
      indices.end()) {
    return false;
  }
  const View slice = lowering.Read(*node.input(0)).Sliced(axis, indices[0], std::ssize(indices), step);
  return AliasReshaped(lowering, slice, *node.output());
}

// Each axis becomes two: the repetitions, with a stride of 0, and the axis itself.
bool LowerTile(Lowering& lowering, const Node& node) {
  const View source = lowering.Read(*node.input(0));
  const Dims dims = DimsOf(*node.output());
  View tiles{source.buffer, source.type, {}, {}, source.offset};
  for (int axis = 0; axis < source.rank(); ++axis) {
    tiles.dims.insert(tiles.dims.end(), {dims[axis] / source.dims[axis], source.dims[axis]});
    tiles.strides.insert(tiles.strides.end(), {0, source.strides[axis]});
  }
  return AliasReshaped(lowering, tiles, *node.output());
}

bool LowerBlockShuffle(Lowering& lowering, const Node& node) {
  const Op op(node);
  const int64_t block = op.Int("blocksize");
  const View source = lowering.Read(*node.input(0));
  const int64_t batch = source.dims[0], channels = source.dims[1];
  const int64_t height = source.dims[2], width = source.dims[3];
  const auto shuffle = [&](const Dims& split, const Dims& permutation) {
    return AliasReshaped(lowering, source.Reshaped(split).value().Permuted(permutation), *node.output());
  };
  if (node.op == "SpaceToDepth") {
    return shuffle({batch, channels, height / block, block, width / block, block}, {0, 3, 5, 1, 2, 4});
  }
  const int64_t depth = channels / (block * block);
  if (op.String("mode") == "CRD")
    return shuffle({batch, depth, block, block, height, width}, {0, 1, 4, 2, 5, 3});
  return shuffle({batch, block, block, depth, height, width}, {0, 3, 4, 1, 5, 2});
}

bool KeepsBytes(const Node& node) {
  if (node.op == "Cast" || node.op == "CastLike")
    return node.input(0)->type.element == node.output()->type.element;
  if (node.op == "Dropout") return IsDeterministic(node) && (!node.output(1) || node.output(1)->uses.empty());
  return HasTrait(node, kView) && node.input(0)->type.element == node.output()->type.element;
}

}  // namespace

bool LowerView(Lowering& lowering, const Node& node) {
  if (!node.input(0) || !node.output()) return false;
  const Value& source = *node.input(0);
  const Value& result = *node.output();
  if (node.op == "Slice") return LowerSlice(lowering, node);
  if (node.op == "Split") return LowerSplit(lowering, node);
  if (node.op == "Gather") return LowerRegularGather(lowering, node);
  if (node.op == "Tile") return LowerTile(lowering, node);
  if (node.op == "DepthToSpace" || node.op == "SpaceToDepth") {
    return source.type.rank() == 4 && source.type.StaticSize() == result.type.StaticSize() &&
           LowerBlockShuffle(lowering, node);
  }
  if (node.op == "Transpose") {
    lowering.Alias(result, lowering.Read(source).Permuted(PermutationOf(Op(node), source.type.rank())));
    return true;
  }
  if (node.op == "Expand") {
    lowering.Alias(result, lowering.Read(source).BroadcastTo(DimsOf(result)));
    return true;
  }
  return KeepsBytes(node) && source.type.StaticSize() == result.type.StaticSize() &&
         AliasReshaped(lowering, lowering.Read(source), result);
}

}  // namespace graphweld
