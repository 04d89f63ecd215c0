#include "formats/json_graph/model.h"

#include <algorithm>
#include <climits>

#include "formats/json_graph/attributes.h"
#include "formats/json_graph/values.h"
#include "proto/versions.h"

namespace graphweld::json_graph {
namespace {

using Kind = Json::Kind;
template <typename T>
using Repeated = google::protobuf::RepeatedPtrField<T>;
using Opsets = Repeated<onnx::OperatorSetIdProto>;

constexpr int kFormatVersion = 1;

const Keys kTrailing = {"doc", "metadata", "protobuf"};
const Keys kMainGraphTrailing = {"graph_doc", "graph_metadata", "graph_protobuf"};
const Keys kModelFields = {"ir_version", "producer_name", "producer_version", "domain", "model_version"};
const Keys kGraphKeys = {"name", "inputs", "outputs", "initializers", "nodes", "values"};
const Keys kNodeFields = {"op", "domain", "overload", "name", "inputs", "outputs"};
const Keys kFunctionFields = {"name", "domain", "overload", "inputs", "outputs", "attribute_names"};
const Keys kOpsetFields = {"domain", "version", "protobuf"};

template <typename T, typename Read>
void ReadList(const Json& object, std::string_view key, Repeated<T>& protos, const Read& read) {
  if (!object.Find(key)) return;
  for (const Json& item : object.At(key).Items()) read(item, *protos.Add());
}

// An empty list is left out, except for that of the nodes, by which a graph is known.
template <typename T, typename Write>
void WriteList(Repeated<T>& protos, const std::string& key, Json& object, const Write& write) {
  if (protos.empty() && key != "nodes") return;
  Json& list = object.Add(key, Json(Kind::kArray));
  for (T& proto : protos) list.Add(write(proto));
  protos.Clear();
}

void ReadOpsets(const Json& object, Opsets& opsets) {
  if (const Json* version = object.Find("opset")) {
    opsets.Add()->set_domain("");
    opsets[0].set_version(version->Integer());
  }
  ReadList(object, "opsets", opsets, [](const Json& json, onnx::OperatorSetIdProto& opset) {
    json.AllowOnly(kOpsetFields);
    ReadFields(json, kOpsetFields, opset);
  });
}

void WriteOpsets(Opsets opsets, Json& object) {
  const auto is_plain = [](const onnx::OperatorSetIdProto& opset) {
    return opset.has_domain() && opset.domain().empty() && opset.has_version() &&
           opset.unknown_fields().empty();
  };
  if (!opsets.empty() && is_plain(opsets[0])) {
    object.Add("opset", Json::OfInteger(opsets[0].version()));
    opsets.erase(opsets.begin());
  }
  WriteList(opsets, "opsets", object, [](onnx::OperatorSetIdProto& opset) {
    Json entry(Kind::kObject);
    WriteFields(opset, kOpsetFields, entry);
    return entry;
  });
}

int VersionOf(const std::string& domain, const Opsets& opsets) {
  const auto found = std::ranges::find(opsets, domain, &onnx::OperatorSetIdProto::domain);
  return found == opsets.end() ? 0 : static_cast<int>(std::clamp<int64_t>(found->version(), 0, INT_MAX));
}

// Nodes and graphs, under the opsets of the model or of one function.
class Body {
 public:
  explicit Body(Opsets opsets) : opsets_(std::move(opsets)) {}

  void ReadGraph(const Json& json, const Keys& trailing, onnx::GraphProto& graph) const {
    ReadList(json, "inputs", *graph.mutable_input(), ReadValueInfo);
    ReadList(json, "outputs", *graph.mutable_output(), ReadValueInfo);
    ReadList(json, "initializers", *graph.mutable_initializer(), ReadTensor);
    ReadNodes(json, *graph.mutable_node(), *graph.mutable_value_info());
    ReadFields(json, Keys{"name"} + trailing, graph);
  }

  void WriteGraph(onnx::GraphProto& graph, const Keys& trailing, Json& object) const {
    WriteFields(graph, {"name"}, object);
    WriteList(*graph.mutable_input(), "inputs", object, WriteValueInfo);
    WriteList(*graph.mutable_output(), "outputs", object, WriteValueInfo);
    WriteList(*graph.mutable_initializer(), "initializers", object, WriteTensor);
    WriteNodes(*graph.mutable_node(), *graph.mutable_value_info(), object);
    WriteFields(graph, trailing, object);
  }

  void ReadNodes(const Json& json, Repeated<onnx::NodeProto>& nodes,
                 Repeated<onnx::ValueInfoProto>& values) const {
    static const Keys fields = kNodeFields + kTrailing, keys = fields + Keys{"attributes"};
    for (const Json& item : json.At("nodes").Items()) {
      onnx::NodeProto& node = *nodes.Add();
      item.AllowOnly(keys);
      ReadFields(item, fields, node);
      if (!node.has_op_type()) item.At("op");
      ReadAttributesOf(item, SchemaOf(node), *node.mutable_attribute());
    }
    ReadList(json, "values", values, ReadValueInfo);
  }

