#include "proto/export.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_map>

#include "graph/traversal.h"
#include "proto/conversions.h"
#include "proto/model_message.h"
#include "proto/names.h"
#include "proto/sparse.h"
#include "proto/value_info.h"
#include "support/error.h"

namespace graphweld {
namespace {

template <typename T>
using Repeated = google::protobuf::RepeatedPtrField<T>;

void Restore(const std::string& extras, google::protobuf::MessageLite& message) {
  Ensure(extras.empty() || message.MergeFromString(extras), "kept fields are malformed");
}

void ExportOpsets(const std::vector<OpsetImport>& opsets, Repeated<onnx::OperatorSetIdProto>& protos) {
  for (const OpsetImport& opset : opsets) {
    onnx::OperatorSetIdProto& proto = *protos.Add();
    proto.set_domain(opset.domain);
    proto.set_version(opset.version);
  }
}

// An operator outside the standard may find its subgraph's inputs and outputs by name.
bool HasForeignOwner(const Graph& graph) { return graph.owner && !graph.owner->domain.empty(); }

// What is decided about a graph before any of it is written.
struct Layout {
  struct Output {
    std::string* name = nullptr;
    bool copied = false;  // It needs a node of its own.
  };
  std::vector<Node*> nodes;
  std::vector<std::string> node_names;
  std::vector<const Value*> constants;
  std::vector<Output> outputs;
  // Outer values that the graph reads though its interface hides their names, each with the name of a copy.
  std::vector<std::pair<const Value*, std::string*>> aliases;
};

// Writes the main graph or one function: each has its own names and its own copy of the constants.
class Exporter {
 public:
  // `names` has a null entry for each value of the model, and is given back so.
  Exporter(const Model& model, const OnnxView& view, Graph& root, ModelMessage& message,
           std::vector<std::string*>& names)
      : model_(model), view_(view), root_(root), message_(message), names_(names), graphs_(AllGraphs(root)) {
    for (const Graph* graph : graphs_) layouts_[graph].nodes = SortedNodes(*graph);
    PlaceConstants();
    ChooseNames();
  }
  Exporter(const Exporter&) = delete;
  ~Exporter() {
    for (int id : named_) names_[id] = nullptr;
  }

  void ExportGraph(const Graph& graph, onnx::GraphProto& proto) {
    Restore(graph.extras, proto);
    proto.set_name(graph.name.empty() ? "graph" : graph.name);
    for (const Value* input : graph.inputs) {
      WriteValueInfo(NameOf(input), input->declared, input->extras, *proto.add_input());
      if (input->default_value) ExportInitializer(*input, input->default_value, proto);
    }
    const Layout& layout = layouts_.at(&graph);
    for (const Value* constant : layout.constants) {
      if (IsWrittenAsNode(*constant)) continue;
      ExportInitializer(*constant, constant->constant, proto);
      if (ListsInitializers())
        WriteValueInfo(NameOf(constant), constant->type, constant->extras, *proto.add_input());
    }
    ExportNodes(graph, *proto.mutable_node(), *proto.mutable_value_info());
    for (size_t i = 0; i < layout.outputs.size(); ++i) {
      const OutputDeclaration& declaration = graph.output_declarations[i];
      WriteValueInfo(*layout.outputs[i].name, DeclaredOutput(declaration.declared, *graph.outputs()[i]),
                     declaration.extras, *proto.add_output());
    }
  }

  void ExportFunction(const Function& function, onnx::FunctionProto& proto) {
    Restore(function.extras, proto);
    proto.set_name(function.name);
    proto.set_domain(function.domain);
    if (!function.overload.empty()) proto.set_overload(function.overload);
    for (const Value* input : root_.inputs) {
      proto.add_input(NameOf(input));
      if (input->declared.kind == TypeKind::kUnknown) continue;
      WriteValueInfo(NameOf(input), input->declared, input->extras, *proto.add_value_info());
    }
    for (const Layout::Output& output : layouts_.at(&root_).outputs) proto.add_output(*output.name);
    for (const std::string& name : function.attribute_names) proto.add_attribute(name);
    for (const Attribute& attribute : function.attribute_defaults) {
      ExportAttribute(attribute, *proto.add_attribute_proto());
    }
    ExportNodes(root_, *proto.mutable_node(), *proto.mutable_value_info());
    ExportOpsets(function.opsets, *proto.mutable_opset_import());
  }

