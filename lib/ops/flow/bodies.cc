#include "ops/flow/bodies.h"

#include <algorithm>
#include <vector>

#include "graph/traversal.h"
#include "ops/reference/copy.h"
#include "support/error.h"

namespace graphweld {
namespace {

Expr EitherExpr(const Expr& a, const Expr& b) {
  if (a == b) return a;
  return Expr::Unknown({std::min(a.Range().low, b.Range().low), std::max(a.Range().high, b.Range().high)});
}

std::optional<Shape> EitherList(const std::optional<Shape>& a, const std::optional<Shape>& b) {
  if (!a || !b || a->size() != b->size()) return std::nullopt;
  Shape either;
  for (size_t i = 0; i < a->size(); ++i) either.push_back(EitherExpr((*a)[i], (*b)[i]));
  return either;
}

Dims WithAxisAt(const Dims& dims, int position, int64_t length) {
  Dims longer(dims.size() + 1, length);
  for (int i = 0; i < std::ssize(dims); ++i) longer[i < position ? i : i + 1] = dims[i];
  return longer;
}

}  // namespace

Graph& BodyOf(const Op& op, std::string_view attribute) {
  Graph* body = op.Subgraph(attribute);
  Require(body != nullptr, "the attribute ", attribute, " holds no graph");
  return *body;
}

Type EitherType(const Type& a, const Type& b) {
  Type either{.kind = a.kind == TypeKind::kUnknown ? b.kind : a.kind,
              .element = a.element == ElementType::kUnknown ? b.element : a.element,
              .shape = EitherList(a.shape, b.shape)};
  if (either.StaticSize()) either.elements = EitherList(a.elements, b.elements);
  return either;
}

Tensor Stacked(std::span<const Tensor> parts, int64_t axis, const Type& each) {
  if (parts.empty()) {
    Require(each.element != ElementType::kUnknown, "the element type of an empty result is not known");
    Dims dims;
    for (const Expr& dim : each.shape.value_or(Shape{})) dims.push_back(dim.constant().value_or(0));
    return {each.element, WithAxisAt(dims, each.shape ? NormalizeAxis(axis, each.rank() + 1) : 0, 0)};
  }
  const int position = NormalizeAxis(axis, parts[0].rank() + 1);
  const Dims dims = WithAxisAt(parts[0].dims(), position, 1);
  std::vector<Tensor> slices;
  for (const Tensor& part : parts) {
    Require(part && part.dims() == parts[0].dims(), "tensors of shapes ", ListText(parts[0].dims()), " and ",
            ListText(part.dims()), " cannot be stacked");
    slices.push_back(part.Reshaped(dims));
  }
  return Concatenated(slices, position);
}

std::optional<double> GraphFlops(const Graph& graph) {
  double total = 0;
  for (const Node* node : SortedNodes(graph)) {
    const std::optional<double> flops = CountFlops(*node);
    if (!flops) return std::nullopt;
    total += *flops;
  }
  return total;
}

}  // namespace graphweld
