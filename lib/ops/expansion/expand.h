// Applying expansions: in a model, or on a copy of one node, to learn what the node means.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/editor.h"
#include "ops/infer/shape_equations.h"
#include "ops/reference/datum.h"

namespace graphweld {

// Whether the node runs only as its expansion: its operator has no evaluation of its own.
bool RunsByExpansion(const Node& node);

// Replaces a node whose operator has an expansion, and leaves the commit to the caller. Throws kInput when
// the node cannot run, and kUnsupported when it has no standard form or too little is known of its operands.
void ReplaceByExpansion(Editor& editor, Node& node);
// The same, but where that throws, rolls the editor back and returns false.
bool TryReplaceByExpansion(Editor& editor, Node& node);
// Replaces each node that runs by its expansion, where that is possible. The model must have been inferred.
void ExpandOperators(Model& model);

// The expansion of one node, as a model of its own. The constructors throw as ReplaceByExpansion does.
class ExpandedNode {
 public:
  explicit ExpandedNode(const Node& node);                          // For operands of the inferred types.
  ExpandedNode(const Node& node, std::span<const Datum> operands);  // The model then has no inputs.

  // Its outputs are those that the node has, in their order.
  const Model& model() const { return model_; }
  std::vector<Type> OutputTypes() const;  // An entry for each of the node's outputs.
  std::vector<ShapeEquation> ShapeEquations() const;

 private:
  void Expand(const Node& node, const std::vector<Value*>& inputs);

  Model model_;
  std::vector<Value*> outputs_;
  std::vector<ShapeEquation> stated_equations_;
};

// Why the node has no standard form, whatever more is learnt of its operands. Empty when it may have one.
std::string ObstacleToExpansion(const Node& node);

}  // namespace graphweld
