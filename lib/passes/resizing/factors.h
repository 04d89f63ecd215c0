// An axis as a product of factors, some of which change with an input's size. A Reshape keeps the order of
// the elements, so it keeps the order of the factors, and that tells which of its axes must change.
#pragma once

#include <optional>
#include <vector>

#include "rewrite/builder.h"

namespace graphweld {

struct Factor {
  Expr old_size, size;
  // Of a factor that changes: a tensor that has it as a whole axis, from which it is read at run time.
  Value* source = nullptr;
  int source_axis = 0;
  bool is_batch = false;

  bool changes() const { return source != nullptr; }
};

// The factors of one axis, the outermost first.
struct FactoredAxis {
  std::vector<Factor> factors;

  static FactoredAxis Unchanged(const Expr& size) { return {{{size, size}}}; }
  Expr OldSize() const;
  Expr Size() const;
  bool Changes() const;
  // The old product of the factors outside the batch; empty if this axis does not hold the batch.
  std::optional<Expr> OutsideBatch() const;
};
using FactoredShape = std::vector<FactoredAxis>;

int CountBatches(const FactoredShape& shape);

// Unknowns of two inferences cannot be compared.
bool IsResized(const Expr& old_size, const Expr& size);

// A changing factor, and the old product of all that lies outside it in the tensor.
struct PlacedFactor {
  Factor factor;
  Expr outside;
};
std::vector<PlacedFactor> ChangingFactors(const FactoredShape& shape);

// The axes of a Reshape's old result that can hold the factor. Only a factor that was 1 can have several.
std::vector<int> AxesThatHold(const PlacedFactor& placed, const Shape& old_result);
// That result, with each factor in the axis chosen for it.
FactoredShape WithFactors(const Shape& old_result, const std::vector<PlacedFactor>& placed,
                          const std::vector<int>& axes);

// The axis's size as a tensor of one element; null if an open factor has no source.
Value* SizeTensor(Builder& builder, const FactoredAxis& axis);
// The tensors of one element, joined.
Value* JoinedSizes(Builder& builder, const std::vector<Value*>& sizes);
// A Reshape, whose target is computed if no constant can say it.
Value* ReshapeToFactors(Builder& builder, Value* value, const FactoredShape& shape);

}  // namespace graphweld
