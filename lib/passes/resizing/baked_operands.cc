#include "passes/resizing/baked_operands.h"

#include <algorithm>
#include <cstring>

#include "ops/schema/definition.h"
#include "ops/schema/parameters.h"
#include "passes/layout/rearrangement.h"
#include "passes/shapes/contents.h"
#include "support/text.h"

namespace graphweld {
namespace {

constexpr int kMaxStretchDepth = 12;  // Of the nodes above an operand that are looked through.

// The axes from the end that all operands broadcast along, without the last `own` ones.
std::vector<LinedUpAxes> BroadcastAxes(const Node& node, int own) {
  std::vector<LinedUpAxes> groups;
  for (int operand = 0; operand < std::ssize(node.inputs); ++operand) {
    const int rank = node.input(operand) ? node.input(operand)->type.rank() : 0;
    for (int from_end = own; from_end < rank; ++from_end) {
      if (std::ssize(groups) <= from_end - own) groups.emplace_back();
      groups[from_end - own].members.push_back({operand, rank - 1 - from_end});
    }
  }
  return groups;
}

std::vector<LinedUpAxes> ConcatAxes(const Node& node) {
  const int rank = node.input(0)->type.rank();
  std::vector<LinedUpAxes> groups;
  for (int axis = 0; axis < rank; ++axis) {
    if (axis == NormalizeAxis(Op(node).Int("axis"), rank)) continue;
    LinedUpAxes& group = groups.emplace_back(LinedUpAxes{.broadcasts = false});
    for (int operand = 0; operand < std::ssize(node.inputs); ++operand)
      group.members.push_back({operand, axis});
  }
  return groups;
}

// Negative axes count from the end.
std::vector<LinedUpAxes> DeclaredAxes(const Node& node) {
  const Op op(node);
  const int length = node.input(0)->type.rank() == 4 ? 2 : 1;
  if (node.op == "Gemm") return {{{{0, op.Int("transA") ? 1 : 0}, {2, -2}}}};
  if (node.op == "LSTM" || node.op == "GRU" || node.op == "RNN") {
    const int batch = op.FindInt("layout").value_or(0) ? 0 : 1;
    return {{{{0, batch}, {4, 0}, {5, batch}, {6, batch}}, false}};
  }
  if (node.op == "Attention") {
    std::vector<LinedUpAxes> groups = {{{{0, 0}, {1, 0}, {2, 0}, {4, 0}, {5, 0}}, false},
                                       {{{0, 0}, {3, -4}}},
                                       {{{0, length}, {3, -2}}, false}};
    if (!node.input(4)) groups.push_back({{{1, length}, {3, -1}}, false});
    return groups;
  }
  if (node.op == "RotaryEmbedding" && node.input(3))
    return {{{{0, 0}, {3, 0}}, false}, {{{0, length}, {3, 1}}, false}};
  if (node.op == "RotaryEmbedding")
    return {{{{0, 0}, {1, 0}, {2, 0}}, false}, {{{0, length}, {1, 1}, {2, 1}}, false}};
  return {};
}

// Whether each run of `count` blocks of `block` elements is one block repeated.
bool RepeatsBlocks(const Tensor& tensor, int64_t count, int64_t block) {
  const std::span<const std::byte> bytes =
      IsPlain(tensor.type()) ? tensor.bytes() : std::span<const std::byte>();
  const int64_t size = block * SizeOf(tensor.type());
  if (bytes.empty()) return false;
  for (int64_t i = 0; i < std::ssize(bytes) / size; ++i) {
    if (std::memcmp(&bytes[i * size], &bytes[(i - i % count) * size], size) != 0) return false;
  }
  return true;
}

int64_t ElementsInside(const Tensor& tensor, int axis) {
  return Product(ToShape(std::span(tensor.dims()).subspan(axis + 1))).constant().value();
}

// The axis of a view's operand that is this axis of its result; -1 if there is none.
int AxisBeforeView(const Node& view, int axis) {
  const Shape &from = *view.input(0)->type.shape, &to = *view.output()->type.shape;
  for (int i = 0; i < std::ssize(from); ++i) {
    if (from[i] == to[axis] && Product(std::span(from).first(i)) == Product(std::span(to).first(axis)))
      return i;
  }
  return -1;
}

bool IsUniform(const Value& value, int axis, int depth) {
  if (!value.type.shape) return false;
  if (axis < 0 || value.type.dim(axis) == 1 || FillOf(value)) return true;
  if (value.is_constant())
    return RepeatsBlocks(value.constant, value.constant.dims()[axis], ElementsInside(value.constant, axis));
  const Node* node = value.producer;
  if (!node || !node->is_standard() || depth == 0 || !node->input(0) || !node->input(0)->type.shape)
    return false;
  const auto is_uniform = [&](const Value* operand) {
    return !operand || IsUniform(*operand, axis - value.type.rank() + operand->type.rank(), depth - 1);
  };
  if (node->op == "Expand" || node->op == "Tile") return is_uniform(node->input(0));
  if (HasTrait(*node, kElementwise))
    return IsDeterministic(*node) && !HasTrait(*node, kQuantization) &&
           std::ranges::all_of(node->inputs, is_uniform);
  if (node->op == "Transpose")
    return IsUniform(*node->input(0), static_cast<int>(PermutationOf(Op(*node), value.type.rank())[axis]),
                     depth - 1);
  if (node->op == "Gather" && Op(*node).Int("axis") == 0)
    return axis < node->input(1)->type.rank() && IsUniform(*node->input(1), axis, depth - 1);
  const int before = IsView(node) ? AxisBeforeView(*node, axis) : -1;
  return before >= 0 && IsUniform(*node->input(0), before, depth - 1);
}

bool RepeatsAlongChanges(const Value& value, int axis, const FactoredAxis& wanted) {
  int64_t block = value.is_constant() ? ElementsInside(value.constant, axis) : 1;
  for (auto factor = wanted.factors.rbegin(); factor != wanted.factors.rend(); ++factor) {
    const std::optional<int64_t> count = factor->old_size.constant();
    if (!count) return false;
    if (factor->changes() && *count != 1 &&
        !(value.is_constant() ? RepeatsBlocks(value.constant, *count, block)
                              : IsUniform(value, axis, kMaxStretchDepth)))
      return false;
    block *= *count;
  }
  return true;
}

// Where the axis also has factors that stay, a Gather repeats its positions: the old ones at which the
// changing factors are 0, broadcast over those factors.
Value* RepeatedByIndex(Builder& builder, Value* value, int axis, const FactoredAxis& wanted) {
  std::vector<int64_t> positions = {0};
  Dims dims;
  std::vector<Value*> sizes;
  for (const Factor& factor : wanted.factors) {
    const int64_t count = factor.old_size.constant().value();
    dims.push_back(factor.changes() ? 1 : count);
    sizes.push_back(SizeTensor(builder, {{factor}}));
    std::vector<int64_t> finer;
    for (const int64_t position : positions) {
      for (int64_t i = 0; i < dims.back(); ++i) finer.push_back(position * count + i);
    }
    positions = std::move(finer);
  }
  Value* table = builder.Constant(Tensor::Int64s(positions).Reshaped(dims));
  Value* indices =
      builder.ReshapeTo(builder.Make("Expand", {table, JoinedSizes(builder, sizes)}), {wanted.Size()});
  return builder.Make("Gather", {value, indices}, {{"axis", int64_t{axis}}});
}

Value* Repeated(Builder& builder, Value* value, int axis, const FactoredAxis& wanted, bool broadcasts) {
  if (!std::ranges::all_of(wanted.factors, &Factor::changes))
    return RepeatedByIndex(builder, value, axis, wanted);
  if (wanted.OldSize() != 1) {
    value = builder.Make("Slice", {value},
                         {{"starts", IntList({0})}, {"ends", IntList({1})}, {"axes", IntList({axis})}});
  }
  if (broadcasts) return value;
  std::vector<Value*> sizes;
  for (int i = axis; i < value->type.rank(); ++i)
    sizes.push_back(i == axis ? SizeTensor(builder, wanted) : builder.Ints({1}));
  return builder.Make("Expand", {value, JoinedSizes(builder, sizes)});
}

// first, first + 1, ... along the axis, and the same along all others.
Value* ContinuedPositions(Builder& builder, Value& value, int axis, const FactoredAxis& wanted) {
  const std::optional<Progression> progression = ProgressionOf(value);
  const std::optional<Dims> dims = value.type.StaticDims();
  if (!progression || !dims || !progression->offset.is_constant()) return nullptr;
  for (int i = 0; i < value.type.rank(); ++i) {
    if (progression->steps[i] != (i == axis ? 1 : 0)) return nullptr;
  }
  const auto number = [&](int64_t n) { return builder.Constant(Tensor::Int64s({n}).Reshaped({})); };
  Value* first = number(*progression->offset.constant());
  Value* end = builder.Make("Add", {builder.ReshapeTo(SizeTensor(builder, wanted), {}), first});
  Value* range = builder.Make("Cast", {builder.Make("Range", {first, end, number(1)})},
                              {{"to", static_cast<int64_t>(value.type.element)}});
  Dims along(dims->size(), 1), others = *dims;
  along[axis] = -1;
  others[axis] = 1;
  return builder.Make("Expand",
                      {builder.Make("Reshape", {range, builder.Ints(along)}), builder.Ints(others)});
}

// The first rows of a longer table.
Value* ContinuedSlice(Builder& builder, const Node& slice, int axis, const FactoredAxis& wanted) {
  const Shape& shape = *slice.input(0)->type.shape;
  const auto slices = SlicesOf(Op(slice), shape);
  for (int i = 0; i < std::ssize(shape); ++i) {
    if (!slices || (*slices)[i].IsWhole(shape[i]) == (i == axis)) return nullptr;
  }
  const std::optional<int64_t> start = (*slices)[axis].start.constant();
  if (!start || (*slices)[axis].step != 1) return nullptr;
  Value* end = builder.Make("Add", {SizeTensor(builder, wanted), builder.Ints({*start})});
  return builder.Make("Slice", {slice.input(0), builder.Ints({*start}), end, builder.Ints({axis})});
}

Value* Stretch(Builder& builder, Value* value, int axis, const FactoredAxis& wanted, bool broadcasts,
               int depth);

// What is computed from positions, for further positions. Null for anything else.
Value* Continued(Builder& builder, Value* value, int axis, const FactoredAxis& wanted, int depth) {
  if (Value* positions = ContinuedPositions(builder, *value, axis, wanted)) return positions;
  const Node* node = value->producer;
  if (!node || !node->is_standard() || depth == 0 || !node->input(0) || !node->input(0)->type.shape)
    return nullptr;
  if (node->op == "Slice") return ContinuedSlice(builder, *node, axis, wanted);
  std::vector<Value*> inputs = node->inputs;
  if (node->op == "Gather" && Op(*node).Int("axis") == 0 && axis < inputs[1]->type.rank()) {
    inputs[1] = Stretch(builder, inputs[1], axis, wanted, false, depth - 1);
  } else if (const int before = node->op == "Unsqueeze" ? AxisBeforeView(*node, axis) : -1; before >= 0) {
    inputs[0] = Stretch(builder, inputs[0], before, wanted, false, depth - 1);
  } else if (HasTrait(*node, kElementwise) && !HasTrait(*node, kQuantization)) {
    for (Value*& input : inputs) {
      const int own = input ? axis - value->type.rank() + input->type.rank() : -1;
      if (own >= 0 && input->type.dim(own) != 1)
        input = Stretch(builder, input, own, wanted, false, depth - 1);
    }
  } else {
    return nullptr;
  }
  return builder.Remake(*node, inputs)->output();
}

Value* Stretch(Builder& builder, Value* value, int axis, const FactoredAxis& wanted, bool broadcasts,
               int depth) {
  if (RepeatsAlongChanges(*value, axis, wanted)) return Repeated(builder, value, axis, wanted, broadcasts);
  const bool is_length = wanted.factors.size() == 1 && !wanted.OutsideBatch();
  if (Value* continued = is_length ? Continued(builder, value, axis, wanted, depth) : nullptr)
    return continued;
  throw Refusal{StrCat("'", value->name, "', ", value->type.ToString(), ", holds values for a size of ",
                       wanted.OldSize().ToString(), " only")};
}

}  // namespace

std::vector<LinedUpAxes> LinedUpAxesOf(const Node& node) {
  if (!node.is_standard() || !node.input(0) || HasTrait(node, kQuantization)) return {};
  if (HasTrait(node, kElementwise)) return BroadcastAxes(node, 0);
  if (node.op == "MatMul") return BroadcastAxes(node, 2);
  std::vector<LinedUpAxes> groups = node.op == "Concat" ? ConcatAxes(node) : DeclaredAxes(node);
  for (LinedUpAxes& group : groups) {
    const auto rank_of = [&](const LinedUpAxes::Member& member) {
      return node.input(member.operand) ? node.input(member.operand)->type.rank() : -1;
    };
    std::erase_if(group.members, [&](const LinedUpAxes::Member& member) {
      return member.axis >= rank_of(member) || member.axis < -rank_of(member);
    });
    for (LinedUpAxes::Member& member : group.members)
      member.axis = NormalizeAxis(member.axis, rank_of(member));
  }
  return groups;
}

Value* Stretched(Builder& builder, Value* value, int axis, const FactoredAxis& wanted, bool broadcasts) {
  return Stretch(builder, value, axis, wanted, broadcasts, kMaxStretchDepth);
}

}  // namespace graphweld
