#include "ops/infer/inference.h"

#include <algorithm>
#include <utility>

#include "graph/traversal.h"
#include "ops/expansion/expand.h"
#include "ops/infer/call_limits.h"
#include "ops/infer/implied_types.h"
#include "ops/infer/input_dimensions.h"
#include "ops/schema/definition.h"
#include "ops/schema/runtime_dependence.h"
#include "ops/schema/schema.h"
#include "support/error.h"
#include "symbolic/unknowns.h"

namespace graphweld {
namespace {

// Joining two axes can show that others are combined. Those that take longer to show stay apart.
constexpr int kMaxInferenceRounds = 6;

Type WithoutShape(const Type& declared) { return {.kind = declared.kind, .element = declared.element}; }

// The result of an operator without inference: as the file declares it, or else as its readers need it.
Type OpaqueType(const Value& value) {
  if (value.declared.kind != TypeKind::kUnknown) return WithoutShape(value.declared);
  const ElementType element = ElementTypeImpliedByReaders(value);
  return element == ElementType::kUnknown ? Type() : Type::OfTensor(element);
}

// Whether the operator is one of the standard's, in a version that has a definition of its own.
bool IsCurrentStandard(const Node& node) {
  const Operator* entry = FindOperator(node);
  return entry && entry->domain.empty() && !entry->expand;
}

void InferSubgraphsAlone(const Node& node) {
  for (Graph* body : node.Subgraphs()) {
    for (Value* input : body->inputs) input->type = WithoutShape(input->declared);
    InferGraph(*body);
  }
}

// Where the node has no standard form, or not yet, its outputs stay unknown.
void InferByExpansion(Inference& inference) {
  try {
    inference.outputs() = ExpandedNode(inference.node()).OutputTypes();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnsupported) throw;
  }
}

// ONNX's inference only adds to the operator's own, so its complaints count only where there is no other.
void CompleteWithOnnx(const Node& node, bool alone, std::vector<Type>& types) {
  const auto is_open = [&](size_t i) {
    return node.outputs[i] && !types[i].shape &&
           (types[i].is_tensor() || types[i].kind == TypeKind::kUnknown);
  };
  bool any_open = false;
  for (size_t i = 0; i < types.size(); ++i) any_open |= is_open(i);
  if (!any_open || !node.Subgraphs().empty()) return;
  try {
    const std::vector<Type> theirs = InferWithOnnx(node);
    for (size_t i = 0; i < types.size(); ++i) {
      if (is_open(i) && theirs[i].kind != TypeKind::kUnknown) types[i] = theirs[i];
    }
  } catch (const Error&) {
    if (alone) throw;
  }
}

void Normalize(const Node& node, Type& type) {
  if (type.shape) {
    if (type.rank() > kMaxRank) Fail(ErrorKind::kLimit, node.op, " gives a rank above ", kMaxRank);
    for (const Expr& dim : *type.shape)
      Require(dim.Range().high >= 0, node.op, " gives a negative dimension");
  }
  if (!type.elements) return;
  const bool trackable = IsInteger(type.element) || type.element == ElementType::kBool;
  const int64_t count = std::ssize(*type.elements);
  if (!trackable || count > kMaxTrackedElements || type.StaticSize() != count) type.elements.reset();
}

// What runtimes disagree on is not known.
void ForgetRuntimeDependent(const Node& node, std::vector<Type>& types) {
  const RuntimeDependence dispute = RuntimeDependenceOf(node);
  if (dispute == RuntimeDependence::kNone) return;
  for (Type& type : types) {
    type.elements.reset();
    if (dispute != RuntimeDependence::kShape || !type.shape) continue;
    std::ranges::generate(*type.shape, [] { return Expr::Unknown(); });
    if (Op(node).FindInt("keepdims") == 0) type.shape.reset();
  }
}

// Both lists describe one value. Where inference only made up an unknown, the earlier expression stays, since
// other values' types refer to it.
void KeepEarlier(std::optional<Shape>& inferred, const std::optional<Shape>& earlier,
                 const UnknownsSince& fresh) {
  if (!inferred) inferred = earlier;
  if (!earlier || earlier->size() != inferred->size()) return;
  for (size_t i = 0; i < earlier->size(); ++i) {
    Expr& expression = (*inferred)[i];
    if (fresh.AppearIn(expression) || (expression.HasUnknown() && !(*earlier)[i].HasUnknown()))
      expression = (*earlier)[i];
  }
}

// ONNX Runtime ran two operators before the standard had them, and exporters wrote two after it dropped them.
// Such a node has the meaning of the nearest opset that defines it.
void AdoptNearestOpset(Node& node) {
  if (node.op == "Upsample" && node.opset > 9) node.opset = node.FindAttribute("scales") ? 8 : 9;
  if (node.op == "Scatter") node.opset = std::min(node.opset, 10);
  if (node.op != "LayerNormalization" && node.op != "ThresholdedRelu") return;
  const int stated = std::exchange(node.opset, FirstOpsetWith(node.op, node.opset));
  if (!SchemaViolation(node).empty()) node.opset = stated;
}

// Most operators of the early opsets went into opset 7 unchanged.
void AdoptFirstOpset(Node& node) {
  if (!node.domain.empty() || node.opset == 0 || node.opset >= kFirstOpset || IsUnderstood(node)) return;
  if (SchemaOf(node) && SchemaOf(node) == FindSchema(node.op, kFirstOpset)) node.opset = kFirstOpset;
}

void ValidateNodes(const Model& model, const Graph& graph) {
  for (Node* node : AllNodes(graph)) {
    AdoptFirstOpset(*node);
    if (node->is_standard() && !model.FindFunction(*node)) AdoptNearestOpset(*node);
    if (model.FindFunction(*node)) {
      if (node->domain.empty() || IsUnderstood(*node)) node->opset = 0;  // The model's own function prevails.
    } else if (node->is_standard() && !SchemaOf(*node)) {
      node->opset = 0;  // Some runtimes put their own operators into the default domain. They are opaque.
    } else if (node->is_standard() || IsUnderstood(*node)) {
      const std::string why = SchemaViolation(*node);
      if (why.empty()) continue;
      // ONNX Runtime's early form of an operator may take other types than the standard's, and its own
      // operators gain inputs and attributes without a new version. Such a node is opaque.
      const bool is_early = &graph == &model.graph() && node->opset > model.OpsetOf(node->domain);
      Require(is_early || (IsUnderstood(*node) && !IsCurrentStandard(*node)), "node '", node->Label(),
              "': ", why);
      node->opset = 0;
    }
  }
}

// A scale that does not fit its weights is a fault of the file, whatever the inputs are. Subgraphs are left
// alone, as a branch may never be taken.
void ValidateQuantization(const Graph& graph) {
  for (const Node* node : SortedNodes(graph)) {
    if (!HasTrait(*node, kQuantization) || IsUnused(*node)) continue;
    try {
      OutputTypes(*node);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kInternal) throw;
      Require(error.kind() != ErrorKind::kInput, "the ", node->op, " node '", node->Label(),
              "': ", error.what());
    }
  }
}

}  // namespace