 private:
  bool InFunction() const { return &root_ != &model_.graph(); }
  // Before IR version 4, each initializer must be an input too.
  bool ListsInitializers() const { return model_.ir_version < 4; }

  Type DeclaredOutput(const Type& declared, const Value& value) const {
    const auto viewed = view_.find(value.id);
    if (viewed == view_.end()) return OutputType(declared, value.type);
    if (viewed->second.shape) return WithoutContradictions(OutputType(declared, value.type), viewed->second);
    Type open{value.type.kind, value.type.element, value.type.shape};
    for (int axis = 0; axis < open.rank(); ++axis) (*open.shape)[axis] = Expr::Unknown();
    return OutputType(declared, open);
  }

  Type DeclaredIntermediate(const Value& value) const {
    const auto viewed = view_.find(value.id);
    if (viewed == view_.end()) return IntermediateType(value);
    Type type = WithoutContradictions(IntermediateType(value), viewed->second);
    if (!viewed->second.shape) type.shape.reset();
    return type;
  }

  bool FitsConstantNode(const Value& constant) const {
    const int opset = model_.OpsetOf();
    return InFunction() || opset >= 9 || (opset > 0 && IsFloat(constant.constant.type()));
  }

  // Many runtimes want a node behind each output, and old models must not gain inputs needlessly.
  bool IsWrittenAsNode(const Value& constant) const {
    const bool would_add_input = ListsInitializers() && !constant.declared.is_tensor();
    const bool was_node = constant.stored_as == StoredAs::kSparseNode;
    return (InFunction() || constant.IsGraphOutput() || would_add_input || was_node) &&
           FitsConstantNode(constant);
  }

  void PlaceConstants() {
    for (const Graph* graph : graphs_) {
      const auto place = [&](const Value* value) {
        if (!value || !value->is_constant()) return;
        const Graph*& home = homes_.try_emplace(value->id, graph).first->second;
        while (!Encloses(*home, *graph)) home = home->parent();
        if (ListsInitializers() && !IsWrittenAsNode(*value)) home = &root_;
      };
      for (const Node* node : layouts_[graph].nodes) std::ranges::for_each(node->inputs, place);
      std::ranges::for_each(graph->outputs(), place);
    }
    for (const auto& [id, home] : homes_) layouts_[home].constants.push_back(&model_.value(id));
  }

  std::string* NewName(const std::string& wish, std::string_view fallback) {
    std::string& name = name_pool_.emplace_back(wish);
    value_names_.Wish(name, fallback);
    return &name;
  }

  // For an input or an output of `graph`.
  std::string* NewInterfaceName(const Graph& graph, const std::string& wish, std::string_view fallback) {
    if (!HasForeignOwner(graph) || wish.empty()) return NewName(wish, fallback);
    value_names_.Reserve(wish);
    return &name_pool_.emplace_back(wish);
  }

  void SetName(const Value& value, std::string* name) {
    names_[value.id] = name;
    named_.push_back(value.id);
  }

  void Name(const Value& value, const std::string& wish, std::string_view fallback) {
    if (!names_[value.id]) SetName(value, NewName(wish, fallback));
  }

  const std::string& NameOf(const Value* value) const {
    static const std::string kOmitted;
    if (!value) return kOmitted;
    Ensure(names_[value->id] != nullptr, "the tensor '", value->name, "' is read but never defined");
    return *names_[value->id];
  }

  void NameInterface(const Graph& graph) {
    for (const Value* input : graph.inputs) SetName(*input, NewInterfaceName(graph, input->name, "input"));
    std::unordered_map<std::string_view, size_t> positions;
    std::vector<Layout::Output>& outputs = layouts_[&graph].outputs;
    for (size_t i = 0; i < graph.outputs().size(); ++i) {
      const Value& value = *graph.outputs()[i];
      const std::string& wish = graph.output_declarations[i].name;
      const size_t first = positions.try_emplace(wish, i).first->second;
      const bool local = (value.is_constant() ? homes_.at(value.id) : value.graph) == &graph;
      const bool passed_through = local && !value.producer && !value.is_constant() && value.name == wish;
      if (first != i && graph.outputs()[first] == &value) {
        outputs.push_back({outputs[first].name});
      } else if (passed_through || (local && !names_[value.id])) {
        if (!names_[value.id]) SetName(value, NewInterfaceName(graph, wish, "output"));
        outputs.push_back({names_[value.id]});
      } else {
        outputs.push_back({NewInterfaceName(graph, wish, "output"), true});
      }
    }
  }

