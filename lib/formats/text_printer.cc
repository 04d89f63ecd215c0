#include <onnx/defs/parser.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

#include "formats/text_model.h"
#include "proto/conversions.h"
#include "support/error.h"

namespace graphweld {
namespace {

using onnx::AttributeProto;

[[noreturn]] void FailInexpressible(std::string_view what) {
  Fail(ErrorKind::kOutput, "ONNX text cannot hold ", what, "\nWrite .onnx or .json instead.");
}

bool IsIdentifier(std::string_view name) {
  const auto fits = [](unsigned char letter) { return std::isalnum(letter) || letter == '_'; };
  return !name.empty() && (name[0] < '0' || name[0] > '9') && std::ranges::all_of(name, fits);
}

std::string Quoted(std::string_view text) {
  std::string quoted = "\"";
  for (char letter : text) {
    if (letter == '\0') FailInexpressible("a zero byte in a string");
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += letter;
  }
  return quoted + '"';
}

std::string Name(const std::string& name) {
  const bool reserved = onnx::PrimitiveTypeNameMap::IsTypeName(name) || name == "seq" || name == "map" ||
                        name == "optional" || name == "sparse_tensor" || name == "inf" || name == "nan";
  return IsIdentifier(name) && !reserved ? name : Quoted(name);
}

// For operators, domains and attributes, which cannot be quoted.
const std::string& Word(const std::string& word) {
  std::string letters = word;
  std::erase(letters, '.');
  if (!IsIdentifier(letters)) FailInexpressible(StrCat("the name '", word, "'"));
  return word;
}

template <std::floating_point T>
std::string Real(T number) {
  // The parser refuses a subnormal number unless its decimal form is exact.
  constexpr int kExactDigits = std::numeric_limits<T>::digits - std::numeric_limits<T>::min_exponent;
  char text[kExactDigits + 16];
  const auto end = std::fpclassify(number) == FP_SUBNORMAL
                       ? std::to_chars(text, std::end(text), number, std::chars_format::general, kExactDigits)
                       : std::to_chars(text, std::end(text), number);
  return {text, end.ptr};
}

template <typename Items, typename Print>
std::string List(const Items& items, const Print& print) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    text += std::exchange(first, false) ? "" : ", ";
    text += print(item);
  }
  return text;
}

constexpr auto kInteger = [](auto number) { return StrCat(number); };

std::string Pairs(const google::protobuf::RepeatedPtrField<onnx::StringStringEntryProto>& entries) {
  return StrCat("[", List(entries, [](const auto& e) { return Quoted(e.key()) + ": " + Quoted(e.value()); }),
                "]");
}

std::string Opsets(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& opsets) {
  const auto print = [](const auto& opset) { return StrCat(Quoted(opset.domain()), " : ", opset.version()); };
  return StrCat("opset_import: [", List(opsets, print), "]");
}

const std::string& ElementName(int32_t type) {
  if (!ElementTypeFromNumber(type)) FailInexpressible("a tensor without an element type");
  return onnx::PrimitiveTypeNameMap::ToString(type);
}

template <typename TensorType>
std::string TensorTypeText(const TensorType& type) {
  const auto print = [](const onnx::TensorShapeProto::Dimension& dim) {
    return dim.has_dim_value()       ? StrCat(dim.dim_value())
           : dim.dim_param().empty() ? "?"
                                     : Name(dim.dim_param());
  };
  const bool scalar = type.has_shape() && type.shape().dim().empty();
  return ElementName(type.elem_type()) + (scalar ? "" : StrCat("[", List(type.shape().dim(), print), "]"));
}

std::string TypeText(const onnx::TypeProto& type) {
  if (type.has_tensor_type()) return TensorTypeText(type.tensor_type());
  if (type.has_sequence_type()) return StrCat("seq(", TypeText(type.sequence_type().elem_type()), ")");
  if (type.has_optional_type()) return StrCat("optional(", TypeText(type.optional_type().elem_type()), ")");
  if (type.has_sparse_tensor_type())
    return StrCat("sparse_tensor(", TensorTypeText(type.sparse_tensor_type()), ")");
  if (!type.has_map_type()) FailInexpressible("an opaque type");
  return StrCat("map(", ElementName(type.map_type().key_type()), ", ", TypeText(type.map_type().value_type()),
                ")");
}

std::string ValueText(const onnx::ValueInfoProto& info) {
  const bool typed = info.type().value_case() != onnx::TypeProto::VALUE_NOT_SET;
  return (typed ? TypeText(info.type()) + " " : "") + Name(info.name());
}

class Printer {
 public:
  explicit Printer(const ModelMessage& message) : message_(message) {}

  std::string ModelText(const onnx::ModelProto& model) {
    std::string text = StrCat("<ir_version: ", model.ir_version(), ", ", Opsets(model.opset_import()));
    if (model.has_producer_name()) text += ", producer_name: " + Quoted(model.producer_name());
    if (model.has_producer_version()) text += ", producer_version: " + Quoted(model.producer_version());
    if (model.has_domain()) text += ", domain: " + Quoted(model.domain());
    if (model.has_model_version()) text += StrCat(", model_version: ", model.model_version());
    if (model.has_doc_string()) text += ", doc_string: " + Quoted(model.doc_string());
    if (!model.metadata_props().empty()) text += ", metadata_props: " + Pairs(model.metadata_props());
    text += StrCat(">\n", GraphText(model.graph()), "\n");
    for (const onnx::FunctionProto& function : model.functions()) text += FunctionText(function);
    return text;
  }

