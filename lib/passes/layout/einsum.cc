// Einsum becomes the MatMul, Mul, ReduceSum or Transpose that it stands for, which runtimes do faster and
// fuse.
#include <algorithm>
#include <functional>
#include <set>

#include "ops/nn/einsum.h"
#include "ops/schema/definition.h"
#include "ops/schema/op.h"
#include "passes/layout/rearrangement.h"
#include "passes/layout/visit.h"
#include "passes/pipeline/entry_points.h"

namespace graphweld {
namespace {

using Labels = std::vector<int>;

bool Has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

template <typename Predicate>
Labels Where(Labels labels, Predicate keeps) {
  std::erase_if(labels, std::not_fn(keeps));
  return labels;
}

Labels Joined(std::initializer_list<Labels> lists) {
  Labels all;
  for (const Labels& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

// A value with a label for each axis.
struct Operand {
  Value* value;
  Labels labels;

  int64_t AxisOf(int label) const { return std::ranges::find(labels, label) - labels.begin(); }
  // A label that it lacks has length 1.
  Shape DimsOf(const Labels& wanted) const {
    Shape shape;
    for (int label : wanted) shape.push_back(Has(labels, label) ? value->type.dim(AxisOf(label)) : 1);
    return shape;
  }
};

class EinsumExpansion {
 public:
  EinsumExpansion(Builder& builder, const Node& einsum) : builder_(builder), einsum_(einsum) {}

  Value* Lower(std::vector<Operand> operands, const Labels& output) {
    for (size_t i = 0; i < operands.size(); ++i)
      SumAllBut(operands[i], operands.size() == 1 ? output : Joined({output, operands[1 - i].labels}));
    const Operand result = operands.size() == 1 ? operands[0] : Multiply(operands[0], operands[1], output);
    Value* value = Order(result, output);
    const Node* reader = einsum_.output()->SoleUser();
    if (value != result.value && reader && reader->Is("Transpose")) --nodes_;
    return value;
  }

  // Those that remain once constants are folded and Transposes have merged.
  int nodes() const { return nodes_; }

 private:
  Value* Counted(Value* before, Value* after, bool merges = false) {
    nodes_ += before != after && !merges && !folds_.contains(before) && !before->is_constant();
    if (before->is_constant() || folds_.contains(before)) folds_.insert(after);
    return after;
  }

  void SumAllBut(Operand& operand, const Labels& needed) {
    std::vector<int64_t> axes;
    for (int label : operand.labels)
      if (!Has(needed, label)) axes.push_back(operand.AxisOf(label));
    if (axes.empty()) return;
    operand.value = Counted(operand.value, builder_.Make("ReduceSum", {operand.value},
                                                         {{"axes", axes}, {"keepdims", int64_t{0}}}));
    operand.labels = Where(operand.labels, [&](int label) { return Has(needed, label); });
  }

  Value* Order(const Operand& operand, const Labels& order) {
    Permutation permutation;
    for (int label : order)
      if (Has(operand.labels, label)) permutation.push_back(operand.AxisOf(label));
    const bool merges = operand.value->ProducedBy("Transpose") && operand.value->SoleUser();
    return Counted(operand.value, Permute(builder_, operand.value, permutation), merges);
  }

  // Leading axes of length 1 beyond `least_rank` are left to broadcasting.
  Value* Arrange(const Operand& operand, const Labels& order, Shape shape, size_t least_rank) {
    least_rank = std::max(least_rank, std::min(operand.labels.size(), shape.size()));
    while (shape.size() > least_rank && shape[0] == 1) shape.erase(shape.begin());
    Value* ordered = Order(operand, order);
    return Counted(ordered, ViewAs(builder_, ordered, shape));
  }

  Operand Multiply(const Operand& a, const Operand& b, const Labels& output) {
    ++nodes_;
    const Labels inner = Where(a.labels, [&](int label) { return !Has(output, label); });
    // Einsum may broadcast along a summed axis; MatMul may not.
    if (a.DimsOf(inner) != b.DimsOf(inner)) throw Refusal{"the summed axes are not proven equal"};
    const auto whole_rank = [&](const Operand& x) {
      return !output.empty() && Has(x.labels, output[0]) ? output.size() : 0;
    };
    if (inner.empty()) {
      return {builder_.Make("Mul", {Arrange(a, output, a.DimsOf(output), whole_rank(a)),
                                    Arrange(b, output, b.DimsOf(output), whole_rank(b))}),
              output};
    }
    const bool swapped = !output.empty() && Has(a.labels, output.back()) && !Has(b.labels, output.back()) &&
                         std::ranges::any_of(output, [&](int label) { return !Has(a.labels, label); });
    return swapped ? MatrixProduct(b, a, inner, output) : MatrixProduct(a, b, inner, output);
  }

  // The last label that only `a` has gives the rows, and likewise the columns; all others are a batch.
  Operand MatrixProduct(const Operand& a, const Operand& b, const Labels& inner, const Labels& output) {
    const auto last_own = [&](const Operand& other) {
      const Labels own = Where(output, [&](int label) { return !Has(other.labels, label); });
      return own.empty() ? Labels() : Labels{own.back()};
    };
    const Labels row = last_own(b), column = last_own(a);
    const Labels batch = Where(output, [&](int label) { return !Has(row, label) && !Has(column, label); });
    const auto matrix = [&](const Operand& x, const Labels& first, const Labels& second) {
      Shape shape = x.DimsOf(batch);
      shape.insert(shape.end(), {Product(x.DimsOf(first)), Product(x.DimsOf(second))});
      const size_t rank = !batch.empty() && Has(x.labels, batch[0]) ? shape.size() : 2;
      return Arrange(x, Joined({batch, first, second}), shape, rank);
    };
    Value* left = matrix(a, row, inner);
    Value* product = builder_.Make("MatMul", {left, matrix(b, inner, column)});
    Shape shape = product->type.shape.value();
    if (row.empty()) shape.erase(shape.end() - 2);
    if (column.empty()) shape.pop_back();
    return {Counted(product, ViewAs(builder_, product, shape)), Joined({batch, row, column})};
  }

  Builder& builder_;
  const Node& einsum_;
  std::set<const Value*> folds_;
  int nodes_ = 0;
};

// The product before a Softmax, or the one after it.
bool IsInAttention(const Node& einsum) {
  if (einsum.inputs.size() != 2 || einsum.input(1)->is_constant()) return false;
  const Node* next = einsum.output()->SoleUser();
  for (int i = 0; i < 4 && next && HasTrait(*next, kElementwise); ++i) next = next->output()->SoleUser();
  return (next && next->Is("Softmax")) || einsum.input(0)->ProducedBy("Softmax");
}

bool HasDiagonal(const Labels& labels) {
  return std::ranges::any_of(labels, [&](int label) { return std::ranges::count(labels, label) > 1; });
}

}  // namespace

void EinsumPass(const PassContext& context) {
  ForEachStandardNode(context, [&](Node& node) {
    if (node.op != "Einsum" || node.inputs.size() > 2 || !IsFloat(node.output()->type.element)) return;
    std::vector<int> ranks;
    for (const Value* input : node.inputs) ranks.push_back(input->type.rank());
    if (std::ranges::min(ranks) < 0) return;
    const EinsumLabels labels = ParseEinsum(Op(node).String("equation"), ranks);
    if (std::ranges::any_of(labels.inputs, HasDiagonal)) return;
    std::vector<Operand> operands;
    for (size_t i = 0; i < ranks.size(); ++i) operands.push_back({node.inputs[i], labels.inputs[i]});
    ReplaceResult(context, node, [&](Builder& builder) {
      EinsumExpansion expansion(builder, node);
      Value* result = expansion.Lower(operands, labels.output);
      // The executor's own copy is never written, and there a Transpose costs nothing.
      // Attention takes in the Transposes too.
      const bool may_grow =
          !builder.model().portable || (builder.CanMake("Attention") && IsInAttention(node));
      if (expansion.nodes() > 1 && !may_grow) throw Refusal{"the graph would grow"};
      return result;
    });
  });
}

}  // namespace graphweld
