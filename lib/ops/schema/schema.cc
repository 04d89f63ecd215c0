// Operators read ONNX's schemas through this file, since their headers are costly.
#include "ops/schema/schema.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>

#include "ops/schema/definition.h"
#include "ops/schema/onnx_registry.h"
#include "ops/schema/signature.h"
#include "proto/conversions.h"
#include "support/error.h"

namespace graphweld {
namespace {

// Inference reads the values of shapes, axes and scales, never of weights.
constexpr int64_t kMaxInferenceData = 1024;

Schema Describe(const onnx::OpSchema& source) {
  Schema schema{.onnx = &source, .since_opset = source.since_version(), .deprecated = source.deprecated()};
  for (const auto& input : source.inputs()) schema.inputs.push_back(input.GetName());
  for (const auto& [name, attribute] : source.attributes()) {
    schema.attributes.push_back(name);
    if (attribute.default_value.type() == onnx::AttributeProto::UNDEFINED) continue;
    schema.defaults.push_back({name, AttributeFromProto(attribute.default_value).value});
  }
  std::ranges::sort(schema.attributes);
  std::ranges::sort(schema.defaults, {}, &Attribute::name);
  return schema;
}

const Schema* SharedSchema(const onnx::OpSchema* source) {
  static std::mutex mutex;
  static std::map<const onnx::OpSchema*, Schema> schemas;
  if (!source) return nullptr;
  const std::lock_guard lock(mutex);
  const auto found = schemas.find(source);
  return &(found != schemas.end() ? found : schemas.emplace(source, Describe(*source)).first)->second;
}

const onnx::OpSchema* DeclaredSchema(const Operator& definition) {
  static std::mutex mutex;
  static std::map<const Operator*, onnx::OpSchema> schemas;
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = schemas.try_emplace(&definition);
  onnx::OpSchema& schema = entry->second;
  if (!is_new) return &schema;
  schema.SetName(std::string(definition.name)).SetDomain(std::string(definition.domain));
  schema.SinceVersion(definition.first_version);
  definition.declare ? definition.declare(schema) : DeclareSignature(definition.signature, schema);
  schema.Finalize();
  return &schema;
}

// UNDEFINED for a value whose kind is not known here.
onnx::AttributeProto::AttributeType KindOf(const AttributeValue& value) {
  using Proto = onnx::AttributeProto;
  static constexpr Proto::AttributeType kKinds[] = {
      Proto::UNDEFINED, Proto::INT,  Proto::FLOAT,  Proto::STRING,  Proto::TENSOR,
      Proto::GRAPH,     Proto::INTS, Proto::FLOATS, Proto::STRINGS, Proto::UNDEFINED};
  static_assert(std::size(kKinds) == std::variant_size_v<AttributeValue>);
  return kKinds[value.index()];
}

std::string AttributeViolation(const Node& node, const Schema& schema) {
  const auto& formals = schema.onnx->attributes();
  for (const Attribute& attribute : node.attributes) {
    const auto formal = formals.find(attribute.name);
    if (formal == formals.end()) {
      if (attribute.name.starts_with("__")) continue;  // ONNX leaves these to tools.
      const std::string near = NearestName(attribute.name, schema.attributes);
      return StrCat("has no attribute '", attribute.name, "' at opset ", node.opset,
                    near.empty() ? "" : StrCat("; did you mean '", near, "'?"));
    }
    const auto kind = KindOf(attribute.value);
    if (kind != onnx::AttributeProto::UNDEFINED && kind != formal->second.type) {
      return StrCat("needs the attribute '", attribute.name, "' as ",
                    onnx::AttributeProto::AttributeType_Name(formal->second.type), ", not ",
                    onnx::AttributeProto::AttributeType_Name(kind));
    }
  }
  for (const auto& [name, formal] : formals) {
    if (formal.required && !node.FindAttribute(name)) return StrCat("needs the attribute '", name, "'");
  }
  return "";
}

bool Accepts(const onnx::OpSchema::FormalParameter& formal, ElementType element) {
  // ONNX spells two of the types differently.
  const std::string_view name = element == ElementType::kFloat32   ? "float"
                                : element == ElementType::kFloat64 ? "double"
                                                                   : NameOf(element);
  return std::ranges::any_of(formal.GetTypes(), [&](onnx::DataType type) {
    const std::string_view text = *type;
    return text.starts_with("tensor(") && text.substr(7, text.size() - 8) == name;
  });
}

std::string OperandViolation(const Node& node, const Schema& schema) {
  const auto& formals = schema.onnx->inputs();
  std::vector<std::pair<std::string_view, ElementType>> bound;  // By type parameter.
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const auto& formal = formals[std::min(i, formals.size() - 1)];
    if (!node.inputs[i]) {
      if (formal.GetOption() == onnx::OpSchema::Optional) continue;
      return StrCat("needs its input '", formal.GetName(), "'");
    }
    const Type& type = node.inputs[i]->type;
    if (!type.is_tensor() || type.element == ElementType::kUnknown) continue;
    if (!Accepts(formal, type.element)) {
      return StrCat("does not take ", NameOf(type.element), " as '", formal.GetName(), "' at opset ",
                    node.opset);
    }
    if (!formal.GetIsHomogeneous()) continue;
    const auto earlier = std::ranges::find(bound, formal.GetTypeStr(), &decltype(bound)::value_type::first);
    if (earlier == bound.end()) {
      bound.emplace_back(formal.GetTypeStr(), type.element);
    } else if (earlier->second != type.element) {
      return StrCat("mixes ", NameOf(earlier->second), " and ", NameOf(type.element), " inputs");
    }
  }
  return "";
}

std::string CountViolation(std::string_view what, int64_t count, int least, int most) {
  if (count >= least && count <= most) return "";
  const std::string bound = least == most ? "" : count < least ? "at least " : "at most ";
  return StrCat("has ", count, " ", what, " but takes ", bound, count < least ? least : most);
}

// Shows a node to ONNX's inference. Each dimension that is not a constant goes in under a name of its own, so
// that it is recognised where it comes out.
class NodeContext : public onnx::InferenceContext {
 public:
  explicit NodeContext(const Node& node)
      : node_(node), inputs_(node.inputs.size()), outputs_(node.outputs.size()) {
    for (const Attribute& attribute : node.attributes)
      AttributeToProto(attribute, attributes_[attribute.name]);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (node.inputs[i]) TypeToProto(Renamed(node.inputs[i]->type), inputs_[i]);
    }
  }

