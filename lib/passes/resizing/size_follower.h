// One walk over a graph that carries its inputs' new sizes through it, and repairs what held the old ones.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "passes/resizing/factors.h"

namespace graphweld {

// One of several axes that a factor of 1 may belong to after a Reshape.
struct AxisChoice {
  int taken = 0, count = 0;
};

class SizeFollower {
 public:
  // `baseline` is `model` at the old sizes, and both are inferred. The walk takes the `choices` that are
  // given, and appends the first of each further one. With `keeps_rows_apart`, an input's first axis is a
  // batch.
  SizeFollower(Model& model, const Model& baseline, bool keeps_rows_apart, std::vector<AxisChoice>& choices);

  // Producers come first. Throws a Refusal if the node cannot take the new sizes.
  void Visit(Node& node);
  size_t choices_made() const { return choices_made_; }

 private:
  const Node& Old(const Node& node) const { return baseline_.node(node.id); }
  FactoredShape FactorsOf(const Node& node, int operand) const;  // Empty if it does not change.
  bool IsBaked(const Node& node, int operand) const;
  void Edit(Node& node, const std::function<void(Builder&)>& edit);
  void ReplaceResult(Node& node, const FactoredShape& shape, const std::function<Value*(Builder&)>& operand);

  int ChooseAxis(std::vector<int> axes, const Shape& old_result, const std::optional<Shape>& given,
                 const std::vector<int>& earlier);
  std::optional<FactoredShape> Regrouped(const FactoredShape& from, const Shape& old_result,
                                         const std::optional<Shape>& given);
  bool FollowView(Node& node, const FactoredShape& from);
  bool SelectInEachRow(Node& node, const FactoredShape& from);
  bool PoolWholeImage(Node& node, const FactoredShape& from);

  void FitOperands(Node& node);
  void FitParameters(Node& node, const FactoredShape& from);
  void SetSizes(Node& node, int operand, const std::function<Value*(Builder&, int index)>& new_size);
  std::optional<FactoredAxis> ResampledAxis(const FactoredAxis& from, int axis, const Expr& old_result) const;

  FactoredAxis DeriveAxis(const Node& node, Value& result, int axis) const;
  void DeriveResults(Node& node);

  Model& model_;
  const Model& baseline_;
  std::vector<AxisChoice>& choices_;
  size_t choices_made_ = 0;
  std::optional<Factor> batch_;
  std::unordered_map<int, FactoredShape> shapes_;  // Of the tensors that change, by the baseline's ids.
};

// Infers the node anew. Returns why it cannot run; empty if it can.
std::string InferenceTrouble(Node& node);

}  // namespace graphweld
