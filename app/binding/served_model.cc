#include "binding/served_model.h"

#include <onnx/onnx_pb.h>

#include <filesystem>

#include "binding/values.h"
#include "formats/model_file.h"
#include "jobs/execution.h"
#include "jobs/job_files.h"
#include "options.h"
#include "parser.h"

namespace graphweld {
namespace {

// Up to this size a session copies its weights, so that their file may be written again. Beyond it, a copy
// would add noticeably to the time and the memory that packing them takes.
constexpr int64_t kMostCopiedBytes = int64_t{64} << 20;

void CopyTensors(Model& model) {
  for (int id = 0; id < model.value_count(); ++id) {
    Value& value = model.value(id);
    value.constant = DeepCopy(value.constant);
    value.default_value = DeepCopy(value.default_value);
  }
  for (int id = 0; id < model.node_count(); ++id) {
    for (Attribute& attribute : model.node(id).attributes) {
      if (auto* tensor = std::get_if<Tensor>(&attribute.value)) *tensor = DeepCopy(*tensor);
    }
  }
}

std::string RuntimeTypeName(const Type& type) {
  const std::string_view element = type.element == ElementType::kFloat32   ? "float"
                                   : type.element == ElementType::kFloat64 ? "double"
                                                                           : NameOf(type.element);
  return type.Enclose(StrCat("tensor(", element, ")"));
}

Json ArgumentJson(const std::string& name, const Type& type, bool has_default) {
  Json shape(Json::Kind::kArray);
  for (int axis = 0; type.is_tensor() && axis < type.rank(); ++axis) {
    const Expr& dim = type.dim(axis);
    shape.Add(dim.is_constant()      ? Json::OfInteger(*dim.constant())
              : dim.symbol().empty() ? Json()
                                     : Json::OfString(dim.symbol()));
  }
  Json argument(Json::Kind::kObject);
  argument.Add("name", Json::OfString(name));
  argument.Add("type", Json::OfString(RuntimeTypeName(type)));
  argument.Add("shape", std::move(shape));
  argument.Add("element", Json::OfInteger(static_cast<int>(type.element)));
  argument.Add("has_default", BoolJson(has_default));
  return argument;
}

Json MetadataJson(const Model& model) {
  onnx::ModelProto fields;
  onnx::GraphProto graph_fields;
  Ensure(fields.ParseFromString(model.extras) && graph_fields.ParseFromString(model.graph().extras),
         "the model's own fields cannot be read back");
  Json custom(Json::Kind::kObject), metadata(Json::Kind::kObject);
  for (const auto& entry : fields.metadata_props()) custom.Add(entry.key(), Json::OfString(entry.value()));
  metadata.Add("producer_name", Json::OfString(fields.producer_name()));
  metadata.Add("graph_name", Json::OfString(model.graph().name));
  metadata.Add("domain", Json::OfString(fields.domain()));
  metadata.Add("description", Json::OfString(fields.doc_string()));
  metadata.Add("graph_description", Json::OfString(graph_fields.doc_string()));
  metadata.Add("version", Json::OfInteger(fields.model_version()));
  metadata.Add("custom_metadata_map", std::move(custom));
  return metadata;
}

}  // namespace

ServedModel::ServedModel(std::vector<std::string> words) {
  ExecutionSettings settings;
  Flags flags;
  flags.Positional("MODEL", path_, "");
  AddMachineFlags(flags, settings.machine);
  AddLevelFlag(flags, settings.level);
  ParseFlags(flags, std::move(words), "\nA session takes threads, target and level.");

  model_ = InTransaction([&](FileTransaction&) {
    int64_t stored_bytes = 0;
    Model model = LoadModel(path_, &stored_bytes);
    if (stored_bytes <= kMostCopiedBytes) {
      CopyTensors(model);
      return model;
    }
    std::vector<std::string> files = DataFilesOf(path_);
    files.push_back(path_);
    for (const std::string& file : files) {
      if (const auto stamp = FileStamp::Of(file))
        mapped_files_.emplace_back(std::filesystem::absolute(file), *stamp);
    }
    return model;
  });
  const MachineSettings& machine = settings.machine;
  session_.emplace(model_,
                   PlanOptions{machine.Threads(), machine.Target(), settings.level.value_or(kDefaultLevel)});
  session_->PlanAhead();
}

Json ServedModel::Interface() const {
  const Graph& graph = model_.graph();
  Json inputs(Json::Kind::kArray), outputs(Json::Kind::kArray), caches(Json::Kind::kArray);
  for (const Value* input : graph.inputs) {
    inputs.Add(ArgumentJson(input->name, input->declared, static_cast<bool>(input->default_value)));
  }
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    const OutputDeclaration& output = graph.output_declarations[i];
    const bool is_declared = output.declared.is_tensor() ? output.declared.shape.has_value()
                                                         : output.declared.kind != TypeKind::kUnknown;
    outputs.Add(ArgumentJson(output.name, is_declared ? output.declared : graph.outputs()[i]->type, false));
  }
  for (const CacheState& cache : Caches()) {
    Json& link = caches.Add(Json(Json::Kind::kArray));
    link.Add(Json::OfInteger(cache.input));
    link.Add(Json::OfInteger(cache.output));
  }
  Json interface(Json::Kind::kObject);
  interface.Add("inputs", std::move(inputs));
  interface.Add("outputs", std::move(outputs));
  interface.Add("caches", std::move(caches));
  interface.Add("metadata", MetadataJson(model_));
  return interface;
}

Inputs ServedModel::Sample(std::vector<std::string> words) const {
  InputSettings settings;
  Flags flags;
  AddInputFlags(flags, settings);
  ParseFlags(flags, std::move(words), "");
  return TimingInputs(model_, MakeInputRequest(model_, settings));
}

std::vector<Datum> ServedModel::Run(const Inputs& inputs, bool on_caches) {
  RequireFilesUnchanged();
  std::vector<Datum> outputs =
      NamingFile(path_, [&] { return on_caches ? session_->Decode(inputs) : session_->Run(inputs); });
  RequireFilesUnchanged();
  return outputs;
}

// A file that was replaced or removed lives on in its mapping.
void ServedModel::RequireFilesUnchanged() const {
  for (const auto& [path, then] : mapped_files_) {
    const std::optional<FileStamp> now = FileStamp::Of(path);
    Require(
        !now || !now->IsSameFile(then) || (now->size == then.size && now->modified_ns == then.modified_ns),
        path, ": the file has been rewritten, and the session reads its weights there\n",
        "Open a new session. To keep one running, save under another name and rename that.");
  }
}

}  // namespace graphweld
