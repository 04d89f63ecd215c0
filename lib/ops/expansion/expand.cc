#include "ops/expansion/expand.h"

#include <algorithm>

#include "graph/traversal.h"
#include "ops/expansion/expansion.h"

namespace graphweld {
namespace {

Expansion Expanded(Editor& editor, const Node& node) {
  Expansion expansion(editor, node);
  FindOperator(node)->expand(expansion);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] && !expansion.outputs()[i])
      Fail(ErrorKind::kUnsupported, "its output ", i, " is not supported");
  }
  return expansion;
}

}  // namespace

bool RunsByExpansion(const Node& node) {
  const Operator* definition = FindOperator(node);
  return definition && definition->expand && !definition->evaluate;
}

void ReplaceByExpansion(Editor& editor, Node& node) {
  const Expansion expansion = Expanded(editor, node);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i]) editor.ReplaceAllUses(*node.outputs[i], *expansion.outputs()[i]);
  }
  editor.Erase(node);
}

bool TryReplaceByExpansion(Editor& editor, Node& node) {
  try {
    ReplaceByExpansion(editor, node);
    return true;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    editor.Rollback();
    return false;
  }
}

void ExpandOperators(Model& model) {
  Editor editor(model);
  for (Node* node : AllNodes(model.graph())) {
    if (node->alive && RunsByExpansion(*node) && TryReplaceByExpansion(editor, *node)) editor.Commit();
  }
}

ExpandedNode::ExpandedNode(const Node& node) {
  std::vector<Value*> inputs;
  for (const Value* input : node.inputs) {
    if (!input || input->is_constant()) {
      inputs.push_back(input ? &model_.NewConstant("", input->constant) : nullptr);
      continue;
    }
    inputs.push_back(&model_.NewValue(""));
    inputs.back()->type = input->type;
    Model::AddInput(model_.graph(), *inputs.back());
  }
  Expand(node, inputs);
}

ExpandedNode::ExpandedNode(const Node& node, std::span<const Datum> operands) {
  std::vector<Value*> inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    Require(!node.inputs[i] || operands[i].tensor, "its input ", i, " is no tensor");
    inputs.push_back(node.inputs[i] ? &model_.NewConstant("", operands[i].tensor) : nullptr);
  }
  Expand(node, inputs);
}

void ExpandedNode::Expand(const Node& node, const std::vector<Value*>& inputs) {
  model_.portable = false;
  Node& copy = model_.NewNode(model_.graph(), node.op, node.domain, node.opset);
  copy.resolution = node.resolution;
  copy.attributes = node.attributes;
  for (Value* input : inputs) Model::AddInput(copy, input);
  for (const Value* output : node.outputs) Model::AddOutput(copy, output ? &model_.NewValue("") : nullptr);

  Editor editor(model_);
  const Expansion expansion = Expanded(editor, copy);
  outputs_ = expansion.outputs();
  stated_equations_ = expansion.equations();
  for (Value* output : outputs_) {
    if (output) Model::AddOutput(model_.graph(), *output, {});
  }
  editor.Erase(copy);
  editor.Commit();
}

std::vector<Type> ExpandedNode::OutputTypes() const {
  std::vector<Type> types;
  for (const Value* output : outputs_) types.push_back(output ? output->type : Type());
  return types;
}

std::vector<ShapeEquation> ExpandedNode::ShapeEquations() const {
  std::vector<ShapeEquation> equations = stated_equations_;
  for (const Node* node : SortedNodes(model_.graph())) {
    // A Gather's equation is a guess at what an exporter meant by it.
    if (!node->Is("Gather")) std::ranges::copy(ShapeEquationsOf(*node), std::back_inserter(equations));
  }
  return equations;
}

std::string ObstacleToExpansion(const Node& node) {
  try {
    const ExpandedNode expanded(node);
  } catch (const OperandNotKnown&) {
    return "";
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    if (error.kind() == ErrorKind::kUnsupported) return error.what();
  }
  return "";
}

}  // namespace graphweld
