#include "rewrite/builder.h"

#include <algorithm>
#include <utility>

#include "graph/traversal.h"
#include "ops/infer/inference.h"
#include "ops/reference/interpreter.h"
#include "ops/schema/op.h"
#include "ops/schema/schema.h"
#include "rewrite/runtime_support.h"
#include "support/error.h"

namespace graphweld {
namespace {

template <typename... Pieces>
[[noreturn]] void Refuse(const Pieces&... pieces) {
  throw Refusal{StrCat(pieces...)};
}

bool Contains(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

// A single number of a float attribute has the type of the operator's data.
Tensor ParameterTensor(const Attribute& attribute, ElementType data) {
  if (const auto* ints = std::get_if<std::vector<int64_t>>(&attribute.value)) return Tensor::Int64s(*ints);
  if (const auto* number = std::get_if<int64_t>(&attribute.value)) {
    return Tensor::Int64s({*number}).Reshaped(attribute.name == "K" ? Dims{1} : Dims{});
  }
  if (const auto* number = std::get_if<float>(&attribute.value); number && IsPlain(data))
    return Tensor::Scalar(data, *number);
  if (const auto* floats = std::get_if<std::vector<float>>(&attribute.value)) {
    return Tensor::FromDoubles(ElementType::kFloat32, {std::ssize(*floats)},
                               std::vector<double>(floats->begin(), floats->end()));
  }
  if (const auto* tensor = std::get_if<Tensor>(&attribute.value)) return *tensor;
  Refuse("'", attribute.name, "' cannot become an input");
}

void MoveAttributesToInputs(Builder& builder, const Schema& schema, NodeSpec& spec) {
  for (size_t i = 0; i < spec.attributes.size();) {
    Attribute& attribute = spec.attributes[i];
    if (spec.op == "Pad" && (attribute.name == "value" || attribute.name == "constant_value")) {
      attribute.name = Contains(schema.attributes, "value") ? "value" : "constant_value";
    }
    if (spec.op == "TopK" && attribute.name == "k" && !Contains(schema.attributes, "k")) attribute.name = "K";
    const size_t index = std::ranges::find(schema.inputs, attribute.name) - schema.inputs.begin();
    if (index == schema.inputs.size() || Contains(schema.attributes, attribute.name)) {
      ++i;
      continue;
    }
    if (spec.inputs.size() <= index) spec.inputs.resize(index + 1);
    const ElementType data = spec.inputs[0] ? spec.inputs[0]->type.element : ElementType::kUnknown;
    spec.inputs[index] = builder.Constant(ParameterTensor(attribute, data));
    spec.attributes.erase(spec.attributes.begin() + i);
  }
}

void MoveInputsToAttributes(const Schema& schema, NodeSpec& spec) {
  const Schema* newest = FindSchema(spec.op, kLastOpset);
  while (spec.inputs.size() > schema.inputs.size() && spec.inputs.size() <= newest->inputs.size()) {
    const Value* input = spec.inputs.back();
    const std::string& name = newest->inputs[spec.inputs.size() - 1];
    if (input && (!input->is_constant() || !IsPlain(input->type.element)))
      Refuse("'", name, "' of ", spec.op, " must be a constant at this opset");
    spec.inputs.pop_back();
    if (!input) continue;
    const Tensor& tensor = input->constant;
    if (!IsFloat(tensor.type())) {
      spec.attributes.push_back({name, tensor.ToInts()});
    } else if (tensor.size() == 1 && static_cast<float>(tensor.DoubleAt(0)) == tensor.DoubleAt(0)) {
      spec.attributes.push_back(
          {name == "constant_value" ? "value" : name, static_cast<float>(tensor.DoubleAt(0))});
    } else {
      Refuse("'", name, "' of ", spec.op, " does not fit an attribute");
    }
  }
}

// Gives each parameter the form that it has at the schema's opset.
void AdaptParameters(Builder& builder, const Schema& schema, NodeSpec& spec) {
  MoveInputsToAttributes(schema, spec);
  MoveAttributesToInputs(builder, schema, spec);
  while (!spec.inputs.empty() && !spec.inputs.back()) spec.inputs.pop_back();
  if (spec.op == "Slice") {  // Before opset 10 the steps are always 1.
    std::erase_if(spec.attributes, [](const Attribute& attribute) {
      const auto* steps = std::get_if<std::vector<int64_t>>(&attribute.value);
      return attribute.name == "steps" && steps && std::ranges::count(*steps, 1) == std::ssize(*steps);
    });
  }
  if (spec.op == "Split" && spec.inputs.size() == 1 && Contains(schema.attributes, "num_outputs") &&
      std::ranges::find(spec.attributes, "num_outputs", &Attribute::name) == spec.attributes.end()) {
    spec.attributes.push_back({"num_outputs", int64_t{spec.output_count}});
  }
}

bool HasIdentity(const Type& type, int opset) {
  switch (type.kind) {
    case TypeKind::kSequence:
      return opset >= 14;
    case TypeKind::kOptionalTensor:
    case TypeKind::kOptionalSequence:
      return opset >= 16;
    default:
      return type.kind != TypeKind::kOther && opset > 0;
  }
}

// The two are one value, so what was known of the old holds for the new.
void Inherit(Type& type, const Type& old) {
  if (type.kind == TypeKind::kUnknown) type = old;
  if (!type.shape) type.shape = old.shape;
  if (!old.shape) return;
  for (size_t i = 0; i < old.shape->size(); ++i) (*type.shape)[i] = Unify((*old.shape)[i], (*type.shape)[i]);
}

}  // namespace

bool Builder::CanMake(std::string_view op) const {
  const int opset = model().OpsetOf(), first = FirstOpsetWith(op, opset);
  return opset >= kFirstOpset && first != 0 && (first == opset || !model().portable);
}

Value* Builder::Constant(Tensor tensor, std::string name) {
  return editor_.AddConstant(std::move(tensor), std::move(name));
}

Node* Builder::AddChecked(NodeSpec spec) {
  for (const Value* input : spec.inputs) {
    if (input && !IsVisible(*input, *anchor_.graph)) Refuse("'", input->name, "' is out of scope");
  }
  spec.name = anchor_.name;
  Node* node = editor_.AddNode(*anchor_.graph, std::move(spec));
  if (std::string why = SchemaViolation(*node); !why.empty()) throw Refusal{std::move(why)};
  InferNode(*node);
  return node;
}

void Builder::RequireRuntimeSupport(const Node& node, const Node& replaced) const {
  if (!model().portable) return;
  if (std::string why = RuntimeObstacle(node, replaced); !why.empty()) throw Refusal{std::move(why)};
}

Node* Builder::MakeNode(std::string op, std::vector<Value*> inputs, std::vector<Attribute> attributes,
                        int output_count) {
  if (!CanMake(op)) Refuse("there is no ", op, " at opset ", model().OpsetOf());
  const int opset = FirstOpsetWith(op, model().OpsetOf());
  NodeSpec spec{std::move(op), std::move(inputs), std::move(attributes), output_count, "", opset};
  AdaptParameters(*this, *FindSchema(spec.op, opset), spec);
  Node* node = AddChecked(std::move(spec));
  RequireRuntimeSupport(*node, anchor_);
  return node;
}

Value* Builder::Make(std::string op, std::vector<Value*> inputs, std::vector<Attribute> attributes) {
  return MakeNode(std::move(op), std::move(inputs), std::move(attributes))->output();
}

Node* Builder::Remake(const Node& node, std::vector<Value*> inputs) {
  if (!node.Subgraphs().empty()) Refuse("a node with subgraphs cannot be copied");
  if (node.opset == 0) Refuse("the meaning of ", node.op, " is not known");
  Node* copy = AddChecked({node.op, std::move(inputs), node.attributes, static_cast<int>(node.outputs.size()),
                           node.domain, node.opset});
  RequireRuntimeSupport(*copy, node);
  copy->name = node.name;
  copy->overload = node.overload;
  copy->extras = node.extras;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (!node.outputs[i]) std::exchange(copy->outputs[i], nullptr)->alive = false;
  }
  return copy;
}

Value* Builder::Fold(std::string op, std::vector<Value*> inputs, std::vector<Attribute> attributes) {
  // The node is never written, so it need not exist at the model's opset. The commit erases it.
  const int opset = FirstOpsetWith(op, std::max(model().OpsetOf(), kFirstOpset));
  if (opset == 0) Refuse("there is no operator ", op);
  NodeSpec spec{std::move(op), std::move(inputs), std::move(attributes), 1, "", opset};
  AdaptParameters(*this, *FindSchema(spec.op, opset), spec);
  const Node* node = AddChecked(std::move(spec));
  std::vector<Datum> operands;
  std::string name;
  for (int i = 0; i < std::ssize(node->inputs); ++i) {
    const Value* input = node->inputs[i];
    operands.emplace_back(Op(*node).Known(i));
    if (input && !operands.back()) Refuse("'", input->name, "' is not a constant");
    if (input && name.empty()) name = input->name;
  }
  Tensor result = EvaluateNode(model(), *node, operands).front().tensor;
  for (const Datum& operand : operands) {
    if (operand) operand.tensor.ReleasePages();
  }
  if (!result) Refuse(node->op, " gives no tensor");
  return Constant(std::move(result), std::move(name));
}

Value* Builder::ReshapeTo(Value* value, const Shape& shape) {
  if (value->type.shape == shape) return value;
  if (const auto dims = ToConstants(shape); dims && value->is_constant()) {
    return Constant(value->constant.Reshaped(*dims), value->name);
  }
  const auto target = ConstantReshapeTarget(value->type.shape, shape);
  if (!target) Refuse("no constant target reshapes ", value->type.ToString(), " to ", ShapeText(shape));
  Value* result = Make("Reshape", {value, Ints(*target)});
  result->type.shape = shape;
  return result;
}

void Builder::Replace(Value& old, Value* replacement) {
  if (!SameType(old.type, replacement->type)) {
    Refuse("the result, ", replacement->type.ToString(), ", is not proven to be ", old.type.ToString());
  }
  ReplaceEqual(old, replacement);
}

void Builder::ReplaceEqual(Value& old, Value* replacement) {
  if (!replacement) Refuse("an operand is left out");
  if (Contradicts(old.type, replacement->type)) {
    Refuse("the result is ", replacement->type.ToString(), ", not ", old.type.ToString());
  }
  if (old.graph && !IsVisible(*replacement, *old.graph)) Refuse("'", replacement->name, "' is out of scope");
  const std::vector<Node*>& added = editor_.pending().added;
  if (replacement->producer && !added.empty() && replacement->producer->id >= added.front()->id)
    Inherit(replacement->type, old.type);
  const size_t count = added.size();
  editor_.ReplaceAllUses(old, *replacement);
  // The editor puts an Identity before an output that the replacement cannot fill itself.
  if (added.size() > count && model().portable && !HasIdentity(replacement->type, model().OpsetOf()))
    Refuse("there is no Identity of ", replacement->type.ToString(), " at opset ", model().OpsetOf());
}

void Builder::ReplaceNode(Node& old, std::span<Value* const> replacements) {
  for (size_t i = 0; i < old.outputs.size(); ++i) {
    Value* output = old.outputs[i];
    if (!output || output->uses.empty()) continue;
    if (i >= replacements.size() || !replacements[i]) Refuse("'", output->name, "' is read elsewhere");
    ReplaceEqual(*output, replacements[i]);
  }
}

std::optional<std::vector<int64_t>> ConstantReshapeTarget(const std::optional<Shape>& from, const Shape& to) {
  std::vector<int64_t> target;
  bool has_open = false, others_positive = true;
  for (size_t i = 0; i < to.size(); ++i) {
    if (to[i].is_constant() && *to[i].constant() > 0) {
      target.push_back(*to[i].constant());
    } else if (from && i < from->size() && (*from)[i] == to[i]) {
      target.push_back(0);
      others_positive &= to[i].Range().low > 0;
    } else if (!std::exchange(has_open, true)) {
      target.push_back(-1);
    } else {
      return std::nullopt;
    }
  }
  // Beside an empty dimension, -1 could stand for anything.
  return has_open && !others_positive ? std::nullopt : std::optional(target);
}

}  // namespace graphweld
