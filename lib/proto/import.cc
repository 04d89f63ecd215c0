#include "proto/import.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>

#include "graph/traversal.h"
#include "proto/conversions.h"
#include "proto/model_message.h"
#include "proto/names.h"
#include "proto/sparse.h"
#include "support/error.h"

namespace graphweld {
namespace {

template <typename T>
using Repeated = google::protobuf::RepeatedPtrField<T>;

// Before this IR version every initializer is listed as an input, and is a constant nevertheless.
constexpr int kFirstIrWithDefaults = 4;

std::string DomainOf(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

std::vector<OpsetImport> ImportOpsets(const Repeated<onnx::OperatorSetIdProto>& protos) {
  std::vector<OpsetImport> opsets;
  for (const onnx::OperatorSetIdProto& proto : protos) {
    Require(proto.version() >= 0 && proto.version() <= INT32_MAX, proto.version(),
            " is not an opset version");
    const std::string domain = DomainOf(proto.domain());
    std::erase_if(opsets, [&](const OpsetImport& earlier) { return earlier.domain == domain; });
    opsets.push_back({domain, static_cast<int>(proto.version())});
  }
  return opsets;
}

// The stored type stays in the extras only when `declared` cannot reproduce it.
OutputDeclaration ImportDeclaration(onnx::ValueInfoProto& info) {
  OutputDeclaration declaration{info.name()};
  try {
    declaration.declared = TypeFromProto(info.type());
  } catch (const Error& error) {
    Fail(error.kind(), "the type of '", info.name(), "': ", error.what());
  }
  onnx::TypeProto reproduced;
  TypeToProto(declaration.declared, reproduced);
  if (reproduced.SerializeAsString() == info.type().SerializeAsString()) info.clear_type();
  info.clear_name();
  declaration.extras = info.SerializeAsString();
  return declaration;
}

void Declare(Value& value, onnx::ValueInfoProto& info) {
  OutputDeclaration declaration = ImportDeclaration(info);
  value.declared = std::move(declaration.declared);
  value.extras = std::move(declaration.extras);
}

// With a value of its own, not that of a function's attribute.
bool IsConstantNode(const onnx::NodeProto& proto) {
  return proto.op_type() == "Constant" && DomainOf(proto.domain()).empty() && proto.input_size() == 0 &&
         proto.output_size() == 1 && proto.attribute_size() == 1 &&
         proto.attribute(0).ref_attr_name().empty();
}

// The value of a Constant node's attribute other than `value`; no tensor for a sparse one.
Tensor TensorOfLiteral(const onnx::AttributeProto& literal) {
  const std::string& name = literal.name();
  onnx::TensorProto tensor;
  if (name == "value_float") tensor.add_float_data(literal.f());
  if (name == "value_floats") *tensor.mutable_float_data() = literal.floats();
  if (name == "value_int") tensor.add_int64_data(literal.i());
  if (name == "value_ints") *tensor.mutable_int64_data() = literal.ints();
  if (name == "value_string") tensor.add_string_data(literal.s());
  if (name == "value_strings") *tensor.mutable_string_data() = literal.strings();
  if (name.starts_with("value_float")) tensor.set_data_type(onnx::TensorProto::FLOAT);
  if (name.starts_with("value_int")) tensor.set_data_type(onnx::TensorProto::INT64);
  if (name.starts_with("value_string")) tensor.set_data_type(onnx::TensorProto::STRING);
  if (name.ends_with('s')) {
    tensor.add_dims(tensor.float_data_size() + tensor.int64_data_size() + tensor.string_data_size());
  }
  return tensor.has_data_type() ? TensorFromProto(tensor) : Tensor();
}

// Builds the main graph or one function. Each message gives up the fields that the IR models, and what is
// left of it becomes the extras.
class Importer {
 public:
  Importer(Model& model, ModelMessage& message, std::vector<OpsetImport> own_opsets = {})
      : model_(model), message_(message), own_opsets_(std::move(own_opsets)) {}

  void ImportGraph(onnx::GraphProto& proto, Graph& graph) {
    if (std::ssize(scopes_) > kMaxGraphDepth) {
      Fail(ErrorKind::kLimit, "subgraphs nest more than ", kMaxGraphDepth, " deep");
    }
    scopes_.emplace_back(&scope_memory_)
        .reserve(proto.node_size() + proto.initializer_size() + proto.input_size());
    ImportInputsAndInitializers(proto, graph);
    ImportSparseInitializers(proto, graph);
    ImportNodes(*proto.mutable_node(), *proto.mutable_value_info(), graph);
    for (onnx::ValueInfoProto& output : *proto.mutable_output()) {
      OutputDeclaration declaration = ImportDeclaration(output);
      Value& value = FindOutput(declaration.name);
      if (value.producer && value.graph == &graph) value.declared = declaration.declared;
      Model::AddOutput(graph, value, std::move(declaration));
    }
    scopes_.pop_back();
    graph.name = proto.name();
    proto.clear_name();
    proto.clear_node();
    proto.clear_initializer();
    proto.clear_input();
    proto.clear_output();
    proto.clear_value_info();
    graph.extras = proto.SerializeAsString();
  }

  Function ImportFunction(onnx::FunctionProto& proto) {
    Function function{DomainOf(proto.domain()), proto.name(), proto.overload(), &model_.NewGraph()};
    function.attribute_names.assign(proto.attribute().begin(), proto.attribute().end());
    function.opsets = own_opsets_;
    scopes_.emplace_back(&scope_memory_);
    for (onnx::AttributeProto& attribute : *proto.mutable_attribute_proto()) {
      function.attribute_defaults.push_back(ImportAttribute(attribute));
    }
    for (const std::string& name : proto.input())
      Model::AddInput(*function.body, Define(model_.NewValue(name)));
    ImportNodes(*proto.mutable_node(), *proto.mutable_value_info(), *function.body);
    for (const std::string& name : proto.output()) Model::AddOutput(*function.body, FindOutput(name), {name});
    proto.clear_name();
    proto.clear_domain();
    proto.clear_overload();
    proto.clear_input();
    proto.clear_output();
    proto.clear_attribute();
    proto.clear_attribute_proto();
    proto.clear_node();
    proto.clear_opset_import();
    proto.clear_value_info();
    function.extras = proto.SerializeAsString();
    return function;
  }

  void SettleNodeNames() { node_names_.Settle(); }

 private:
  using Scope = std::pmr::unordered_map<std::string_view, Value*>;

  Value& Define(Value& value) {
    Require(scopes_.back().emplace(value.name, &value).second, "the tensor '", value.name,
            "' is defined twice");
    return value;
  }

  Value* FindLocal(const std::string& name) const {
    const auto found = scopes_.back().find(name);
    return found == scopes_.back().end() ? nullptr : found->second;
  }

  // The innermost definition that has been reached, or else one further down an unsorted graph.
  Value* Find(const std::string& name) const {
    Value* later = nullptr;
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      const auto found = scope->find(name);
      if (found == scope->end()) continue;
      if (found->second->graph || found->second->is_constant()) return found->second;
      if (!later) later = found->second;
    }
    return later;
  }

  std::string Suggestion(const std::string& name) const {
    std::vector<std::string> names;
    for (const Scope& scope : scopes_) {
      for (const auto& [known, value] : scope) names.emplace_back(known);
    }
    std::ranges::sort(names);
    const std::string nearest = NearestName(name, names);
    return nearest.empty() ? "" : StrCat("\nDid you mean '", nearest, "'?");
  }

  Value& FindOutput(const std::string& name) const {
    Value* value = Find(name);
    if (!value)
      Fail(ErrorKind::kInput, "the output '", name, "' is not produced by any node", Suggestion(name));
    return *value;
  }

  int OpsetOf(const std::string& domain) const {
    const auto own = std::ranges::find(own_opsets_, domain, &OpsetImport::domain);
    return own == own_opsets_.end() ? model_.OpsetOf(domain) : own->version;
  }

  void ImportInputsAndInitializers(onnx::GraphProto& proto, Graph& graph) {
    const bool has_defaults = &graph == &model_.graph() && model_.ir_version >= kFirstIrWithDefaults;
    std::unordered_set<std::string_view> initialized;
    for (const onnx::TensorProto& tensor : proto.initializer()) initialized.insert(tensor.name());
    std::vector<onnx::ValueInfoProto*> listed_constants;
    for (onnx::ValueInfoProto& info : *proto.mutable_input()) {
      if (!has_defaults && initialized.contains(info.name())) {
        listed_constants.push_back(&info);
        continue;
      }
      Value& input = Define(model_.NewValue(info.name()));
      Declare(input, info);
      Model::AddInput(graph, input);
    }
    for (onnx::TensorProto& tensor : *proto.mutable_initializer()) ImportInitializer(tensor);
    for (onnx::ValueInfoProto* info : listed_constants) Declare(*FindLocal(info->name()), *info);
  }

  void ImportInitializer(onnx::TensorProto& proto) {
    Tensor tensor = message_.TensorOf(proto);
    Value* value = FindLocal(proto.name());
    if (value && !value->is_constant() && !value->default_value) {
      value->default_value = std::move(tensor);
    } else if (!value ||
               value->constant != tensor) {  // Some exporters store a shared weight once per reader.
      value = &Define(model_.NewConstant(proto.name(), std::move(tensor)));
    }
    ClearData(proto);
    proto.clear_name();
    proto.clear_dims();
    proto.clear_data_type();
    proto.clear_data_location();
    proto.clear_external_data();
    value->tensor_extras = proto.SerializeAsString();
  }

  // Returns whether the tensor could be made a constant.
  bool DefineSparse(onnx::SparseTensorProto& sparse, const std::string& name, StoredAs form) {
    ForEachTensor(sparse, [this](onnx::TensorProto& tensor) { message_.Inline(tensor); });
    Tensor dense = FindLocal(name) ? Tensor() : Densified(sparse, kMaxDensifiedBytes - densified_bytes_);
    if (!dense) return false;
    densified_bytes_ += dense.byte_size();
    Define(model_.NewConstant(name, std::move(dense))).stored_as = form;
    return true;
  }

  bool DefineSparseConstant(onnx::NodeProto& proto) {
    return IsConstantNode(proto) && proto.attribute(0).name() == "sparse_value" &&
           DefineSparse(*proto.mutable_attribute(0)->mutable_sparse_tensor(), proto.output(0),
                        StoredAs::kSparseNode);
  }

  // Those that do not become constants stay in the graph's extras.
  void ImportSparseInitializers(onnx::GraphProto& proto, Graph& graph) {
    Repeated<onnx::SparseTensorProto> kept;
    for (onnx::SparseTensorProto& sparse : *proto.mutable_sparse_initializer()) {
      if (!DefineSparse(sparse, sparse.values().name(), StoredAs::kSparseInitializer)) *kept.Add() = sparse;
    }
    *proto.mutable_sparse_initializer() = kept;
    for (const onnx::SparseTensorProto& sparse : kept) {
      if (const Value* input = FindLocal(sparse.values().name()); input && input->graph) continue;
      Value& value = Define(model_.NewValue(sparse.values().name()));
      value.graph = &graph;
      value.type.kind = value.declared.kind = TypeKind::kOther;
      graph.opaque_values.push_back(&value);
    }
  }

  // No tensor unless this is a Constant node with a dense value of its own.
  Tensor ConstantOf(const onnx::NodeProto& proto) const {
    if (!IsConstantNode(proto)) return {};
    const onnx::AttributeProto& attribute = proto.attribute(0);
    return attribute.name() == "value" ? message_.TensorOf(attribute.t()) : TensorOfLiteral(attribute);
  }

  // All outputs are defined before any input is looked up, so the nodes may come in any order.
  void ImportNodes(Repeated<onnx::NodeProto>& protos, Repeated<onnx::ValueInfoProto>& infos, Graph& graph) {
    std::vector<onnx::NodeProto*> operations;
    std::vector<Value*> outputs;
    for (onnx::NodeProto& proto : protos) {
      if (Tensor constant = ConstantOf(proto)) {
        Define(model_.NewConstant(proto.output(0), std::move(constant)));
        continue;
      }
      if (DefineSparseConstant(proto)) continue;
      operations.push_back(&proto);
      for (const std::string& name : proto.output()) {
        outputs.push_back(name.empty() ? nullptr : &Define(model_.NewValue(name)));
      }
    }
    for (onnx::ValueInfoProto& info : infos) {
      Value* value = FindLocal(info.name());
      if (value && !value->is_constant() && value->declared.kind == TypeKind::kUnknown) Declare(*value, info);
    }
    std::span<Value*> remaining = outputs;
    for (onnx::NodeProto* proto : operations) {
      const size_t count = proto->output_size();
      ImportNode(*proto, remaining.first(count), graph);
      remaining = remaining.subspan(count);
    }
  }

  void ImportNode(onnx::NodeProto& proto, std::span<Value*> outputs, Graph& graph) {
    const std::string domain = DomainOf(proto.domain());
    Node& node = model_.NewNode(graph, proto.op_type(), domain, OpsetOf(domain));
    node.name = proto.name();
    node.overload = proto.overload();
    node_names_.Wish(node.name);
    Require(!node.op.empty(), "a node has no operator");
    Require(node.opset > 0 || !domain.empty(), "the model states no opset for ", node.op,
            "\nIt is incomplete, or truncated.");
    node.inputs.reserve(proto.input_size());
    node.use_slots.reserve(proto.input_size());
    for (const std::string& name : proto.input()) {
      Value* input = name.empty() ? nullptr : Find(name);
      if (!input && !name.empty()) {
        Fail(ErrorKind::kInput, "the ", node.op, " node ", node.name, node.name.empty() ? "" : " ", "reads '",
             name, "', which is not defined", Suggestion(name));
      }
      Model::AddInput(node, input);
    }
    for (onnx::AttributeProto& attribute : *proto.mutable_attribute()) {
      Model::AddAttribute(node, ImportAttribute(attribute));
    }
    for (Value* output : outputs) Model::AddOutput(node, output);
    proto.clear_input();
    proto.clear_output();
    proto.clear_name();
    proto.clear_op_type();
    proto.clear_domain();
    proto.clear_overload();
    proto.clear_attribute();
    node.extras = proto.SerializeAsString();
  }

  Attribute ImportAttribute(onnx::AttributeProto& proto) {
    if (!proto.has_g() || !proto.ref_attr_name().empty()) {
      ForEachTensor(proto, [this](onnx::TensorProto& tensor) { message_.Inline(tensor); });
      for (const onnx::GraphProto& graph : proto.graphs()) RequireSelfContained(graph, proto.name());
      return AttributeFromProto(proto);
    }
    Graph& body = model_.NewGraph();
    ImportGraph(*proto.mutable_g(), body);
    Attribute attribute{proto.name(), &body};
    proto.clear_name();
    proto.clear_type();
    proto.clear_g();
    attribute.extras = proto.SerializeAsString();
    return attribute;
  }

  // A list of graphs is carried as bytes, where no pass would see what it reads from outside.
  void RequireSelfContained(onnx::GraphProto graph, const std::string& attribute) const {
    Model scratch;
    scratch.opsets = model_.opsets;
    try {
      ModelMessage no_payloads;
      Importer(scratch, no_payloads, own_opsets_).ImportGraph(graph, scratch.graph());
    } catch (const Error& error) {
      Fail(ErrorKind::kUnsupported, "each graph in the list '", attribute, "' must stand alone, but ",
           error.what());
    }
  }

  Model& model_;
  ModelMessage& message_;
  std::vector<OpsetImport> own_opsets_;
  std::pmr::monotonic_buffer_resource scope_memory_;
  std::vector<Scope> scopes_;
  NameTable node_names_;
  int64_t densified_bytes_ = 0;
};

Function ImportFunction(onnx::FunctionProto& proto, ModelMessage& message, Model& model) {
  Importer importer(model, message, ImportOpsets(proto.opset_import()));
  Function function = importer.ImportFunction(proto);
  importer.SettleNodeNames();
  return function;
}

}  // namespace

Model ImportModel(ModelMessage message) {
  onnx::ModelProto& proto = message.proto();
  Require(proto.has_graph(), "the model has no graph");
  Model model;
  model.ir_version = proto.ir_version();
  model.opsets = ImportOpsets(proto.opset_import());
  if (model.opsets.empty() && (model.ir_version == 1 || model.ir_version == 2)) model.opsets = {{"", 1}};
  model.external_data = message.external_data;
  Importer importer(model, message);
  importer.ImportGraph(*proto.mutable_graph(), model.graph());
  importer.SettleNodeNames();
  for (onnx::FunctionProto& function : *proto.mutable_functions()) {
    model.functions.push_back(ImportFunction(function, message, model));
    AllNodes(*model.functions.back().body);  // Refuses a cycle.
  }
  proto.clear_ir_version();
  proto.clear_opset_import();
  proto.clear_graph();
  proto.clear_functions();
  message.InlineAll();
  model.extras = proto.SerializeAsString();
  model.MarkLoaded();
  return model;
}

Function ImportFunction(const onnx::FunctionProto& proto, Model& model) {
  onnx::FunctionProto copy = proto;
  ModelMessage no_payloads;
  return ImportFunction(copy, no_payloads, model);
}

}  // namespace graphweld
