#include "passes/lowering/lower_opset.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "graph/inlining.h"
#include "graph/traversal.h"
#include "ops/infer/inference.h"
#include "ops/reference/interpreter.h"
#include "ops/schema/function_body.h"
#include "ops/schema/schema.h"
#include "passes/lowering/older_versions.h"
#include "passes/lowering/spellings.h"
#include "proto/versions.h"
#include "support/error.h"

namespace graphweld {
namespace {

constexpr const char* kRewriteName = "opset";

// The opset that came with the IR version that has the type.
int FirstOpsetWithType(const Type& type) {
  using enum ElementType;
  constexpr std::pair<ElementType, int> kFirstOfRelease[] = {
      {kUint2, 25}, {kFloat8E8M0, 24}, {kFloat4E2M1, 23}, {kUint4, 21}, {kFloat8E4M3Fn, 19}, {kBfloat16, 13}};
  const bool is_optional = type.kind == TypeKind::kOptionalTensor || type.kind == TypeKind::kOptionalSequence;
  for (const auto& [first, opset] : kFirstOfRelease) {
    if (type.element >= first) return std::max(opset, is_optional ? 15 : 0);
  }
  return is_optional ? 15 : 0;
}

void RequireOlderTypes(const Node& node, int opset) {
  const bool owns_graphs = !node.Subgraphs().empty();
  for (const std::vector<Value*>* values : {&node.inputs, &node.outputs}) {
    for (const Value* value : *values) {
      if (!value) continue;
      int first = FirstOpsetWithType(value->type);
      if (owns_graphs && value->type.kind == TypeKind::kSequence) first = std::max(first, 13);
      if (first == 15 && (owns_graphs || node.op == "Identity")) first = 16;
      if (first > opset)
        throw Refusal{StrCat("it takes or gives ", value->type.ToString(), " from opset ", first)};
    }
  }
}

// ONNX's own definition of the operator. Its nodes have the old opset, and are lowered in their turn.
std::vector<Value*> InlinedDefinition(Builder& builder, const Node& node) {
  std::vector<Datum> operands;
  for (const Value* input : node.inputs) {
    if (input && (!input->type.is_tensor() || !input->type.shape))
      throw Refusal{"an operand's rank is not known"};
    operands.emplace_back(input ? Tensor(input->type.element, Dims(input->type.rank(), 1)) : Tensor());
  }
  Model scratch;
  const Function function = FunctionBodyOf(node, operands, scratch);
  std::vector<Value*> arguments = node.inputs;
  arguments.resize(function.body->inputs.size());
  // The body's constants belong to the scratch model, so copies of them are passed in as further arguments.
  for (Value* constant : scratch.Constants()) {
    function.body->inputs.push_back(constant);
    arguments.push_back(builder.Constant(constant->constant));
  }
  Editor& editor = builder.editor();
  const std::vector<Value*> outputs =
      editor.Inline(*function.body, *node.graph, arguments, AttributesOfCall(node, function), node.name);
  for (Node* copy : editor.pending().added) {
    if (copy->graph == node.graph) InferNode(*copy);
  }
  return outputs;
}

std::vector<Value*> Lowered(Builder& builder, const Node& node) {
  if (std::vector<Value*> spelt = SpeltOut(builder, node); !spelt.empty()) return spelt;
  if (node.op == "Constant") return {builder.Constant(EvaluateNode(builder.model(), node, {}).at(0).tensor)};
  if (builder.CanMake(node.op)) return AsOlderVersion(builder, node);
  if (HasFunctionBody(node) && node.Subgraphs().empty()) return InlinedDefinition(builder, node);
  throw Refusal{StrCat("there is no ", node.op, " before opset ", FirstOpsetWith(node.op, kFirstOpset))};
}

// Returns why the node cannot be lowered; empty if it was.
std::string LowerNode(Rewriter& rewriter, Node& node) {
  const int opset = rewriter.model().OpsetOf();
  try {
    RequireOlderTypes(node, opset);
  } catch (const Refusal& refusal) {
    return refusal.reason;
  }
  if (FitsOlderVersion(node, opset)) {
    node.opset = opset;
    return "";
  }
  return rewriter.ApplyRequired(kRewriteName, node, [&](Builder& builder) {
    IsUnused(node) ? builder.editor().Erase(node) : builder.ReplaceNode(node, Lowered(builder, node));
  });
}

struct Obstacle {
  std::string node, reason;
};

std::optional<Obstacle> LowerNodes(Rewriter& rewriter, int opset) {
  Model& model = rewriter.model();
  for (OpsetImport& entry : model.opsets) {
    if (entry.domain.empty() || entry.domain == "ai.onnx") entry.version = opset;
  }
  const auto is_newer = [&](const Node* node) {
    return node->alive && node->is_standard() && node->opset > opset;
  };
  for (size_t logged = -1; std::exchange(logged, rewriter.log().size()) != rewriter.log().size();) {
    rewriter.RefreshTypes();
    for (Node* node : AllNodes(model.graph())) {
      if (!is_newer(node)) continue;
      if (std::string reason = LowerNode(rewriter, *node); !reason.empty())
        return Obstacle{StrCat("the ", node->op, " '", node->Label(), "'"), std::move(reason)};
    }
  }
  return std::nullopt;
}

int LeastOpsetAbove(const Model& model, int opset) {
  for (++opset; opset < model.OpsetOf(); ++opset) {
    Model trial = model.Clone();
    Rewriter rewriter(trial);
    if (!LowerNodes(rewriter, opset)) break;
  }
  return opset;
}

// Operators of other domains may keep newer types, and ai.onnx.ml has its own versions.
int64_t LeastIrVersion(const Model& model) {
  int opset = model.OpsetOf();
  for (int id = 0; id < model.value_count(); ++id) {
    const Value& value = model.value(id);
    if (value.alive && (!value.uses.empty() || value.graph) && value.type.element != ElementType::kBfloat16)
      opset = std::max(opset, FirstOpsetWithType(value.type));
  }
  const int ml = model.OpsetOf("ai.onnx.ml");
  return std::max<int64_t>(IrVersionFor(opset), ml >= 3 ? ml + 5 : 0);
}

std::vector<std::string> EmptyTensorWarnings(const Model& model) {
  const std::vector<Node*> nodes = AllNodes(model.graph());
  const auto doubtful = std::ranges::find_if(nodes, [](const Node* node) { return MayNeedAllowZero(*node); });
  if (doubtful == nodes.end()) return {};
  return {StrCat("before opset 14 a size of 0 in a Reshape copies an axis, so '", (*doubtful)->Label(),
                 "' may no longer take an empty tensor")};
}

}  // namespace

std::string LowerNewerNodes(Rewriter& rewriter) {
  const int opset = rewriter.model().OpsetOf();
  const std::optional<Obstacle> obstacle = LowerNodes(rewriter, opset);
  return obstacle ? StrCat(obstacle->node, " cannot be written at opset ", opset, ": ", obstacle->reason)
                  : "";
}

std::vector<std::string> LowerOpset(Rewriter& rewriter, int opset) {
  Model& model = rewriter.model();
  if (opset < kLowestOpset)
    Fail(ErrorKind::kUsage, "the model has opset ", model.OpsetOf(), ", and --opset lowers to ", kLowestOpset,
         " at most");
  if (model.OpsetOf() > kLastOpset)
    Fail(ErrorKind::kUnsupported, "opset ", model.OpsetOf(),
         " is too new to be lowered; the newest known is ", kLastOpset);
  if (!model.functions.empty()) {
    Fail(ErrorKind::kUnsupported, "the function ", model.functions[0].name,
         " was not inlined, so the opset cannot be lowered");
  }
  const Model before = model.Clone();
  if (const std::optional<Obstacle> obstacle = LowerNodes(rewriter, opset)) {
    const int least = LeastOpsetAbove(before, opset - 1);
    Fail(ErrorKind::kUnsupported, obstacle->node, " cannot be lowered to opset ", opset, ": ",
         obstacle->reason,
         least == opset ? "\nWith --no-verify it is lowered all the same."
                        : StrCat("\nThe least opset that holds the model is ", least, "."));
  }
  model.ir_version = std::min(model.ir_version, LeastIrVersion(model));
  return opset < 14 ? EmptyTensorWarnings(before) : std::vector<std::string>();
}

}  // namespace graphweld