const Type& Inference::input(int index) const {
  static const Type unknown;
  return HasInput(index) ? node().inputs[index]->type : unknown;
}

void Inference::Set(int index, Type type) {
  if (HasOutput(index)) outputs_[index] = std::move(type);
}

void Inference::Set(int index, ElementType element, std::optional<Shape> shape) {
  Set(index, Type::OfTensor(element, std::move(shape)));
}

void Inference::InferSubgraph(Graph& body, std::span<const Type> input_types) const {
  Require(body.inputs.size() == input_types.size(), "the body of ", node().op, " has ", body.inputs.size(),
          " inputs but is given ", input_types.size());
  for (size_t i = 0; i < input_types.size(); ++i) {
    Value& input = *body.inputs[i];
    input.type = input_types[i].kind == TypeKind::kUnknown ? WithoutShape(input.declared) : input_types[i];
  }
  InferGraph(body);
}

std::vector<Type> OutputTypes(const Node& node) {
  const Operator* entry = FindOperator(node);
  const bool has_own = entry && (entry->infer || entry->expand);
  Inference inference(node);
  if (has_own) {
    (entry->infer ? entry->infer : InferByExpansion)(inference);
  } else {
    InferSubgraphsAlone(node);
  }
  std::vector<Type>& types = inference.outputs();
  if (entry || node.is_standard()) CompleteWithOnnx(node, !has_own, types);
  for (size_t i = 0; i < types.size(); ++i) {
    if (!IsCurrentStandard(node) && node.outputs[i] && types[i].kind == TypeKind::kUnknown)
      types[i] = OpaqueType(*node.outputs[i]);
    Normalize(node, types[i]);
  }
  return std::move(types);
}

bool InferNode(Node& node) {
  const UnknownsSince fresh;
  std::vector<Type> types = OutputTypes(node);
  ForgetRuntimeDependent(node, types);
  bool changed = false;
  for (size_t i = 0; i < types.size(); ++i) {
    Value* output = node.outputs[i];
    if (!output || types[i].kind == TypeKind::kUnknown) continue;
    KeepEarlier(types[i].shape, output->type.shape, fresh);
    if (types[i].elements) KeepEarlier(types[i].elements, output->type.elements, fresh);
    changed |= types[i] != output->type;
    output->type = std::move(types[i]);
  }
  return changed;
}

bool TryInferNode(Node& node) {
  try {
    return InferNode(node);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    InferSubgraphsAlone(node);  // They may have been left with the types of a guess.
    return false;
  }
}

void InferGraph(const Graph& graph) {
  for (Value* value : graph.opaque_values) value->type = {.kind = TypeKind::kOther};
  for (Node* node : SortedNodes(graph)) {
    for (Value* output : node->outputs) {
      if (output) output->type = {};
    }
    TryInferNode(*node);
  }
}

void InferModel(Model& model) {
  InputDimensions dimensions(model);
  for (int round = 1;; ++round) {
    dimensions.SetInputTypes();
    InferGraph(model.graph());
    if (round == kMaxInferenceRounds || !dimensions.Learn()) return;
  }
}

void ValidateModel(Model& model) {
  ValidateCalls(model);
  // Inference relies on the counts and attributes; the operands' types can be checked only after it.
  for (const Function& function : model.functions) ValidateNodes(model, *function.body);
  ValidateNodes(model, model.graph());
  InferModel(model);
  ValidateNodes(model, model.graph());
  ValidateQuantization(model.graph());
}

}  // namespace graphweld
