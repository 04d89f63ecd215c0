// Views that regroup leading axes move through the nodes that work on trailing ones, until they cancel.
#include <algorithm>

#include "ops/operator.h"
#include "ops/parameters.h"
#include "passes/layout/gathers.h"
#include "passes/layout/rearrangement.h"
#include "passes/layout/region.h"
#include "passes/layout/visit.h"
#include "passes/passes.h"
#include "passes/recognizers/tracing.h"

namespace graphweld {
namespace {

// A value of shape old_lead + trailing is held as new_lead + trailing.
class Regrouping : public Relayout {
 public:
  Regrouping(const Shape& from, const Shape& to, int64_t index_budget, int most_trailing = kMaxRank)
      : index_budget_(index_budget) {
    const auto limit = from.rbegin() + std::min<int64_t>(most_trailing, std::ssize(from));
    const auto [old_end, new_end] = std::mismatch(from.rbegin(), limit, to.rbegin(), to.rend());
    old_lead_.assign(from.begin(), old_end.base());
    new_lead_.assign(to.begin(), new_end.base());
    trailing_ = static_cast<int>(old_end - from.rbegin());
  }

  uint64_t Hash() const override {
    uint64_t hash = trailing_;
    for (const Expr& dim : new_lead_) hash = hash * 31 + dim.Hash();
    return hash;
  }
  bool Accepts(const Node& node) const override;
  Node* Rebuild(Builder& builder, const Node& node, std::vector<Value*> inputs) const override;

  bool IsConverter(const Node* node) const override {
    return IsView(node) && node->input(0)->type.shape && node->output()->type.shape;
  }
  bool ConvertersCopy() const override { return false; }
  bool EntersFreely(const Value& value) const override {
    const Shape shape = NewShape(value);
    const Value& source = IsConverter(value.producer) ? *value.producer->input(0) : value;
    return shape == source.type.shape || GatherDims(value, shape);
  }
  bool LeavesFreely(const Node& converter) const override {
    return converter.output()->type.shape == NewShape(*converter.input(0));
  }

  Value* Enter(Builder& builder, Value& value) const override {
    const Shape shape = NewShape(value);
    if (const auto dims = GatherDims(value, shape))
      return GatherWithIndexDims(builder, *value.producer, *dims);
    return ViewAs(builder, IsConverter(value.producer) ? value.producer->input(0) : &value, shape);
  }
  Value* Leave(Builder& builder, Value* converted, const Value& old, const Node* converter) const override {
    return ViewAs(builder, converted, *(converter ? *converter->output() : old).type.shape);
  }

 protected:
  int old_rank() const { return static_cast<int>(old_lead_.size()) + trailing_; }
  int new_rank() const { return static_cast<int>(new_lead_.size()) + trailing_; }
  int64_t NewAxis(int64_t axis) const { return axis + new_rank() - old_rank(); }

  bool HasLead(const Value* value) const {
    return value->type.rank() == old_rank() &&
           std::equal(old_lead_.begin(), old_lead_.end(), value->type.shape->begin());
  }
  // It is the same for every position along the leading axes.
  bool IsShared(const Value* value) const {
    const int lead = std::max(value->type.rank() - trailing_, 0);
    return value->type.shape &&
           std::count(value->type.shape->begin(), value->type.shape->begin() + lead, 1) == lead;
  }
  Shape NewShape(const Value& value) const {
    Shape shape = HasLead(&value) ? new_lead_ : Shape();
    const Shape& old = *value.type.shape;
    shape.insert(shape.end(), old.end() - std::min(value.type.rank(), trailing_), old.end());
    return shape;
  }
  std::optional<Dims> GatherDims(const Value& value, const Shape& shape) const {
    if (!value.producer || value.uses.size() != 1) return std::nullopt;
    return IndexDimsFor(*value.producer, shape, index_budget_);
  }

