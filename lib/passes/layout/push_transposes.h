// The change of layout that push_transposes and pointwise_convs move through a region: another order of axes.
#pragma once

#include <utility>
#include <vector>

#include "ops/reference/copy.h"
#include "ops/schema/parameters.h"
#include "passes/layout/rearrangement.h"
#include "passes/layout/region.h"

namespace graphweld {

class Transposition : public Relayout {
 public:
  explicit Transposition(Permutation permutation)
      : permutation_(std::move(permutation)), inverse_(Inverse(permutation_)) {}

  uint64_t Hash() const override { return Tensor::Int64s(permutation_).Hash(); }
  bool Accepts(const Node& node) const override;
  Node* Rebuild(Builder& builder, const Node& node, std::vector<Value*> inputs) const override;

  bool IsConverter(const Node* node) const override { return node && node->Is("Transpose"); }
  bool ConvertersCopy() const override { return true; }
  bool EntersFreely(const Value& value) const override {
    return IsConverter(value.producer) && value.type.rank() == rank() && OrderOf(*value.producer) == inverse_;
  }
  bool LeavesFreely(const Node& converter) const override { return OrderOf(converter) == permutation_; }

  Value* Enter(Builder& builder, Value& value) const override {
    if (value.is_constant()) {
      Dims dims = value.constant.dims();
      dims.insert(dims.begin(), rank() - dims.size(), 1);
      return builder.Constant(Transposed(value.constant.Reshaped(dims), permutation_), value.name);
    }
    if (!IsConverter(value.producer)) return Permute(builder, &value, permutation_);
    return Permute(builder, value.producer->input(0), Permuted(OrderOf(*value.producer), permutation_));
  }
  Value* Leave(Builder& builder, Value* converted, const Value&, const Node* converter) const override {
    return Permute(builder, converted, converter ? Permuted(inverse_, OrderOf(*converter)) : inverse_);
  }

 protected:
  int rank() const { return static_cast<int>(permutation_.size()); }
  Permutation OrderOf(const Node& transpose) const { return PermutationOf(Op(transpose), rank()); }

  Permutation permutation_, inverse_;
};

}  // namespace graphweld