 private:
  // As a declaration, the name is followed by "=".
  std::string TensorText(const onnx::TensorProto& proto, bool declaration) const {
    std::string text = ElementName(proto.data_type());
    if (!proto.dims().empty()) text += StrCat("[", List(proto.dims(), kInteger), "]");
    const bool external = proto.data_location() == onnx::TensorProto::EXTERNAL;
    if (declaration || external) text += StrCat(" ", Name(proto.name()), " =");
    if (external) return StrCat(text, " ", Pairs(proto.external_data()));
    onnx::TensorProto typed;
    SetTypedData(message_.TensorOf(proto), typed);
    return StrCat(text, " {", List(typed.float_data(), Real<float>), List(typed.double_data(), Real<double>),
                  List(typed.int32_data(), kInteger), List(typed.int64_data(), kInteger),
                  List(typed.uint64_data(), kInteger), List(typed.string_data(), Quoted), "}");
  }

  std::string AttributeText(const AttributeProto& attribute) {
    const auto tensor = [this](const onnx::TensorProto& proto) { return TensorText(proto, false); };
    const auto graph = [this](const onnx::GraphProto& proto) { return GraphText(proto); };
    const std::string head =
        StrCat(Word(attribute.name()), ": ", onnx::AttributeTypeNameMap::ToString(attribute.type()), " = ");
    if (!attribute.ref_attr_name().empty()) return StrCat(head, "@", Word(attribute.ref_attr_name()));
    switch (attribute.type()) {
      case AttributeProto::FLOAT:
        return head + Real(attribute.f());
      case AttributeProto::INT:
        return StrCat(head, attribute.i());
      case AttributeProto::STRING:
        return head + Quoted(attribute.s());
      case AttributeProto::TENSOR:
        return head + tensor(attribute.t());
      case AttributeProto::GRAPH:
        return head + graph(attribute.g());
      case AttributeProto::TYPE_PROTO:
        return head + TypeText(attribute.tp());
      case AttributeProto::FLOATS:
      case AttributeProto::INTS:
      case AttributeProto::STRINGS:
      case AttributeProto::TENSORS:
      case AttributeProto::GRAPHS:
      case AttributeProto::TYPE_PROTOS:
        return StrCat(head, "[", List(attribute.floats(), Real<float>), List(attribute.ints(), kInteger),
                      List(attribute.strings(), Quoted), List(attribute.tensors(), tensor),
                      List(attribute.graphs(), graph), List(attribute.type_protos(), TypeText), "]");
      default:
        FailInexpressible(StrCat("the attribute '", attribute.name(), "', which is sparse or has no type"));
    }
  }

  std::string NodeText(const onnx::NodeProto& node) {
    std::string text = node.name().empty() ? "" : StrCat("[", Name(node.name()), "] ");
    text += List(node.output(), Name) + " = ";
    if (!node.domain().empty()) text += Word(node.domain()) + ".";
    text += Word(node.op_type());
    if (!node.overload().empty()) text += ":" + Word(node.overload());
    text += StrCat("(", List(node.input(), Name), ")");
    if (node.attribute().empty()) return text;
    return StrCat(text, " <", List(node.attribute(), [this](const auto& a) { return AttributeText(a); }),
                  ">");
  }

  std::string BodyText(const std::vector<std::string>& declarations,
                       const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes) {
    const std::string outer = "\n" + std::string(2 * depth_, ' '), inner = outer + "  ";
    std::string text =
        declarations.empty() ? " {" : StrCat(" <", inner, Join(declarations, "," + inner), outer, "> {");
    ++depth_;
    for (const onnx::NodeProto& node : nodes) text += inner + NodeText(node);
    --depth_;
    return StrCat(text, outer, "}");
  }

  std::string GraphText(const onnx::GraphProto& graph) {
    if (!graph.sparse_initializer().empty()) FailInexpressible("sparse initializers");
    std::vector<std::string> declarations;
    for (const onnx::TensorProto& tensor : graph.initializer())
      declarations.push_back(TensorText(tensor, true));
    std::ranges::transform(graph.value_info(), std::back_inserter(declarations), ValueText);
    return StrCat(Name(graph.name()), " (", List(graph.input(), ValueText), ") => (",
                  List(graph.output(), ValueText), ")", BodyText(declarations, graph.node()));
  }

  std::string FunctionText(const onnx::FunctionProto& function) {
    std::string text =
        StrCat("\n<domain: ", Quoted(function.domain()), ", ", Opsets(function.opset_import()));
    if (!function.overload().empty()) text += ", overload: " + Quoted(function.overload());
    if (function.has_doc_string()) text += ", doc_string: " + Quoted(function.doc_string());
    text += ">\n" + Name(function.name());
    std::vector<std::string> attributes, declarations;
    std::ranges::transform(function.attribute(), std::back_inserter(attributes), Word);
    for (const AttributeProto& attribute : function.attribute_proto())
      attributes.push_back(AttributeText(attribute));
    if (!attributes.empty()) text += StrCat(" <", Join(attributes, ", "), ">");
    std::ranges::transform(function.value_info(), std::back_inserter(declarations), ValueText);
    return StrCat(text, " (", List(function.input(), Name), ") => (", List(function.output(), Name), ")",
                  BodyText(declarations, function.node()), "\n");
  }

  const ModelMessage& message_;
  size_t depth_ = 0;
};

}  // namespace

std::string PrintTextModel(const ModelMessage& message) {
  return Printer(message).ModelText(message.proto());
}

}  // namespace graphweld