  Shape old_lead_, new_lead_;
  int trailing_;
  int64_t index_budget_;
};

bool Regrouping::Accepts(const Node& node) const {
  if (!HasLead(node.output()) || new_rank() == 0) return false;
  const auto data = std::span(node.inputs).first(DataInputsOf(node));
  if (HasTrait(node, kElementwise)) {
    const auto has_lead = [&](const Value* value) { return HasLead(value); };
    return std::ranges::any_of(data, has_lead) &&
           std::ranges::all_of(data, [&](const Value* value) { return has_lead(value) || IsShared(value); });
  }
  if (trailing_ == 0 || !std::ranges::all_of(data, [&](const Value* value) { return HasLead(value); }))
    return false;
  if (node.op == "MatMul") {
    // Attention is recognised, here and in runtimes, with the batch and the heads as axes of their own.
    return data.size() == 1 ? new_rank() >= 2 : trailing_ >= 2 && new_rank() == 4;
  }
  const int lead = static_cast<int>(old_lead_.size());
  if (node.op == "Transpose") {
    const Permutation permutation = PermutationOf(Op(node), old_rank()), identity = IdentityPermutation(lead);
    return std::equal(identity.begin(), identity.end(), permutation.begin());
  }
  const bool normalizes = node.op == "LayerNormalization" || node.op == "RMSNormalization";
  const auto is_trailing = [&](const Value* value) {
    return !value || (value->type.shape && value->type.rank() <= trailing_);
  };
  if (normalizes && (node.outputs.size() > 1 || !is_trailing(node.input(1)) || !is_trailing(node.input(2))))
    return false;
  if (!normalizes && node.op != "Softmax" && node.op != "LogSoftmax" && node.op != "Concat" &&
      node.op != "Split" && node.op != "Slice" && !node.op.starts_with("Reduce"))
    return false;
  const auto axes = AxesOf(node);
  return axes && std::ranges::min(*axes) >= lead;
}

Node* Regrouping::Rebuild(Builder& builder, const Node& node, std::vector<Value*> inputs) const {
  if (HasTrait(node, kElementwise) || node.op == "MatMul") return builder.Remake(node, std::move(inputs));
  if (node.op != "Transpose")
    return RemakeWithAxes(builder, node, std::move(inputs), [&](int64_t axis) { return NewAxis(axis); });
  const Permutation old = PermutationOf(Op(node), old_rank());
  Permutation permutation = IdentityPermutation(new_rank());
  for (int axis = old_rank() - trailing_; axis < old_rank(); ++axis)
    permutation[NewAxis(axis)] = NewAxis(old[axis]);
  return builder.MakeNode("Transpose", std::move(inputs), {{"perm", permutation}});
}

// With all leading axes as one, a MatMul and the Add after it are a Gemm. Reshapes that take the rows apart
// again read the sizes that no constant can say from `sources`.
class Rows : public Regrouping {
 public:
  Rows(const Shape& shape, std::vector<Value*> sources, int64_t index_budget)
      : Regrouping(shape, {Product(std::span(shape).first(shape.size() - 1)), shape.back()}, index_budget, 1),
        sources_(std::move(sources)) {}

  bool Accepts(const Node& node) const override {
    // Parts that become heads would each need a Reshape.
    const auto is_elementwise = [](const Use& use) { return HasTrait(*use.node, kElementwise); };
    const auto stays_in_rows = [&](const Value* part) {
      return part && std::ranges::all_of(part->uses, is_elementwise);
    };
    return Regrouping::Accepts(node) &&
           (node.op != "Split" || std::ranges::all_of(node.outputs, stays_in_rows));
  }

  int Saves(const Node& node) const override {
    for (int i = 0; i < 2 && node.op == "Add"; ++i) {
      const Node* product = node.input(i)->ProducedBy("MatMul");
      if (product && node.input(i)->SoleUser() && IsLinearLayer(*product) &&
          SameType(product->output()->type, node.output()->type))
        return 1;
    }
    return 0;
  }

  int FixedCost() const override {
    const auto is_open = [](const Expr& dim) { return !dim.is_constant(); };
    return std::ranges::count_if(old_lead_, is_open) > 1 ? 3 : 0;  // Shape and two Concats.
  }

  Value* Leave(Builder& builder, Value* converted, const Value& old, const Node* converter) const override {
    return ViewWithSizes(builder, converted, *(converter ? *converter->output() : old).type.shape, sources_);
  }

  static bool IsLinearLayer(const Node& node) {
    const Value& weights = *node.input(1);
    return weights.is_constant() && weights.type.rank() == 2 && IsFloat(weights.type.element) &&
           node.input(0)->type.rank() > 2;
  }

 private:
  std::vector<Value*> sources_;
};

}  // namespace

void FormGemms(const PassContext& context) {
  const int64_t budget = IndexBudget(context);
  RegionMover mover(context);
  ForEachStandardNode(context, [&](Node& node) {
    const bool flattens = IsView(&node) && node.input(0)->type.rank() > 2 && node.output()->type.rank() == 2;
    if (!flattens && !(node.op == "MatMul" && Rows::IsLinearLayer(node))) return;
    const Shape shape = *node.input(0)->type.shape;
    const Rows rows(shape, SizeSources(*node.graph), budget);
    if (ProvenLess(0, Product(shape))) mover.Move(node, *node.input(0), rows);
  });
}

void PushReshapes(const PassContext& context) {
  const int64_t budget = IndexBudget(context);
  RegionMover mover(context);
  ForEachStandardNode(context, [&](Node& node) {
    if (!IsView(&node) || node.output()->type.elements) return;
    const std::optional<Shape> from = node.input(0)->type.shape, to = node.output()->type.shape;
    // The leading axes have one product only if the trailing ones are not empty.
    if (!from || !to || from == to || !ProvenLess(0, Product(*from))) return;
    if (mover.Move(node, *node.output(), Regrouping(*to, *from, budget))) return;
    mover.Move(node, *node.input(0), Regrouping(*from, *to, budget));
  });
}

}  // namespace graphweld
