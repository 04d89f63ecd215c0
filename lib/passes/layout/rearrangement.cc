#include "passes/layout/rearrangement.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/schema/parameters.h"

namespace graphweld {
namespace {

// Longer runs are shortened in several steps.
constexpr size_t kLongestRun = 6;

// The axes of length 1 that `longer` has beyond `shorter`, if they are the whole difference.
std::optional<std::vector<int64_t>> ExtraUnitAxes(const Shape& longer, const Shape& shorter) {
  std::vector<int64_t> axes;
  size_t matched = 0;
  for (int64_t axis = 0; axis < std::ssize(longer); ++axis) {
    if (matched < shorter.size() && longer[axis] == shorter[matched]) {
      ++matched;
    } else if (longer[axis] == 1) {
      axes.push_back(axis);
    } else {
      return std::nullopt;
    }
  }
  return matched == shorter.size() ? std::optional(axes) : std::nullopt;
}

// For each of the sizes in turn, the axes longer than 1 whose product it is.
std::optional<std::vector<Permutation>> GroupAxes(const Shape& shape, const Shape& sizes) {
  std::vector<Permutation> groups(sizes.size());
  size_t group = 0;
  Expr product = 1;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    if (group == sizes.size()) return std::nullopt;
    groups[group].push_back(axis);
    product = product * shape[axis];
    if (product != sizes[group]) continue;
    product = 1;
    ++group;
  }
  return group == sizes.size() ? std::optional(groups) : std::nullopt;
}

// Takes the groups of axes in this order, with the axes of length 1 where `model` has them.
Permutation Arrange(const Shape& shape, const std::vector<Permutation>& groups, const Shape& model) {
  Permutation permutation;
  for (const Permutation& group : groups) permutation.insert(permutation.end(), group.begin(), group.end());
  auto unit = shape.begin();
  for (int64_t axis = 0; axis < std::ssize(model); ++axis) {
    if (model[axis] != 1) continue;
    unit = std::find(unit, shape.end(), 1);
    permutation.insert(permutation.begin() + axis, unit++ - shape.begin());
  }
  return permutation;
}

bool HasShape(const Value& value) {
  return value.type.shape && std::ranges::count(*value.type.shape, Expr(0)) == 0;
}

}  // namespace

Permutation Inverse(const Permutation& permutation) {
  Permutation inverse(permutation.size());
  for (int64_t axis = 0; axis < std::ssize(permutation); ++axis) inverse[permutation[axis]] = axis;
  return inverse;
}

Permutation IdentityPermutation(int rank) {
  Permutation identity(rank);
  std::iota(identity.begin(), identity.end(), 0);
  return identity;
}

bool IsView(const Node* node) {
  return node && (node->Is("Reshape") || node->Is("Flatten") || node->Is("Squeeze") || node->Is("Unsqueeze"));
}

bool CanView(const Shape& from, const Shape& to) {
  return ExtraUnitAxes(from, to) || ExtraUnitAxes(to, from) || ConstantReshapeTarget(from, to);
}

Value* ViewAs(Builder& builder, Value* value, const Shape& shape) {
  const std::optional<Shape>& from = value->type.shape;
  if (from && from != shape && !value->is_constant()) {
    if (const auto axes = ExtraUnitAxes(*from, shape))
      return builder.Make("Squeeze", {value}, {{"axes", *axes}});
    if (const auto axes = ExtraUnitAxes(shape, *from))
      return builder.Make("Unsqueeze", {value}, {{"axes", *axes}});
  }
  return builder.ReshapeTo(value, shape);
}

Value* Permute(Builder& builder, Value* value, const Permutation& permutation) {
  if (std::ranges::is_sorted(permutation)) return value;
  return builder.Make("Transpose", {value}, {{"perm", permutation}});
}

Rearrangement::Rearrangement(const Shape& source) : source_(source) {
  if (const Expr size = Product(source); size != 1) blocks_.push_back({size, 0});
}

void Rearrangement::Renumber(int after, int change) {
  for (Block& block : blocks_)
    if (block.place > after) block.place += change;
}

