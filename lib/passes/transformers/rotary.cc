// Rotary position embedding: pairs (a, b) of a head become (a cos - b sin, b cos + a sin).
#include <algorithm>
#include <utility>

#include "ops/schema/definition.h"
#include "ops/schema/op.h"
#include "ops/schema/parameters.h"
#include "passes/layout/pieces.h"
#include "passes/rules/recognizers.h"
#include "passes/transformers/tracing.h"
#include "rewrite/language/rule_value.h"

namespace graphweld {
namespace {

constexpr int kMaxTableDepth = 12;

// The first or the second of each pair: a half of the last axis, or its even or odd positions.
struct Side {
  Value* source = nullptr;
  bool second = false, interleaved = false;
  bool Pairs(const Side& other) const {
    return source && source == other.source && interleaved == other.interleaved && !second && other.second;
  }
};

Side SideOf(const Value& value) {
  const Node* node = value.producer;
  if (!node || !node->input(0) || value.type.rank() < 1 || node->input(0)->type.rank() != value.type.rank())
    return {};
  const Shape& whole = *node->input(0)->type.shape;
  const Expr half = value.type.dim(-1);
  Shape shape = *value.type.shape;
  shape.back() = half * 2;
  if (!half.is_constant() || shape != whole) return {};
  if (const auto piece = PieceOf(value)) {
    return piece->start == 0 || piece->start == half ? Side{piece->source, piece->start == half, false}
                                                     : Side{};
  }
  const auto slices = node->Is("Slice") ? SlicesOf(Op(*node), whole) : std::nullopt;
  if (!slices || slices->back().step != 2) return {};
  for (size_t axis = 0; axis + 1 < whole.size(); ++axis) {
    if (!(*slices)[axis].IsWhole(whole[axis])) return {};
  }
  return {node->input(0), slices->back().start == 1, true};
}

// The two operands of a Concat that puts pairs together: along the last axis, or stacked and flattened.
struct Joint {
  Value *first, *second;
  bool interleaved;
};

std::optional<Joint> JointOf(const Value& value) {
  const bool interleaved = IsView(value.producer);
  const Node* concat = (interleaved ? *value.producer->input(0) : value).ProducedBy("Concat");
  if (!concat || concat->inputs.size() != 2 || value.type.rank() < 1) return std::nullopt;
  const Type& part = concat->input(0)->type;
  if (part.rank() < 1 || AxisOf(*concat) != part.rank() - 1) return std::nullopt;
  if (!interleaved) return Joint{concat->input(0), concat->input(1), false};
  Shape half = *value.type.shape;
  half.back() = FloorDiv(half.back(), 2);
  Value* parts[2];
  for (int i = 0; i < 2; ++i) {
    const Node* view = concat->input(i)->producer;
    if (part.dim(-1) != 1 || !IsView(view) || view->input(0)->type.shape != half) return std::nullopt;
    parts[i] = view->input(0);
  }
  return Joint{parts[0], parts[1], true};
}

int SymmetryOfConstant(const Tensor& table, bool interleaved) {
  const int64_t width = table.rank() > 0 ? table.dims().back() : 1, half = width / 2;
  if (width == 1) return 1;
  if (!IsFloat(table.type()) || width % 2 != 0) return 0;
  bool equal = true, opposite = true;
  for (int64_t pair = 0; pair < table.size() / 2 && (equal || opposite); ++pair) {
    const int64_t first = interleaved ? 2 * pair : pair / half * width + pair % half;
    const double a = table.DoubleAt(first), b = table.DoubleAt(first + (interleaved ? 1 : half));
    equal &= a == b;
    opposite &= a == -b;
  }
  return equal ? 1 : opposite ? -1 : 0;
}

// Whether a node moves whole rows of its first operand.
bool MovesRows(const Node& node) {
  const Type &operand = node.input(0)->type, &result = node.output()->type;
  if (operand.rank() < 1 || result.rank() < 1 || operand.dim(-1) != result.dim(-1)) return false;
  if (node.Is("Gather")) return AxisOf(node) != operand.rank() - 1;
  if (node.Is("Transpose")) return PermutationOf(Op(node), operand.rank()).back() == operand.rank() - 1;
  const auto slices = node.Is("Slice") ? SlicesOf(Op(node), *operand.shape) : std::nullopt;
  return slices ? slices->back().IsWhole(operand.dim(-1)) : IsView(&node) || node.Is("Expand");
}

// 1 if a table is proven to hold the same number for both of each pair, -1 for opposite numbers, otherwise 0.
int SymmetryOf(const Value& table, bool interleaved, int depth = 0) {
  if (table.is_constant()) return SymmetryOfConstant(table.constant, interleaved);
  const Node* node = table.producer;
  if (!node || !node->input(0) || table.type.rank() < 1 || depth > kMaxTableDepth) return 0;
  if (const auto joint = JointOf(table); joint && joint->interleaved == interleaved)
    return joint->first == joint->second;
  if (const auto repetition = RepetitionOf(table, table.type.rank() - 1); repetition && interleaved) {
    return repetition->times == 2;
  }
  const auto above = [&](int index) { return SymmetryOf(*node->input(index), interleaved, depth + 1); };
  if (node->Is("Mul") && node->input(1)->is_constant()) return above(1) * above(0);
  if (node->Is("Mul") && node->input(0)->is_constant()) return above(0) * above(1);
  if (MovesRows(*node)) return above(0);
  return node->inputs.size() == 1 && HasTrait(*node, kElementwise) && IsDeterministic(*node) && above(0) == 1;
}

struct Rotation {
  Value *x, *cosines, *sines;
  bool interleaved;
  bool whole_tables;  // They have an entry for both of each pair.
  std::vector<Node*> nodes;
};

// The two orders of the operands of this commutative operator, if it gives the value.
std::vector<std::pair<Value*, Value*>> Operands(const Value& value, std::string_view op) {
  const Node* node = value.ProducedBy(op);
  if (!node) return {};
  return {{node->input(0), node->input(1)}, {node->input(1), node->input(0)}};
}

// x cos + join(-b, a) sin, or x cos + join(b, a) sin with the sign in the table.
std::optional<Rotation> RotationOfSum(const Node& add) {
  for (const auto& [straight, crossed] : Operands(*add.output(), "Add")) {
    for (const auto& [turned, sines] : Operands(*crossed, "Mul")) {
      const auto joint = JointOf(*turned);
      if (!joint) continue;
      Node* negation = joint->first->ProducedBy("Neg");
      const Side first = SideOf(*joint->second),
                 second = SideOf(negation ? *negation->input(0) : *joint->first);
      if (!first.Pairs(second) || first.interleaved != joint->interleaved) continue;
      for (const auto& [x, cosines] : Operands(*straight, "Mul")) {
        if (x != first.source) continue;
        if (SymmetryOf(*cosines, first.interleaved) != 1 ||
            SymmetryOf(*sines, first.interleaved) != (negation ? 1 : -1)) {
          RefuseMatch("the tables are not proven to hold one angle for each pair");
        }
        return Rotation{x,     cosines,
                        sines, first.interleaved,
                        true,  {straight->producer, crossed->producer, turned->producer}};
      }
    }
  }
  return std::nullopt;
}

// The other factor of a product with `factor`.
Value* Cofactor(const Value& product, const Value* factor) {
  for (const auto& [one, other] : Operands(product, "Mul")) {
    if (one == factor) return other;
  }
  return nullptr;
}

// join(a cos - b sin, b cos + a sin)
std::optional<Rotation> RotationOfJoint(const Value& result) {
  const auto joint = JointOf(result);
  Node* difference = joint ? joint->first->ProducedBy("Sub") : nullptr;
  if (!difference) return std::nullopt;
  for (const auto& [a, cosines] : Operands(*difference->input(0), "Mul")) {
    for (const auto& [b, sines] : Operands(*difference->input(1), "Mul")) {
      const Side side = SideOf(*a);
      if (!side.Pairs(SideOf(*b)) || side.interleaved != joint->interleaved) continue;
      for (const auto& [straight, crossed] : Operands(*joint->second, "Add")) {
        if (Cofactor(*straight, b) != cosines || Cofactor(*crossed, a) != sines) continue;
        return Rotation{side.source,
                        cosines,
                        sines,
                        side.interleaved,
                        false,
                        {difference, joint->second->producer, difference->input(0)->producer,
                         difference->input(1)->producer, straight->producer, crossed->producer}};
      }
    }
  }
  return std::nullopt;
}

std::optional<Rotation> FindRotation(const Node& root) {
  std::optional<Rotation> rotation = root.Is("Add") ? RotationOfSum(root) : RotationOfJoint(*root.output());
  if (!rotation) return std::nullopt;
  for (const Node* node : rotation->nodes) {
    if (node->output()->uses.size() != 1) RefuseMatch('\'', node->output()->name, "' is read elsewhere too");
  }
  const Type& type = rotation->x->type;
  if (type.rank() != 4 || !SameType(type, root.output()->type) || type.element == ElementType::kFloat64) {
    RefuseMatch("the rotated tensor, ", type.ToString(),
                ", is not four axes of the result's shape in float32 or less");
  }
  return rotation;
}

// The axis of x, 1 or 2, along which the tables do not vary.
int HeadAxis(const Rotation& rotation) {
  for (const int axis : {1, 2}) {
    const auto is_shared = [&](const Value* table) {
      return table->type.shape && WithRank(*table->type.shape, 4)[axis] == 1;
    };
    if (is_shared(rotation.cosines) && is_shared(rotation.sines) && rotation.x->type.dim(axis).is_constant())
      return axis;
  }
  RefuseMatch("the tables are not the same for all heads");
}

// The half of a table that was doubled before its cosines or sines were taken; null if it was made otherwise.
Value* HalfOf(Builder& builder, const Value& table, int depth = 0) {
  if (const auto joint = JointOf(table)) return joint->first == joint->second ? joint->first : nullptr;
  const Node* node = table.producer;
  if (!node || depth > kMaxTableDepth) return nullptr;
  const bool views = IsView(node) && MovesRows(*node);
  if (!views && !(node->inputs.size() == 1 && HasTrait(*node, kElementwise))) return nullptr;
  Value* half = HalfOf(builder, *node->input(0), depth + 1);
  return half && !views ? MakeOnce(builder, node->op, {half}, node->attributes)->output() : half;
}

// As [batch, position, pair].
Value* BuildTable(Builder& builder, const Rotation& rotation, Value* table, int position_axis) {
  const Type& x = rotation.x->type;
  const int64_t pairs = *x.dim(3).constant() / 2;
  const Shape shape = WithRank(*table->type.shape, 4);
  if (shape[3] != (rotation.whole_tables ? 2 * pairs : pairs))
    RefuseMatch("a table does not vary along the head");
  Value* half = rotation.whole_tables ? HalfOf(builder, *table) : table;
  table = ViewOnce(builder, half ? half : table, {shape[0], shape[position_axis], half ? pairs : 2 * pairs});
  if (!half) {
    std::vector<Attribute> second = {{"starts", IntList({rotation.interleaved ? 1 : pairs})},
                                     {"ends", IntList({2 * pairs})},
                                     {"axes", IntList({2})},
                                     {"steps", IntList({rotation.interleaved ? 2 : 1})}};
    table = MakeOnce(builder, "Slice", {table}, second)->output();
  }
  return ExpandOnce(builder, table, {x.dim(0), x.dim(position_axis), pairs}, {&rotation.x, 1});
}

void BuildOperator(Builder& builder, const Rotation& rotation, int head_axis, Value& old) {
  const Type& type = rotation.x->type;
  std::vector<Attribute> attributes;
  if (rotation.interleaved) attributes.push_back({"interleaved", int64_t{1}});
  Value* x = rotation.x;
  if (head_axis == 2) {
    attributes.push_back({"num_heads", *type.dim(2).constant()});
    x = ViewOnce(builder, x, {type.dim(0), type.dim(1), type.dim(2) * type.dim(3)});
  }
  Value* cosines = BuildTable(builder, rotation, rotation.cosines, 3 - head_axis);
  Value* sines = BuildTable(builder, rotation, rotation.sines, 3 - head_axis);
  builder.ReplaceEqual(
      old, ViewAs(builder, builder.Make("RotaryEmbedding", {x, cosines, sines}, attributes), *type.shape));
}

// The rotation, with the sign in the table, that is all that reads `x`.
Node* SoleRotationOf(const Value& x, Rotation& rotation) {
  for (const Use& use : x.uses) {
    Node* add = use.node->Is("Mul") ? use.node->output()->SoleUser() : nullptr;
    const std::optional<Rotation> found = add && add->Is("Add") ? FindRotation(*add) : std::nullopt;
    if (!found || found->x != &x || x.uses.size() != 2 || found->interleaved) continue;
    rotation = *found;
    const Node* halves = rotation.nodes[2]->input(0)->ProducedBy("Split");
    return halves && halves->output(0)->uses.size() == 1 && halves->output(1)->uses.size() == 1 ? add
                                                                                                : nullptr;
  }
  return nullptr;
}

}  // namespace

Value* RotatedOperand(const Node& node) {
  if (node.Is("RotaryEmbedding")) return node.input(0)->SoleUser() ? node.input(0) : nullptr;
  const std::optional<Rotation> rotation = node.Is("Add") ? FindRotation(node) : std::nullopt;
  if (!rotation || rotation->interleaved || rotation->x->uses.size() != 2) return nullptr;
  const Node& joint = *rotation->nodes[2];
  const Node* halves = joint.input(1)->ProducedBy("Split");
  const bool alone =
      halves && halves->outputs.size() == 2 && joint.input(0)->SoleUser() &&
      std::ranges::all_of(halves->outputs, [](const Value* half) { return half && half->SoleUser(); });
  return alone ? rotation->x : nullptr;
}

std::optional<Recognition> RecognizeRotary(const Model&, Node& root) {
  const std::optional<Rotation> rotation = FindRotation(root);
  if (!rotation) return std::nullopt;
  const int head_axis = HeadAxis(*rotation);
  return Recognition{rotation->nodes, [&root, rotation, head_axis](Builder& builder) {
                       BuildOperator(builder, *rotation, head_axis, *root.output());
                     }};
}

std::optional<Recognition> RecognizeSiblingRotations(const Model&, Node& split) {
  if (split.outputs.size() < 2 || split.outputs.size() > 3 || std::ranges::count(split.outputs, nullptr))
    return std::nullopt;
  Rotation first, second;
  Node *queries = SoleRotationOf(*split.output(0), first), *keys = SoleRotationOf(*split.output(1), second);
  if (!queries || !keys || first.cosines != second.cosines || first.sines != second.sines)
    return std::nullopt;
  const int64_t axis = AxisOf(split);
  if (axis != HeadAxis(first) || queries->graph != split.graph || keys->graph != split.graph)
    return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Value* part : split.outputs) sizes.push_back(AsInteger(part->type.dim(axis)));
  return Recognition{
      {queries, keys}, [=, &split](Builder& builder) {
        const auto cut = [&](Value* whole, int64_t along, int64_t a, int64_t b) {
          return builder.MakeNode("Split", {whole}, {{"axis", along}, {"split", IntList({a, b})}}, 2);
        };
        Value* both = split.input(0);
        if (sizes.size() == 3) {
          const Node* outer = cut(both, axis, sizes[0] + sizes[1], sizes[2]);
          builder.ReplaceEqual(*split.output(2), outer->output(1));
          both = outer->output(0);
        }
        const int64_t pairs = *both->type.dim(3).constant() / 2;
        const Node* halves = cut(both, 3, pairs, pairs);
        Value* swapped =
            builder.Make("Concat", {halves->output(1), halves->output(0)}, {{"axis", int64_t{3}}});
        Value* rotated = builder.Make(
            "Add", {builder.Make("Mul", {both, first.cosines}), builder.Make("Mul", {swapped, first.sines})});
        const Node* parts = cut(rotated, axis, sizes[0], sizes[1]);
        builder.ReplaceEqual(*queries->output(), parts->output(0));
        builder.ReplaceEqual(*keys->output(), parts->output(1));
      }};
}

}  // namespace graphweld
