// Holds a batch of tokens as the rows of one matrix, so that each MatMul and the Add after it become a Gemm.
#include <algorithm>

#include "ops/schema/definition.h"
#include "passes/layout/push_reshapes.h"
#include "passes/layout/visit.h"
#include "passes/pipeline/entry_points.h"
#include "passes/transformers/tracing.h"

namespace graphweld {
namespace {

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

void RowGemmsPass(const PassContext& context) {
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

}  // namespace graphweld