  const onnx::AttributeProto* getAttribute(const std::string& name) const override {
    const auto found = attributes_.find(name);
    return found == attributes_.end() ? nullptr : &found->second;
  }
  size_t getNumInputs() const override { return inputs_.size(); }
  const onnx::TypeProto* getInputType(size_t index) const override {
    return node_.inputs.at(index) ? &inputs_[index] : nullptr;
  }
  const onnx::TensorProto* getInputData(size_t index) const override {
    const Tensor known = Op(node_).Known(static_cast<int>(index));
    if (!known || known.size() > kMaxInferenceData) return nullptr;
    const auto [entry, is_new] = data_.try_emplace(index);
    if (is_new) TensorToProto(known, entry->second);
    return &entry->second;
  }
  size_t getNumOutputs() const override { return outputs_.size(); }
  onnx::TypeProto* getOutputType(size_t index) override { return &outputs_.at(index); }
  onnx::GraphInferencer* getGraphAttributeInferencer(const std::string&) override { return nullptr; }
  const onnx::SparseTensorProto* getInputSparseData(size_t) const override { return nullptr; }
  const onnx::TensorShapeProto* getSymbolicInput(size_t) const override { return nullptr; }

  std::vector<Type> Results() const {
    std::vector<Type> types;
    for (const onnx::TypeProto& proto : outputs_) {
      Type& type = types.emplace_back(TypeFromProto(proto));
      if (!type.shape) continue;
      for (Expr& dim : *type.shape) {
        if (dim.is_constant()) continue;
        const auto found = dims_.find(dim.symbol());
        dim = found == dims_.end() ? Expr::Unknown() : found->second;
      }
    }
    return types;
  }

 private:
  Type Renamed(Type type) {
    if (!type.shape) return type;
    for (Expr& dim : *type.shape) {
      if (dim.is_constant()) continue;
      const std::string name = StrCat("d", dim.Hash());
      const bool is_its_own = dims_.try_emplace(name, dim).first->second == dim;
      dim = is_its_own ? Expr::Symbol(name) : Expr::Unknown();
    }
    return type;
  }

  const Node& node_;
  std::map<std::string, onnx::AttributeProto> attributes_;
  std::vector<onnx::TypeProto> inputs_, outputs_;
  mutable std::map<size_t, onnx::TensorProto> data_;
  std::map<std::string, Expr> dims_;
};

}  // namespace

const Schema* FindSchema(std::string_view op, int opset, std::string_view domain) {
  // Rules ask for schemas by name at every match, so each thread keeps the answers.
  thread_local std::map<std::tuple<int, std::string, std::string>, const Schema*, std::less<>> answers;
  if (const auto found = answers.find(std::tuple(opset, op, domain)); found != answers.end())
    return found->second;
  const Operator* own = FindOperator(op, opset, domain);
  const bool is_declared = own && (own->declare || !own->signature.outputs.empty());
  const Schema* schema = SharedSchema(is_declared ? DeclaredSchema(*own) : OnnxSchema(op, opset, domain));
  return answers[{opset, std::string(op), std::string(domain)}] = schema;
}

const Schema* SchemaOf(const Node& node) {
  const ResolvedOperator& resolved = ResolutionOf(node);
  return resolved.definition ? resolved.schema : FindSchema(node.op, node.opset, node.domain);
}

int FirstOpsetWith(std::string_view op, int opset) {
  for (; opset <= kLastOpset; ++opset) {
    if (const Schema* schema = FindSchema(op, opset); schema && !schema->deprecated) return opset;
  }
  return 0;
}

std::string SchemaViolation(const Node& node) {
  const Schema* schema = SchemaOf(node);
  if (!schema) return "";
  const onnx::OpSchema& source = *schema->onnx;
  std::string why = CountViolation("inputs", std::ssize(node.inputs), source.min_input(), source.max_input());
  if (why.empty())
    why = CountViolation("outputs", std::ssize(node.outputs), source.min_output(), source.max_output());
  if (why.empty() && !source.outputs().empty() && source.outputs()[0].GetOption() == onnx::OpSchema::Single &&
      !node.output()) {
    why = "needs its first output";
  }
  if (why.empty()) why = AttributeViolation(node, *schema);
  if (why.empty()) why = OperandViolation(node, *schema);
  return why.empty() ? why : StrCat(node.op, " ", why);
}

std::vector<Type> InferWithOnnx(const Node& node) {
  const Schema* schema = SchemaOf(node);
  const bool typed = std::ranges::all_of(node.inputs, [](const Value* input) {
    return !input || (input->type.element != ElementType::kUnknown && input->type.kind != TypeKind::kOther);
  });
  if (!schema || !schema->onnx->has_type_and_shape_inference_function() || !typed) {
    return std::vector<Type>(node.outputs.size());
  }
  NodeContext context(node);
  try {
    schema->onnx->GetTypeAndShapeInferenceFunction()(context);
  } catch (const std::exception& error) {
    Fail(ErrorKind::kInput, error.what());
  }
  return context.Results();
}

}  // namespace graphweld