  void NameAliases(const Graph& graph) {
    for (const Value* outer : Captures(*graph.owner)) {
      const std::string& name = NameOf(outer);
      const Graph* home = outer->is_constant() ? homes_.at(outer->id) : outer->graph;
      if (Encloses(*home, *graph.parent()) && std::ranges::count(graph.inputs, name, &Value::name) > 0)
        layouts_[&graph].aliases.emplace_back(outer, NewName(name, ""));
    }
  }

  // Outer graphs and their interfaces come first, so theirs are the names that stay.
  void ChooseNames() {
    NameTable node_names;
    for (const Graph* graph : graphs_) {
      for (const Value* sparse : graph->opaque_values) Name(*sparse, sparse->name, "");
    }
    const auto keeps_names = [&](const Graph* graph) { return graph == &root_ || HasForeignOwner(*graph); };
    for (const Graph* graph : graphs_) {
      if (keeps_names(graph)) NameInterface(*graph);
    }
    for (const Graph* graph : graphs_) {
      if (!keeps_names(graph)) NameInterface(*graph);
      Layout& layout = layouts_[graph];
      for (const Value* constant : layout.constants) Name(*constant, constant->name, "constant");
      layout.node_names.reserve(layout.nodes.size());
      for (const Node* node : layout.nodes) {
        node_names.Wish(layout.node_names.emplace_back(node->name));
        for (const Value* output : node->outputs) {
          if (!output) continue;
          Name(*output, output->name,
               output->name.empty() ? StrCat(node->name.empty() ? node->op : node->name, "_output") : "");
        }
      }
    }
    value_names_.Settle();
    for (const Graph* graph : graphs_) {
      if (graph != &root_ && HasForeignOwner(*graph)) NameAliases(*graph);
    }
    value_names_.Settle();
    node_names.Settle();
  }

  void ExportInitializer(const Value& value, const Tensor& tensor, onnx::GraphProto& graph) {
    if (value.stored_as == StoredAs::kSparseInitializer) {
      onnx::SparseTensorProto& sparse = *graph.add_sparse_initializer();
      sparse.mutable_values()->set_name(NameOf(&value));
      return SetSparse(tensor, sparse);
    }
    onnx::TensorProto& proto = *graph.add_initializer();
    Restore(value.tensor_extras, proto);
    proto.set_name(NameOf(&value));
    message_.SetTensor(proto, tensor);
  }

  void ExportConstantNode(const Value& value, const std::string& name, onnx::NodeProto& proto) {
    proto.set_op_type("Constant");
    proto.add_output(name);
    onnx::AttributeProto& attribute = *proto.add_attribute();
    if (value.stored_as != StoredAs::kSparseNode)
      return ExportAttribute({"value", value.constant}, attribute);
    attribute.set_name("sparse_value");
    attribute.set_type(onnx::AttributeProto::SPARSE_TENSOR);
    SetSparse(value.constant, *attribute.mutable_sparse_tensor());
  }

  void ExportSubgraph(const Graph& graph, onnx::GraphProto& proto) {
    auto& aliases = layouts_.at(&graph).aliases;
    for (auto& [outer, name] : aliases) std::swap(names_[outer->id], name);
    ExportGraph(graph, proto);
    for (auto& [outer, name] : aliases) std::swap(names_[outer->id], name);
  }

  void ExportAttribute(const Attribute& attribute, onnx::AttributeProto& proto) {
    if (const auto* tensor = std::get_if<Tensor>(&attribute.value)) {
      AttributeToProto({attribute.name, OpaqueAttribute{}, attribute.extras}, proto);
      proto.set_type(onnx::AttributeProto::TENSOR);
      return message_.SetTensor(*proto.mutable_t(), *tensor);
    }
    AttributeToProto(attribute, proto);
    if (const auto* body = std::get_if<Graph*>(&attribute.value)) {
      if (layouts_.contains(*body)) return ExportSubgraph(**body, *proto.mutable_g());
      Exporter(model_, view_, **body, message_, names_)
          .ExportGraph(**body, *proto.mutable_g());  // A function's default.
    }
  }

