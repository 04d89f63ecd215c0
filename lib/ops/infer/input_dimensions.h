// Which open dimensions of a model's inputs have one size. Exporters give one name to sizes that differ, such
// as a height and a width, so a name is trusted only between axes that the graph also combines.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace graphweld {

// A name for this axis alone, made from its declared one: "sequence_mask_1".
std::string OwnDimensionName(const Model& model, const Value& input, int axis);

// Starts with a size of its own, at least 1, for each open axis, and learns from the inferred types.
class InputDimensions {
 public:
  explicit InputDimensions(const Model& model);

  // Sets the inputs' types. Of the groups of axes under one name, the first has that name as its symbol, and
  // each other has the OwnDimensionName of its first axis.
  void SetInputTypes() const;
  // Joins the axes of one name that a node lines up, and lets the lengths of caches be 0. Returns whether
  // anything changed, so that the model must be inferred again.
  bool Learn();

 private:
  struct Axis {
    Value* input;
    int index;
    std::string name, symbol;  // As declared, and for a group that starts here. Both empty without a name.
    int parent;                // Towards the first axis of its group.
    bool may_be_empty = false;
  };

  int GroupOf(int axis) const;
  const Axis* FindAxis(const Expr& variable) const;
  bool JoinDiffering(const Expr& a, const Expr& b);
  bool JoinCombinedAxes(const std::vector<Node*>& nodes);
  bool MarkCacheLengths(const std::vector<Node*>& nodes);

  const Model& model_;
  std::vector<Axis> axes_;
  std::map<std::string, int> by_symbol_;
  int separate_groups_ = 0;  // Those that are not the first under their name.
};

}  // namespace graphweld
