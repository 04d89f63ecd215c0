#include "passes/resizing/factors.h"

#include <algorithm>
#include <utility>

#include "passes/transformers/tracing.h"

namespace graphweld {
namespace {

Expr ProductBefore(const Shape& shape, size_t axis) { return Product(std::span(shape).first(axis)); }

std::optional<Expr> Quotient(const Expr& a, const Expr& b) { return a == b ? Expr(1) : ExactDiv(a, b); }

Value* AxisSize(Builder& builder, Value* value, int64_t axis) {
  return builder.Make("Gather", {MakeOnce(builder, "Shape", {value})->output(), builder.Ints({axis})});
}

}  // namespace

Expr FactoredAxis::OldSize() const {
  Expr product = 1;
  for (const Factor& factor : factors) product = product * factor.old_size;
  return product;
}

Expr FactoredAxis::Size() const {
  Expr product = 1;
  for (const Factor& factor : factors) product = product * factor.size;
  return product;
}

bool FactoredAxis::Changes() const { return std::ranges::any_of(factors, &Factor::changes); }

std::optional<Expr> FactoredAxis::OutsideBatch() const {
  Expr product = 1;
  for (const Factor& factor : factors) {
    if (factor.is_batch) return product;
    product = product * factor.old_size;
  }
  return std::nullopt;
}

int CountBatches(const FactoredShape& shape) {
  int64_t count = 0;
  for (const FactoredAxis& axis : shape) count += std::ranges::count_if(axis.factors, &Factor::is_batch);
  return static_cast<int>(count);
}

bool IsResized(const Expr& old_size, const Expr& size) {
  return ProvenDifferent(old_size, size) ||
         (old_size != size && !old_size.HasUnknown() && !size.HasUnknown());
}

std::vector<PlacedFactor> ChangingFactors(const FactoredShape& shape) {
  std::vector<PlacedFactor> placed;
  Expr outside = 1;
  for (const FactoredAxis& axis : shape) {
    for (const Factor& factor : axis.factors) {
      if (factor.changes()) placed.push_back({factor, outside});
      outside = outside * factor.old_size;
    }
  }
  return placed;
}

std::vector<int> AxesThatHold(const PlacedFactor& placed, const Shape& old_result) {
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(old_result); ++axis) {
    if (Quotient(placed.outside, ProductBefore(old_result, axis)) &&
        Quotient(ProductBefore(old_result, axis + 1), placed.outside * placed.factor.old_size))
      axes.push_back(axis);
  }
  return axes;
}

FactoredShape WithFactors(const Shape& old_result, const std::vector<PlacedFactor>& placed,
                          const std::vector<int>& axes) {
  FactoredShape shape;
  for (int axis = 0; axis < std::ssize(old_result); ++axis) {
    std::vector<Factor> factors;
    Expr reached = ProductBefore(old_result, axis);
    const auto fill_to = [&](const Expr& end) {
      const std::optional<Expr> gap = Quotient(end, reached);
      if (!gap) throw Refusal{"its sizes do not divide"};
      if (*gap != 1) factors.push_back({*gap, *gap});
    };
    for (size_t i = 0; i < placed.size(); ++i) {
      if (axes[i] != axis) continue;
      fill_to(placed[i].outside);
      factors.push_back(placed[i].factor);
      reached = placed[i].outside * placed[i].factor.old_size;
    }
    if (factors.empty()) {
      shape.push_back(FactoredAxis::Unchanged(old_result[axis]));
      continue;
    }
    fill_to(ProductBefore(old_result, axis + 1));
    shape.push_back({std::move(factors)});
  }
  return shape;
}

Value* SizeTensor(Builder& builder, const FactoredAxis& axis) {
  const auto is_at_hand = [](const Factor& factor) { return factor.size.is_constant() || factor.changes(); };
  if (!std::ranges::all_of(axis.factors, is_at_hand)) return nullptr;
  Expr fixed = 1;
  Value* open = nullptr;
  for (const Factor& factor : axis.factors) {
    if (factor.size.is_constant()) {
      fixed = fixed * factor.size;
      continue;
    }
    Value* size = AxisSize(builder, factor.source, factor.source_axis);
    open = open ? builder.Make("Mul", {open, size}) : size;
  }
  if (!fixed.is_constant()) throw Refusal{"a size overflows"};
  if (open && fixed == 1) return open;
  Value* constant = builder.Ints({*fixed.constant()});
  return open ? builder.Make("Mul", {open, constant}) : constant;
}

Value* JoinedSizes(Builder& builder, const std::vector<Value*>& sizes) {
  const std::vector<Attribute> axis = {{"axis", int64_t{0}}};
  return std::ranges::all_of(sizes, &Value::is_constant) ? builder.Fold("Concat", sizes, axis)
                                                         : builder.Make("Concat", sizes, axis);
}

Value* ReshapeToFactors(Builder& builder, Value* value, const FactoredShape& shape) {
  Shape to;
  for (const FactoredAxis& axis : shape) to.push_back(axis.Size());
  if (ConstantReshapeTarget(value->type.shape, to)) return builder.ReshapeTo(value, to);
  const Shape from = value->type.shape.value_or(Shape());
  std::vector<Value*> sizes;
  bool has_rest = false;
  for (const FactoredAxis& axis : shape) {
    Value* size = SizeTensor(builder, axis);
    if (const auto same = std::ranges::find(from, axis.Size()); !size && same != from.end())
      size = AxisSize(builder, value, same - from.begin());
    if (!size && std::exchange(has_rest, true)) throw Refusal{"two of its sizes are not known"};
    sizes.push_back(size ? size : builder.Ints({-1}));
  }
  Value* result = builder.Make("Reshape", {value, JoinedSizes(builder, sizes)});
  result->type.shape = to;
  return result;
}

}  // namespace graphweld
