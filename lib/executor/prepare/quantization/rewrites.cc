#include "executor/prepare/quantization/rewrites.h"

#include <algorithm>
#include <initializer_list>

#include "executor/prepare/quantization/quantizers.h"
#include "graph/traversal.h"
#include "ops/schema/definition.h"

namespace graphweld {
namespace {

void VisitNodes(Rewriter& rewriter, void (*visit)(Rewriter&, Node&)) {
  for (Node* node : SortedNodes(rewriter.model().graph())) {
    if (node->alive && node->input(0) && node->output()) visit(rewriter, *node);
  }
}

}  // namespace

void KeepQuantized(Model& model, int level) {
  const auto has_any = [&](std::initializer_list<std::string_view> ops) {
    return std::ranges::any_of(model.graph().node_pool, [&](const Node* node) {
      return node->alive && std::ranges::any_of(ops, [&](std::string_view op) { return node->Is(op); });
    });
  };
  const bool has_qlinear = has_any({"QLinearConv", "QLinearMatMul"});
  const bool has_pairs = level > 0 && has_any({"DequantizeLinear"});
  if (!has_qlinear && !has_pairs) return;
  Rewriter rewriter(model);
  if (has_qlinear) VisitNodes(rewriter, SpellOutQLinear);
  if (!has_pairs) return;
  VisitNodes(rewriter, MoveCodes);
  VisitNodes(rewriter, MultiplyCodes);
  TabulateChains(rewriter);
  VisitNodes(rewriter, SeparateReaders);
}

bool DequantizesParameters(const Node& node) {
  if (!node.Is("DequantizeLinear")) return false;
  const Value& codes = *node.input(0);
  if (codes.type.element == ElementType::kInt32) return codes.type.rank() == 1;
  return IsByte(&codes) && codes.type.rank() >= 2 && codes.type.StaticSize() > 1;
}

void SeparateReaders(Rewriter& rewriter, Node& node) {
  const std::vector<Use> uses = node.output()->uses;
  if (uses.size() < 2 || !DequantizesBytes(&node) || node.input(0)->is_constant()) return;
  for (const Use& use : uses) {
    if (node.output()->uses.size() < 2 || use.node->graph != node.graph || !ReadsCodes(*use.node)) continue;
    rewriter.Apply("separate_readers", node, [&](Builder& builder) {
      builder.editor().SetInput(*use.node, use.index, builder.Remake(node, node.inputs)->output());
    });
  }
}

}  // namespace graphweld