bool Rearrangement::Transpose(const Shape& shape, const Permutation& permutation) {
  std::vector<size_t> starts = {0};  // Of each axis' blocks.
  size_t next = 0;
  for (Expr rest : shape) {
    for (; rest != 1; ++next) {
      if (next == blocks_.size()) return false;
      const Block block = blocks_[next];
      if (const auto quotient = ExactDiv(rest, block.size)) {
        rest = *quotient;
        continue;
      }
      const auto inner = ExactDiv(block.size, rest);
      if (!inner) return false;
      Renumber(block.place, 1);
      blocks_[next].size = std::exchange(rest, 1);
      blocks_.insert(blocks_.begin() + next + 1, {*inner, block.place + 1});
    }
    starts.push_back(next);
  }
  if (next != blocks_.size()) return false;
  std::vector<Block> moved;
  for (int64_t axis : permutation)
    moved.insert(moved.end(), blocks_.begin() + starts[axis], blocks_.begin() + starts[axis + 1]);
  blocks_ = std::move(moved);
  MergeNeighbours();
  return true;
}

void Rearrangement::MergeNeighbours() {
  for (size_t i = blocks_.size(); i-- > 1;) {
    if (blocks_[i].place != blocks_[i - 1].place + 1) continue;
    blocks_[i - 1].size = blocks_[i - 1].size * blocks_[i].size;
    blocks_.erase(blocks_.begin() + i);
    Renumber(blocks_[i - 1].place, -1);
  }
}

Rearrangement::Spelling Rearrangement::Spell(const Shape& result) const {
  if (blocks_.size() <= 1) return {source_, IdentityPermutation(static_cast<int>(source_.size()))};
  Permutation order;
  Shape sizes;
  for (const Block& block : blocks_) {
    order.push_back(block.place);
    sizes.push_back(block.size);
  }
  const Shape source_sizes = Permuted(sizes, Inverse(order));
  if (const auto groups = GroupAxes(source_, source_sizes)) {
    const bool alike = source_.size() == result.size() &&
                       std::ranges::count(source_, Expr(1)) == std::ranges::count(result, Expr(1));
    return {source_, Arrange(source_, Permuted(*groups, order), alike ? result : source_)};
  }
  if (const auto groups = GroupAxes(result, sizes)) {
    const Permutation back = Arrange(result, Permuted(*groups, Inverse(order)), result);
    return {Permuted(result, back), Inverse(back)};
  }
  return {source_sizes, order};
}

std::optional<MovementCost> Rearrangement::Cost(const Shape& result) const {
  const auto [shape, permutation] = Spell(result);
  const Shape transposed = Permuted(shape, permutation);
  if (!CanView(source_, shape) || !CanView(transposed, result)) return std::nullopt;
  const int copies = !std::ranges::is_sorted(permutation);
  return MovementCost{(source_ != shape) + copies + (transposed != result), copies};
}

Value* Rearrangement::Build(Builder& builder, Value* source, const Shape& result) const {
  const auto [shape, permutation] = Spell(result);
  return ViewAs(builder, Permute(builder, ViewAs(builder, source, shape), permutation), result);
}

std::vector<Run> RunsTo(Value& value) {
  std::vector<Value*> values = {&value};  // Backwards.
  std::vector<MovementCost> costs(1);
  for (bool dies = true; values.size() <= kLongestRun && HasShape(value);) {
    const Node* node = values.back()->producer;
    if (!node || !(IsView(node) || node->Is("Transpose")) || !HasShape(*node->input(0))) break;
    dies &= values.size() == 1 || values.back()->SoleUser();
    costs.push_back({costs.back().nodes + dies, costs.back().copies + (dies && !IsView(node))});
    values.push_back(node->input(0));
  }
  std::vector<Run> runs;
  for (size_t first = values.size(); first-- > 0;) {
    Run run = {values[first], Rearrangement(*values[first]->type.shape), costs[first]};
    bool holds = true;
    for (size_t i = first; i > 0 && holds; --i) {
      const Node& node = *values[i - 1]->producer;
      const Type& operand = values[i]->type;
      if (IsView(&node)) continue;
      holds = run.rearrangement.Transpose(*operand.shape, PermutationOf(Op(node), operand.rank()));
    }
    if (holds) runs.push_back(std::move(run));
  }
  return runs;
}

}  // namespace graphweld
