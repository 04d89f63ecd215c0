#include "report/work.h"

#include <algorithm>

#include "ops/schema/definition.h"

namespace graphweld {
namespace {

bool IsTrue(const Value* condition) {
  const auto& elements = condition->type.elements;
  return elements && elements->size() == 1 && elements->front() == 1;
}

std::optional<int64_t> Iterations(const Node& node, const Graph& body) {
  const Op op(node);
  if (node.Is("Scan") && node.opset >= 9) {
    const Value* scanned = node.inputs.back();
    const std::vector<int64_t> axes = op.FindInts("scan_input_axes").value_or(Dims{0});
    return scanned->type.shape && !axes.empty() ? scanned->type.dim(axes.back()).constant() : std::nullopt;
  }
  if (!node.Is("Loop") || !node.input(0) || body.inputs.size() < 2 || body.outputs().empty()) return {};
  const Value* goes_on = body.outputs().front();
  while (goes_on->ProducedBy("Identity")) goes_on = goes_on->producer->input(0);
  const bool to_the_end =
      !node.input(1) || (IsTrue(node.input(1)) && (goes_on == body.inputs[1] || IsTrue(goes_on)));
  const Tensor count = op.Known(0);
  if (!to_the_end || !count || count.size() != 1) return {};
  return std::max<int64_t>(count.IntAt(0), 0);
}

}  // namespace

std::optional<double> BytesOf(const Value& value) {
  const Type& type = value.type;
  if (!type.is_tensor() || !type.shape || BitsOf(type.element) == 0) return {};
  double bytes = BitsOf(type.element) / 8.0;
  for (const Expr& dim : *type.shape) {
    if (!dim.is_constant()) return {};
    bytes *= static_cast<double>(*dim.constant());
  }
  return bytes;
}

std::optional<double> BytesRead(const Node& node, const Value& operand) {
  if (node.Is("Shape") || node.Is("Size")) return 0;
  const std::optional<double> bytes = BytesOf(operand);
  if (!bytes || !HasTrait(node, kMovement) || node.outputs.size() != 1 || !node.output()) return bytes;
  return std::min(*bytes, BytesOf(*node.output()).value_or(*bytes));
}

std::optional<double> BytesMoved(const Node& node) {
  if (HasTrait(node, kView)) return 0;
  double total = 0;
  for (const Value* input : node.inputs) {
    const std::optional<double> bytes = input ? BytesRead(node, *input) : 0;
    if (!bytes) return {};
    total += *bytes;
  }
  for (const Value* output : node.outputs) {
    const std::optional<double> bytes = output && !output->uses.empty() ? BytesOf(*output) : 0;
    if (!bytes) return {};
    total += *bytes;
  }
  return total;
}

std::optional<double> ControlFlowCost(const Node& node, const GraphCost& cost) {
  if (node.Is("If")) {
    const Op op(node);
    const Tensor condition = op.Known(0);
    const Graph &then_branch = *op.Subgraph("then_branch"), &else_branch = *op.Subgraph("else_branch");
    if (condition && condition.size() == 1) return cost(condition.IntAt(0) ? then_branch : else_branch);
    const std::optional<double> then_cost = cost(then_branch), else_cost = cost(else_branch);
    return then_cost && else_cost ? std::max(then_cost, else_cost) : std::nullopt;
  }
  const Graph& body = *node.Subgraphs().front();
  const std::optional<int64_t> iterations = Iterations(node, body);
  const std::optional<double> once = iterations ? cost(body) : std::nullopt;
  return once ? std::optional(*once * static_cast<double>(*iterations)) : std::nullopt;
}

}  // namespace graphweld
