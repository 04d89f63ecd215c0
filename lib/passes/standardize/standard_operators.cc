// An expansion is written at an opset of its own choice. Its nodes are then lowered or raised to the model's.
#include "passes/standardize/standard_operators.h"

#include <algorithm>

#include "graph/traversal.h"
#include "ops/expansion/expand.h"
#include "ops/infer/inference.h"
#include "ops/schema/definition.h"
#include "ops/schema/runtime_dependence.h"
#include "ops/schema/schema.h"
#include "passes/convert/opset.h"
#include "passes/lowering/lower_opset.h"
#include "passes/lowering/spellings.h"
#include "passes/pipeline/entry_points.h"
#include "support/error.h"

namespace graphweld {
namespace {

// The operators of the early opsets have expansions too, but are standard.
bool IsOutsideStandard(const Node& node) {
  const Operator* definition = FindOperator(node);
  return node.domain == "com.microsoft" || (definition && !definition->signature.outputs.empty());
}

// ONNX Runtime ran a few operators before the standard had them.
bool IsAheadOfModel(const Model& model, const Node& node) {
  return node.is_standard() && !FindSchema(node.op, model.OpsetOf());
}

template <typename Work>
auto NamingNode(const Node& node, const Work& work) {
  try {
    if (!IsUnderstood(node) || !FindOperator(node)->expand)
      Fail(ErrorKind::kUnsupported, "graphweld does not know this form of the operator");
    return work();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    Fail(error.kind(), "the ", node.op, " '", node.Label(), "' has no standard form: ", error.what(),
         "\nWithout --standard-operators it is kept as it is.");
  }
}

bool CanBeWrittenAt(const Model& expansion, int opset) {
  const auto is_old_enough = [&](const Node* node) { return node->opset <= opset; };
  if (std::ranges::all_of(AllNodes(expansion.graph()), is_old_enough)) return true;
  if (opset < kLowestOpset) return false;
  Model trial = expansion.Clone();
  trial.opsets = {{"", opset}};
  trial.portable = true;
  Rewriter rewriter(trial);
  return LowerNewerNodes(rewriter).empty();
}

// Returns a note if it raises the opset.
std::vector<std::string> RaiseAsNeeded(Model& model) {
  const int old = model.OpsetOf();
  int opset = old;
  std::string cause;
  for (const Node* node : AllNodes(model.graph())) {
    const int before = opset;
    if (IsOutsideStandard(*node)) {
      const ExpandedNode expanded = NamingNode(*node, [&] { return ExpandedNode(*node); });
      while (!CanBeWrittenAt(expanded.model(), opset)) ++opset;
    } else if (IsAheadOfModel(model, *node)) {
      opset = std::max(opset, std::min(node->opset, kLowestOpset));
    }
    if (opset > before) cause = node->op;
  }
  if (opset == old) return {};
  RaiseOpset(model, opset);
  return {StrCat("the opset was raised from ", old, " to ", opset, ", which the standard form of ", cause,
                 " needs")};
}

// Runtimes differ on some uses of Attention, and agree on its spelling.
void SpellOutDisputedAttention(Rewriter& rewriter, int first_new) {
  for (Node* node : AllNodes(rewriter.model().graph())) {
    if (node->id < first_new || !node->Is("Attention") || !IsRuntimeDependent(*node)) continue;
    const std::string why = rewriter.ApplyRequired("standard_operators", *node, [&](Builder& builder) {
      builder.ReplaceNode(*node, SpeltOutAttention(builder, *node));
    });
    if (!why.empty())
      Fail(ErrorKind::kUnsupported, "the attention '", node->Label(), "' has no standard form: ", why);
  }
}

void RunPassAlone(Model& model, void (*pass)(const PassContext&)) {
  Rewriter rewriter(model);
  const PassOptions options;
  const std::string name = "standard_operators";
  pass({rewriter, options, name});
}

}  // namespace

std::vector<std::string> UseStandardOperators(Model& model) {
  if (!model.functions.empty()) {
    RunPassAlone(model, InlineFunctionsPass);
    InferModel(model);
  }
  if (model.OpsetOf() > kLastOpset)
    Fail(ErrorKind::kUnsupported, "opset ", model.OpsetOf(), " is too new for --standard-operators");
  std::vector<std::string> notes = RaiseAsNeeded(model);

  const int first_new = model.node_count();
  Editor editor(model);
  for (Node* node : AllNodes(model.graph())) {
    if (!node->alive || !IsOutsideStandard(*node)) continue;
    NamingNode(*node, [&] { ReplaceByExpansion(editor, *node); });
    editor.Commit();
  }
  InferModel(model);
  RaiseOlderNodes(model);
  Rewriter rewriter(model);
  if (const std::string obstacle = model.OpsetOf() < kFirstOpset ? "" : LowerNewerNodes(rewriter);
      !obstacle.empty())
    Fail(ErrorKind::kUnsupported, obstacle, "\nGive a later --opset with --standard-operators.");
  SpellOutDisputedAttention(rewriter, first_new);
  RunPassAlone(model, UnusedImportsPass);
  InferModel(model);
  return notes;
}

}  // namespace graphweld
