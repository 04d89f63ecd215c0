// Defines an operator by the standard operators that compute it. Its shapes, cost, evaluation, kernels and
// standard form all follow from that one function:
//
//   void ExpandBiasGelu(Expansion& op) {
//     op.Set(0, op.Make("Gelu", {op.Make("Add", {op.input(0), op.input(1)})}));
//   }
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "graph/editor.h"
#include "ops/infer/shape_equations.h"
#include "ops/schema/definition.h"
#include "support/error.h"

namespace graphweld {

// Thrown by an expansion that needs a fact which the operands' types do not give yet.
struct OperandNotKnown : Error {
  explicit OperandNotKnown(const std::string& message) : Error(ErrorKind::kUnsupported, message) {}
};

// These throw OperandNotKnown.
ElementType KnownElement(const Value* value);
int KnownRank(const Value* value);
int64_t KnownSize(const Value* value, int axis);

// Builds the nodes for one node, beside it. An expansion throws kInput for a node that cannot run, and
// kUnsupported for a mode that has no standard form. It must hold for every shape that the types allow.
class Expansion : public Op {
 public:
  Expansion(Editor& editor, const Node& node) : Op(node), editor_(editor), outputs_(node.outputs.size()) {}

  Value* input(int index) const { return node().input(index); }  // Null for an omitted input.
  void Set(int index, Value* value);                             // Ignored for an output that the node lacks.
  // Whether other runtimes will run the nodes, and not only graphweld.
  bool portable() const { return editor_.model().portable; }
  // Those of the named attributes that the node has.
  std::vector<Attribute> Given(std::initializer_list<std::string_view> names) const;
  // Throws kUnsupported if the node has one of the named inputs, or gives one of the named flags as not 0.
  void Exclude(std::initializer_list<std::string_view> names) const;
  // States sizes that are equal in ordinary use, where the nodes do not show it, for choosing test shapes.
  void Equate(const Expr& a, const Expr& b);

  // Nodes have the meaning of this opset, whatever the model's, or else of the first that has their operator.
  void UseOpset(int opset) { opset_ = opset; }
  // Each node is checked against its schema and inferred. Null inputs are omitted ones.
  Node* MakeNode(std::string op, std::vector<Value*> inputs, std::vector<Attribute> attributes,
                 int output_count);
  Value* Make(std::string op, std::vector<Value*> inputs, std::vector<Attribute> attributes = {});

  Value* Constant(Tensor tensor) { return editor_.AddConstant(std::move(tensor)); }
  Value* Index(int64_t index);                      // An int64 scalar.
  Value* List(const Dims& values);                  // An int64 vector.
  Value* Number(double number, const Value* like);  // A scalar of that value's element type.

  // These four give `value` itself where there is nothing to do.
  Value* Cast(Value* value, ElementType type);
  Value* Plus(Value* value, Value* addend);  // The addend may be null.
  Value* Times(Value* value, double factor);
  Value* Transpose(Value* value, const Dims& permutation);

  Value* Reshape(Value* value, const Dims& target) { return Make("Reshape", {value, List(target)}); }
  Value* Unsqueeze(Value* value, const Dims& axes) { return Make("Unsqueeze", {value, List(axes)}); }
  Value* SizeAlong(Value* value, int axis);  // An int64 scalar.
  Value* CountTo(Value* limit) { return Make("Range", {Index(0), limit, Index(1)}); }

  const std::vector<Value*>& outputs() const { return outputs_; }
  const std::vector<ShapeEquation>& equations() const { return equations_; }

 private:
  Editor& editor_;
  int opset_ = 23;  // The first with Attention, RotaryEmbedding and RMSNormalization.
  std::vector<Value*> outputs_;
  std::vector<ShapeEquation> equations_;
};

}  // namespace graphweld
