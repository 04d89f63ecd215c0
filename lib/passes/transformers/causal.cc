#include "passes/transformers/causal.h"

#include <algorithm>

#include "ops/schema/op.h"
#include "ops/schema/parameters.h"
#include "passes/shapes/contents.h"
#include "passes/transformers/tracing.h"

namespace graphweld {
namespace {

constexpr int kMaxMaskDepth = 12;

std::optional<Triangle> TriangleOfConstant(const Tensor& tensor) {
  const int64_t rows = tensor.dims().end()[-2], columns = tensor.dims().back();
  if (!IsPlain(tensor.type()) || tensor.size() == 0 || columns < 2) return std::nullopt;
  const Triangle triangle{tensor.DoubleAt(0), tensor.DoubleAt(1)};
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const bool lower = i % columns <= i / columns % rows;
    if (tensor.DoubleAt(i) != (lower ? triangle.lower : triangle.upper)) return std::nullopt;
  }
  return triangle;
}

std::optional<double> NumberIn(const Value& value) {
  const Tensor fill = FillOf(value);
  return fill ? std::optional(fill.DoubleAt(0)) : std::nullopt;
}

// Whether an integer tensor holds 0, 1, 2, ... along one of its last two axes, and has no other.
bool CountsAlong(const Value& value, int back) {
  const Type& type = value.type;
  return type.rank() >= back && Product(*type.shape) == type.dim(-back) &&
         ProgressionOf(value) == Counting(*type.shape);
}

std::optional<Triangle> TriangleOfComparison(const Node& node) {
  const bool less = node.op.starts_with("Less"), or_equal = node.op.ends_with("OrEqual");
  const Value &smaller = *node.input(less ? 0 : 1), &larger = *node.input(less ? 1 : 0);
  if (or_equal && CountsAlong(smaller, 1) && CountsAlong(larger, 2)) return Triangle{1, 0};   // column <= row
  if (!or_equal && CountsAlong(smaller, 2) && CountsAlong(larger, 1)) return Triangle{0, 1};  // row < column
  return std::nullopt;
}

// Whether each element of the result is the operand's at the same row and column.
bool KeepsPlaces(const Node& node) {
  const Type &operand = node.input(0)->type, &result = node.output()->type;
  if (operand.rank() < 2) return false;
  if (IsView(&node) || node.op == "Expand")
    return operand.dim(-1) == result.dim(-1) && operand.dim(-2) == result.dim(-2);
  const auto slices = node.op == "Slice" ? SlicesOf(Op(node), *operand.shape) : std::nullopt;
  return slices && std::all_of(slices->end() - 2, slices->end(),
                               [](const AxisSlice& slice) { return slice.start == 0 && slice.step == 1; });
}

std::optional<Triangle> TraceMask(const Value& mask, int depth) {
  if (mask.type.rank() < 2 || depth > kMaxMaskDepth) return std::nullopt;
  if (mask.is_constant()) return TriangleOfConstant(mask.constant);
  const Node* node = mask.producer;
  if (!node || !node->is_standard() || !node->input(0)) return std::nullopt;
  if (node->op.starts_with("Less") || node->op.starts_with("Greater")) return TriangleOfComparison(*node);
  if (node->op == "Trilu") {
    const auto fill = NumberIn(*node->input(0));
    const auto diagonal = node->input(1) ? NumberIn(*node->input(1)) : 0;
    const bool upper = Op(*node).Int("upper") != 0;
    if (!fill || diagonal != (upper ? 1 : 0)) return std::nullopt;
    return upper ? Triangle{0, *fill} : Triangle{*fill, 0};
  }
  const bool selects = node->op == "Where", negates = node->op == "Not";
  const bool tests = node->op == "Cast" && mask.type.element == ElementType::kBool;
  if (!selects && !negates && !tests)
    return KeepsPlaces(*node) ? TraceMask(*node->input(0), depth + 1) : std::nullopt;
  const auto if_true = selects ? NumberIn(*node->input(1)) : !negates,
             if_false = selects ? NumberIn(*node->input(2)) : negates;
  const Type& operand = node->input(0)->type;
  const auto condition = if_true && if_false ? TraceMask(*node->input(0), depth + 1) : std::nullopt;
  if (!condition || operand.dim(-1) != mask.type.dim(-1) || operand.dim(-2) != mask.type.dim(-2))
    return std::nullopt;
  return Triangle{condition->lower != 0 ? *if_true : *if_false, condition->upper != 0 ? *if_true : *if_false};
}

}  // namespace

std::optional<Triangle> TriangleOf(const Value& mask) { return TraceMask(mask, 0); }

}  // namespace graphweld