  void WriteNodes(Repeated<onnx::NodeProto>& nodes, Repeated<onnx::ValueInfoProto>& values,
                  Json& object) const {
    WriteList(nodes, "nodes", object, [this](onnx::NodeProto& node) {
      const Schema* schema = SchemaOf(node);
      Json item(Kind::kObject);
      WriteFields(node, kNodeFields, item);
      WriteAttributesOf(*node.mutable_attribute(), schema, item);
      WriteFields(node, kTrailing, item);
      return item;
    });
    WriteList(values, "values", object, WriteValueInfo);
  }

  void ReadAttributesOf(const Json& owner, const Schema* schema, Attributes& attributes) const {
    if (!owner.Find("attributes")) return;
    ReadAttributes(owner.At("attributes"), schema, attributes,
                   [this](const Json& json, onnx::GraphProto& graph) {
                     json.AllowOnly(kGraphKeys + kTrailing);
                     ReadGraph(json, kTrailing, graph);
                   });
  }

  void WriteAttributesOf(Attributes& attributes, const Schema* schema, Json& owner) const {
    std::optional<Json> json = WriteAttributes(attributes, schema, [this](onnx::GraphProto& graph) {
      Json object(Kind::kObject);
      WriteGraph(graph, kTrailing, object);
      return object;
    });
    if (json) owner.Add("attributes", std::move(*json));
  }

 private:
  const Schema* SchemaOf(const onnx::NodeProto& node) const {
    return FindSchema(node.op_type(), VersionOf(node.domain(), opsets_), node.domain());
  }

  Opsets opsets_;
};

void ReadFunction(const Json& json, onnx::FunctionProto& function) {
  json.AllowOnly(kFunctionFields + Keys{"opset", "opsets", "attributes", "nodes", "values"} + kTrailing);
  ReadOpsets(json, *function.mutable_opset_import());
  const Body body(function.opset_import());
  body.ReadAttributesOf(json, nullptr, *function.mutable_attribute_proto());
  body.ReadNodes(json, *function.mutable_node(), *function.mutable_value_info());
  ReadFields(json, kFunctionFields + kTrailing, function);
}

Json WriteFunction(onnx::FunctionProto& function) {
  Json object(Kind::kObject);
  const Body body(function.opset_import());
  WriteFields(function, kFunctionFields, object);
  WriteOpsets(function.opset_import(), object);
  function.clear_opset_import();
  body.WriteAttributesOf(*function.mutable_attribute_proto(), nullptr, object);
  body.WriteNodes(*function.mutable_node(), *function.mutable_value_info(), object);
  WriteFields(function, kTrailing, object);
  return object;
}

// Hand-written initializers are not listed as inputs, and functions may have defaults.
int64_t DefaultIrVersion(const onnx::ModelProto& model) {
  return std::max<int64_t>(IrVersionFor(VersionOf("", model.opset_import())),
                           model.functions().empty() ? 4 : 9);
}

}  // namespace

ModelMessage ReadModel(const Json& json) {
  if (const Json* version = json.Find("format_version"); version && version->Integer() != kFormatVersion) {
    version->Reject(StrCat("this graphweld reads version ", kFormatVersion, ", not ", version->text()));
  }
  json.AllowOnly(Keys{"$schema", "format_version", "opset", "opsets", "external_data", "functions"} +
                 kModelFields + kGraphKeys + kTrailing + kMainGraphTrailing);
  ModelMessage message;
  onnx::ModelProto& model = message.proto();
  ReadOpsets(json, *model.mutable_opset_import());
  Body(model.opset_import()).ReadGraph(json, kMainGraphTrailing, *model.mutable_graph());
  ReadList(json, "functions", *model.mutable_functions(), ReadFunction);
  ReadFields(json, kModelFields + kTrailing, model);
  if (!model.has_ir_version()) model.set_ir_version(DefaultIrVersion(model));
  message.external_data = json.Find("external_data") && json.At("external_data").Bool();
  return message;
}

Json WriteModel(const ModelMessage& message) {
  onnx::ModelProto model = message.proto();
  Json object(Kind::kObject);
  object.Add("format_version", Json::OfInteger(kFormatVersion));
  WriteOpsets(model.opset_import(), object);
  WriteFields(model, kModelFields, object);
  if (message.external_data) object.Add("external_data", Json(Kind::kBool, "true"));
  Body(model.opset_import()).WriteGraph(*model.mutable_graph(), kMainGraphTrailing, object);
  WriteList(*model.mutable_functions(), "functions", object, WriteFunction);
  model.clear_opset_import();
  model.clear_graph();
  WriteFields(model, kTrailing, object);
  return object;
}

}  // namespace graphweld::json_graph
