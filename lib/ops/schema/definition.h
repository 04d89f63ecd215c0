// How an operator is defined. Each family's file defines its operators, and ops/schema/table.cc lists the
// families.
#pragma once

#include <functional>
#include <limits>
#include <span>
#include <string_view>
#include <vector>

#include "ops/reference/datum.h"
#include "ops/schema/op.h"

namespace onnx {
class OpSchema;
}

namespace graphweld {

class Expansion;
struct Schema;

// Shape inference for one node, which satisfies its schema. Inputs may be unknown in any respect.
// Set what can be proven; for an output left without a shape, ONNX's own inference is asked as well.
// Throw kInput (Require) when the node cannot run.
class Inference : public Op {
 public:
  explicit Inference(const Node& node) : Op(node), outputs_(node.outputs.size()) {}

  const Type& input(int index) const;  // Unknown for an omitted input.
  // Ignored for an output that the node does not have.
  void Set(int index, Type type);
  void Set(int index, ElementType element, std::optional<Shape> shape);
  // Sets the types of a subgraph's inputs and infers it. Its outputs' types are then those of its values.
  void InferSubgraph(Graph& body, std::span<const Type> input_types) const;

  std::vector<Type>& outputs() { return outputs_; }

 private:
  std::vector<Type> outputs_;
};

// Runs a subgraph of the node being evaluated; the values that it captures are the runner's concern.
using SubgraphRunner = std::function<std::vector<Datum>(const Graph&, std::span<const Datum>)>;

// Reference evaluation of one node: simple, with sums and transcendentals in double, the same on every CPU.
// Operands are users' data: check shapes and indices, and throw kInput. Throw kUnsupported for a type or mode
// without a kernel. Never read the IR's types here.
class Evaluation : public Op {
 public:
  Evaluation(const Node& node, std::span<const Datum> inputs, const SubgraphRunner& run_subgraph)
      : Op(node), inputs_(inputs), run_subgraph_(run_subgraph), outputs_(node.outputs.size()) {}

  const Tensor& input(int index) const;  // Throws kInput unless it is given and is a tensor.
  const Datum& datum(int index) const;   // Nothing for an omitted input.
  Tensor Known(int index) const override { return datum(index).tensor; }
  // Ignored for an output that the node does not have.
  void Set(int index, Datum value);
  std::vector<Datum> Run(const Graph& body, std::span<const Datum> arguments) const;
  // The types that the operator's own inference gives for these operands, so that shapes are computed once.
  std::vector<Type> InferredTypes() const;
  Dims InferredDims(int output = 0) const;

  std::vector<Datum>& outputs() { return outputs_; }

 private:
  std::span<const Datum> inputs_;
  const SubgraphRunner& run_subgraph_;
  std::vector<Datum> outputs_;
};

enum Trait : unsigned {
  kCommutative = 1 << 0,   // The order of the inputs does not matter.
  kElementwise = 1 << 1,   // Each output element depends on the same element of each (broadcast) input.
  kRandom = 1 << 2,        // Never folded, merged or moved. Dropout is decided by IsDeterministic.
  kMovement = 1 << 3,      // Only copies or selects elements: no arithmetic.
  kView = 1 << 4,          // Output 0 has the bytes of input 0: Reshape, Squeeze, Identity.
  kQuantization = 1 << 5,  // Part of a quantized structure, which is never folded away.
  // These three treat all positions along their other axes alike. ops/schema/axes.h finds the axes.
  kReduction = 1 << 6,      // Combines the elements along its axes into one: ReduceSum.
  kNormalization = 1 << 7,  // Keeps the shape, and rescales by statistics along its axes: Softmax.
  kCutOrJoin = 1 << 8,      // Selects or joins ranges along its axes: Slice, Split, Concat.

  kTakesStrings = 1 << 9,  // Its evaluation accepts strings, as that of every view does.
};

// The inputs, outputs and attributes of an operator, each a list of words. "bias?" may be omitted and
// "parts..." repeats. An attribute has a kind ("axes:ints", "scale:float?") or a default ("axis=-1",
// "epsilon=1.0e-5").
struct OperatorSignature {
  std::string_view inputs, outputs, attributes;
};

struct Operator {
  std::string_view name;
  unsigned traits = 0;
  void (*infer)(Inference&) = nullptr;      // Null: ONNX's own inference.
  void (*evaluate)(Evaluation&) = nullptr;  // Null: ONNX's function body, if it has one.
  // Floating-point operations, from the IR's types; empty when a needed shape is not static.
  // Null: none for kMovement and kView, otherwise one for each element of the largest operand or result.
  std::optional<double> (*flops)(const Op&) = nullptr;

  // The remaining fields are for operators that the ONNX standard does not define.
  std::string_view domain;
  // The versions of the domain that this definition is for. An operator may have several definitions.
  int first_version = 1, last_version = std::numeric_limits<int>::max();
  // Declares the inputs, outputs and attributes, and perhaps a body of standard operators.
  void (*declare)(onnx::OpSchema&) = nullptr;
  OperatorSignature signature;  // The same in short, without types.
  // Writes the node in standard operators (ops/expansion/expansion.h). It stands in for whichever of `infer`,
  // `evaluate` and `flops` is null; without `evaluate`, the executor runs those operators too.
  void (*expand)(Expansion&) = nullptr;
};

// What one domain, name and version stand for. It lives as long as the process.
struct ResolvedOperator {
  int opset = 0;
  const Operator* definition = nullptr;  // Null for an opaque operator.
  const Schema* schema = nullptr;        // Of the definition.
};

// Searches the table, and keeps the answer in the node.
const ResolvedOperator& Resolve(const Node& node);

// A node is resolved when it is loaded or built, and again only if its opset changes.
inline const ResolvedOperator& ResolutionOf(const Node& node) {
  const ResolvedOperator* resolved = node.resolution.resolved.load(std::memory_order_acquire);
  return resolved && resolved->opset == node.opset ? *resolved : Resolve(node);
}

// Null for an opaque node: one whose domain, name and version have no definition.
inline const Operator* FindOperator(const Node& node) { return ResolutionOf(node).definition; }
inline bool IsUnderstood(const Node& node) { return FindOperator(node) != nullptr; }
inline bool HasTrait(const Node& node, Trait trait) {
  const Operator* definition = FindOperator(node);
  return definition && (definition->traits & trait);
}

const Operator* FindOperator(std::string_view name, int opset = kLastOpset, std::string_view domain = "");
std::vector<const Operator*> AllOperators();  // Sorted by name.

// Whether equal inputs are known to give equal outputs, in the subgraphs too. False for opaque operators and
// calls.
bool IsDeterministic(const Node& node);
std::optional<double> CountFlops(const Node& node);

}  // namespace graphweld
