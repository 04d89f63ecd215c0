#include "ops/infer/onnx_disagreements.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "graph/editor.h"
#include "graph/traversal.h"
#include "ops/nn/window.h"
#include "ops/schema/definition.h"
#include "ops/schema/runtime_dependence.h"
#include "ops/schema/schema.h"
#include "support/error.h"

namespace graphweld {
namespace {

// ONNX's inference is slow, so it is asked only about operators that compute lengths, and only about nodes
// whose parameters have passed graphweld's checks.
bool MayBeMisinferred(const Node& node) {
  const Operator* entry = node.alive ? FindOperator(node) : nullptr;
  return entry && !(entry->traits & (kElementwise | kView | kMovement)) && node.op != "MatMul" &&
         node.op != "Gemm" && node.output() && node.output()->type.shape && node.Subgraphs().empty();
}

// Nothing where ONNX's inference fails.
std::optional<std::vector<Type>> OnnxTypes(const Node& node) {
  try {
    return InferWithOnnx(node);
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool HasOtherSizes(const Type& ours, const Type& theirs) {
  if (!ours.shape || !theirs.shape) return false;
  return !std::ranges::equal(*ours.shape, *theirs.shape, [](const Expr& a, const Expr& b) {
    return a == b || !a.is_constant() || !b.is_constant();
  });
}

bool IsMisinferred(const Node& node) {
  const auto theirs = MayBeMisinferred(node) ? OnnxTypes(node) : std::nullopt;
  return theirs && HasOtherSizes(node.output()->type, theirs->front());
}

// The window with its padding spelt out, for an input whose spatial lengths are fixed.
void RestateWindow(Editor& editor, Node& node) {
  const Op op(node);
  const bool transposed = node.op == "ConvTranspose";
  const std::optional<Shape>& shape = node.input(0)->type.shape;
  const std::optional<Dims> weights = transposed ? node.input(1)->type.StaticDims() : Dims();
  std::optional<Dims> input = shape ? ToConstants(std::span(*shape).subspan(2)) : std::nullopt;
  if (!input || !weights) return;
  input->insert(input->begin(), {1, transposed ? weights->front() : 1});
  const SlidingWindow window = WindowOf(op, *input, *weights);
  const size_t rank = window.size();
  Dims pads(2 * rank), extra(rank);
  for (size_t i = 0; i < rank; ++i) {
    const SlidingAxis& axis = window[i];
    const int64_t needed = (axis.output - 1) * axis.stride + axis.Span() - axis.input - axis.pad_before;
    pads[i] = axis.pad_before;
    pads[rank + i] = std::max<int64_t>(transposed ? axis.pad_after : needed, 0);
    extra[i] = std::max<int64_t>(-axis.pad_after, 0);
    // Runtimes want padding narrower than a pool's kernel, and output_padding narrower than the stride.
    if (transposed ? extra[i] >= axis.stride : pads[rank + i] >= axis.taps) return;
    if (pads[rank + i] > axis.pad_after && op.FindInt("count_include_pad").value_or(0) != 0) return;
  }
  for (const char* name : {"auto_pad", "ceil_mode", "output_shape"}) editor.RemoveAttribute(node, name);
  editor.SetAttribute(node, "pads", pads);
  if (transposed) editor.SetAttribute(node, "output_padding", extra);
}

// The node's results as ONNX sees them, given its view of the operands. Unknown where it cannot tell.
std::vector<Type> ViewedTypes(const Node& node, const OnnxView& view) {
  const std::vector<Type> unknown(node.outputs.size());
  if (!node.is_standard() || !node.Subgraphs().empty() || !node.output() || !node.output()->type.shape)
    return unknown;
  Node probe = node;
  std::vector<Value> operands(node.inputs.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto found = node.inputs[i] ? view.find(node.inputs[i]->id) : view.end();
    if (found == view.end()) continue;
    operands[i].type = found->second;
    probe.inputs[i] = &operands[i];
  }
  return OnnxTypes(probe).value_or(unknown);
}

// Follows the node's results, if ONNX may see other sizes in them.
void ExtendView(const Node& node, OnnxView& view) {
  const auto is_viewed = [&](const Value* value) { return value && view.contains(value->id); };
  const bool follows =
      std::ranges::any_of(node.inputs, is_viewed) || std::ranges::any_of(Captures(node), is_viewed);
  if (!follows && !MayBeMisinferred(node)) return;
  const std::vector<Type> theirs = ViewedTypes(node, view);
  const auto hide = [&](const Value* value) {
    if (value) view[value->id] = {value->type.kind, value->type.element};
  };
  for (size_t i = 0; i < theirs.size(); ++i) {
    const Value* output = node.outputs[i];
    if (output && HasOtherSizes(output->type, theirs[i])) {
      view[output->id] = theirs[i];
    } else if (follows && output && theirs[i].shape != output->type.shape) {
      hide(output);
    }
  }
  if (!std::ranges::any_of(node.inputs, is_viewed)) return;
  for (const Graph* body : node.Subgraphs()) {
    for (const Node* inner : AllNodes(*body)) std::ranges::for_each(inner->outputs, hide);
  }
}

}  // namespace

void RestateMisinferredNodes(Model& model) {
  Editor editor(model);
  for (int id = 0; id < model.node_count(); ++id) {
    Node& node = model.node(id);
    if (!node.alive || !node.is_standard()) continue;
    // ONNX's inference takes an absent onesided for 0, though the default is 1.
    if (node.op == "STFT" && !node.FindAttribute("onesided"))
      editor.SetAttribute(node, "onesided", int64_t{1});
    const bool has_window =
        node.op == "ConvTranspose" || (node.op.ends_with("Pool") && Op(node).Has("kernel_shape"));
    try {
      if (has_window && IsMisinferred(node) && !IsRuntimeDependent(node)) RestateWindow(editor, node);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kInternal) throw;  // Otherwise the node cannot run in any spelling.
    }
  }
  editor.Commit();
}

OnnxView OnnxViewOf(const Model& model) {
  OnnxView view;
  bool any = false;
  for (int id = 0; id < model.node_count() && !any; ++id) any = IsMisinferred(model.node(id));
  if (!any) return view;
  for (const Node* node : AllNodes(model.graph())) ExtendView(*node, view);
  return view;
}

}  // namespace graphweld