  void ExportNode(const Node& node, const std::string& name, onnx::NodeProto& proto) {
    Restore(node.extras, proto);
    proto.set_op_type(node.op);
    if (!name.empty()) proto.set_name(name);
    if (!node.domain.empty()) proto.set_domain(node.domain);
    if (!node.overload.empty()) proto.set_overload(node.overload.str());
    for (const Value* input : node.inputs) proto.add_input(NameOf(input));
    for (const Value* output : node.outputs) proto.add_output(NameOf(output));
    for (const Attribute& attribute : node.attributes) ExportAttribute(attribute, *proto.add_attribute());
  }

  void ExportTypes(const Node& node, Repeated<onnx::ValueInfoProto>& infos) const {
    for (const Value* output : node.outputs) {
      if (!output) continue;
      const auto fills_own_output = [&](const Use& use) { return use.node == node.graph->sink; };
      if (!InFunction() && output->IsGraphOutput() && std::ranges::any_of(output->uses, fills_own_output))
        continue;
      // A function's types depend on its caller.
      const Type type = InFunction() ? output->declared : DeclaredIntermediate(*output);
      if (type.kind != TypeKind::kUnknown) WriteValueInfo(NameOf(output), type, output->extras, *infos.Add());
    }
  }

  void ExportNodes(const Graph& graph, Repeated<onnx::NodeProto>& protos,
                   Repeated<onnx::ValueInfoProto>& infos) {
    const Layout& layout = layouts_.at(&graph);
    for (const Value* constant : layout.constants) {
      if (IsWrittenAsNode(*constant)) ExportConstantNode(*constant, NameOf(constant), *protos.Add());
    }
    for (size_t i = 0; i < layout.nodes.size(); ++i) {
      for (const Graph* body : layout.nodes[i]->Subgraphs()) {
        for (const auto& [outer, name] : layouts_.at(body).aliases) ExportCopy(*outer, *name, *protos.Add());
      }
      ExportNode(*layout.nodes[i], layout.node_names[i], *protos.Add());
      ExportTypes(*layout.nodes[i], infos);
    }
    for (size_t i = 0; i < layout.outputs.size(); ++i) {
      if (layout.outputs[i].copied) ExportCopy(*graph.outputs()[i], *layout.outputs[i].name, *protos.Add());
    }
  }

  void ExportCopy(const Value& value, const std::string& name, onnx::NodeProto& proto) {
    if (value.is_constant() && value.constant.byte_size() < kPayloadBytes && FitsConstantNode(value)) {
      return ExportConstantNode(value, name, proto);
    }
    proto.set_op_type("Identity");
    proto.add_input(NameOf(&value));
    proto.add_output(name);
  }

  const Model& model_;
  const OnnxView& view_;
  const Graph& root_;
  ModelMessage& message_;
  std::vector<std::string*>& names_;  // By value id.
  std::vector<int> named_;
  std::deque<std::string> name_pool_;
  NameTable value_names_;
  std::vector<Graph*> graphs_;
  std::unordered_map<const Graph*, Layout> layouts_;
  std::map<int, const Graph*> homes_;  // Of the constants, by id.
};

}  // namespace

ModelMessage ExportModel(const Model& model, const OnnxView& view) {
  ModelMessage message;
  message.external_data = model.external_data;
  onnx::ModelProto& proto = message.proto();
  Restore(model.extras, proto);
  proto.set_ir_version(model.ir_version);
  if (model.ir_version != 1 && model.ir_version != 2)
    ExportOpsets(model.opsets, *proto.mutable_opset_import());
  std::vector<std::string*> names(model.value_count());
  Exporter(model, view, model.graph(), message, names).ExportGraph(model.graph(), *proto.mutable_graph());
  for (const Function& function : model.functions) {
    Exporter(model, view, *function.body, message, names).ExportFunction(function, *proto.add_functions());
  }
  return message;
}

}  // namespace graphweld
