// Builds the replacement in one rewrite. Each node is checked against its schema at the model's opset and
// inferred as it is made; what cannot be built or proven refuses the rewrite, which then leaves no trace.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/editor.h"
#include "graph/graph.h"

namespace graphweld {

// Thrown to abandon a rewrite; the Rewriter catches it. Check what is cheap to check before building.
struct Refusal {
  std::string reason;
};

// A list of integers as an attribute's value: {"perm", IntList({0, 2, 1})}.
inline AttributeValue IntList(std::vector<int64_t> values) { return values; }

class Builder {
 public:
  // New nodes go into the anchor's graph and are named after it.
  Builder(Editor& editor, Node& anchor) : editor_(editor), anchor_(anchor) {}

  Model& model() const { return editor_.model(); }
  Editor& editor() const { return editor_; }
  // Whether the operator may be written: it exists at the model's opset, or the model is not portable.
  bool CanMake(std::string_view op) const;

  Value* Constant(Tensor tensor, std::string name = "");
  Value* Ints(const std::vector<int64_t>& values) { return Constant(Tensor::Int64s(values)); }

  // A parameter that is an input at this opset ("axes", "split", "starts", "pads", "min") may be given as an
  // attribute all the same, and becomes a constant. One that is an attribute here may be a constant input.
  Node* MakeNode(std::string op, std::vector<Value*> inputs, std::vector<Attribute> attributes = {},
                 int output_count = 1);
  Value* Make(std::string op, std::vector<Value*> inputs, std::vector<Attribute> attributes = {});
  // A copy of a node, of any domain, that reads other inputs. Not for nodes with subgraphs.
  Node* Remake(const Node& node, std::vector<Value*> inputs);
  // Evaluates an operator on constants now, and gives a constant.
  Value* Fold(std::string op, std::vector<Value*> inputs, std::vector<Attribute> attributes = {});
  // `value` in another shape: itself, or a Reshape to a constant target. Refuses where there is none.
  Value* ReshapeTo(Value* value, const Shape& shape);

  // Makes the readers of `old` read `replacement`. Refuses unless both are proven to have one type and shape.
  void Replace(Value& old, Value* replacement);
  // For a rewrite whose identity holds for every shape, known or not: refuses only a proven difference.
  void ReplaceEqual(Value& old, Value* replacement);
  // ReplaceEqual for each used output.
  void ReplaceNode(Node& old, std::span<Value* const> replacements);

 private:
  Node* AddChecked(NodeSpec spec);
  void RequireRuntimeSupport(const Node& node, const Node& replaced) const;

  Editor& editor_;
  Node& anchor_;
};

// A constant Reshape target that turns `from` into `to`, with 0 for a copied dimension and at most one -1.
std::optional<std::vector<int64_t>> ConstantReshapeTarget(const std::optional<Shape>& from, const Shape& to);

}  // namespace graphweld
