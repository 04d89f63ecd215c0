#include "formats/model_file.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <filesystem>
#include <unordered_set>

#include "formats/data_file_name.h"
#include "formats/dot.h"
#include "formats/external_data.h"
#include "formats/foreign_file.h"
#include "formats/model_format.h"
#include "formats/text_model.h"
#include "formats/wire.h"
#include "ops/infer/inference.h"
#include "ops/infer/onnx_disagreements.h"
#include "proto/export.h"
#include "proto/import.h"
#include "support/error.h"

namespace graphweld {
namespace {

namespace fs = std::filesystem;

// Protobuf reads no message past 2 GiB; the margin is for the markers and for readers that add to the model.
constexpr int64_t kMaxInlineBytes = (int64_t{2} << 30) - (int64_t{64} << 20);

ModelMessage ParseFile(const std::string& path, const std::shared_ptr<const MappedFile>& file) {
  return NamingFile(path, [&] {
    try {
      ModelMessage message = FormatOf(path).parse(file);
      Require(message.proto().has_graph(), "the file has no graph: it is truncated, or is not an ONNX model");
      return message;
    } catch (const Error&) {
      const std::string_view description = DescribeForeignFile(file->text());
      Require(description.empty(), description);
      throw;
    }
  });
}

ModelMessage ReadMessage(const std::string& path, int64_t* stored_bytes = nullptr) {
  const auto file = MappedFile::Open(path);
  ModelMessage message = ParseFile(path, file);
  const int64_t data_bytes = NamingFile(path, [&] { return ResolveExternalData(message, path); });
  if (stored_bytes) *stored_bytes = std::ssize(file->bytes()) + data_bytes;
  return message;
}

Model ValidatedModel(ModelMessage message) {
  Model model = ImportModel(std::move(message));
  ValidateModel(model);
  return model;
}

// Whether a graph lacks a name, repeats a node's name or reads a tensor before it is defined, at any depth.
bool NeedsRepair(const onnx::GraphProto& graph, std::unordered_set<std::string_view>& defined) {
  for (const auto& input : graph.input()) defined.insert(input.name());
  for (const auto& tensor : graph.initializer()) defined.insert(tensor.name());
  for (const auto& sparse : graph.sparse_initializer()) defined.insert(sparse.values().name());
  const auto undefined = [&](const std::string& name) { return !name.empty() && !defined.contains(name); };
  const auto faulty = [&](const onnx::AttributeProto& body) {
    return body.has_g() && NeedsRepair(body.g(), defined);
  };
  std::unordered_set<std::string_view> node_names;
  for (const onnx::NodeProto& node : graph.node()) {
    if (!node.name().empty() && !node_names.insert(node.name()).second) return true;
    if (std::ranges::any_of(node.input(), undefined) || std::ranges::any_of(node.attribute(), faulty))
      return true;
    defined.insert(node.output().begin(), node.output().end());
  }
  return graph.name().empty();
}

// Whether ONNX's checker or a runtime would refuse the model as it is stored.
bool NeedsRepair(const onnx::ModelProto& model) {
  const auto untyped = [](const onnx::ValueInfoProto& output) {
    return !output.has_type() ||
           (output.type().has_tensor_type() && !output.type().tensor_type().has_shape());
  };
  std::unordered_set<std::string_view> defined;
  return std::ranges::any_of(model.graph().output(), untyped) || NeedsRepair(model.graph(), defined);
}

// `write_data` fills the data file, and leaves the message's tensors referring to their places in it.
int64_t StageWithData(FileTransaction& files, StagedFile& file, ModelMessage message,
                      const std::string& source,
                      const std::function<void(ModelMessage&, StagedFile&)>& write_data) {
  const Destination& destination = file.destination();
  if (destination.is_stream) {
    Fail(ErrorKind::kOutput, destination.path,
         ": this model needs a data file, so it must go to a regular file");
  }
  const DataFileNames names(destination, source, files);
  const std::string data_path = names.FirstUsable();
  auto data = std::make_unique<StagedFile>(Destination::Of(data_path));
  write_data(message, *data);
  const auto write_model = [message = std::make_shared<ModelMessage>(std::move(message)),
                            write = FormatOf(destination.path).write](const std::string& path,
                                                                      StagedFile& model) {
    SetDataLocation(*message, fs::path(path).filename());
    write(*message, model);
  };
  write_model(data_path, file);
  const int64_t size = file.size() + data->size();
  files.Attach(file, {std::move(data), [=] { return names.MayReplace(data_path); },
                      [=] { return names.FirstFree(); }, write_model});
  return size;
}

int64_t StageMessage(FileTransaction& files, ModelMessage message, const std::string& path,
                     const SaveOptions& options) {
  const ModelFormat& format = FormatOf(path);
  StagedFile& file = files.Create(path, options.source);
  ExtractPayloads(message);
  message.external_data |=
      options.external_data || message.PayloadBytes() + message.proto().ByteSizeLong() > kMaxInlineBytes;
  if (message.external_data || format.always_has_data_file) {
    const auto tensors = ExternalizableTensors(message, /*for_runtimes=*/!format.always_has_data_file);
    if (!tensors.empty()) {
      return StageWithData(
          files, file, std::move(message), options.source,
          [&](ModelMessage& moved, StagedFile& data) { MovePayloads(moved, tensors, data); });
    }
  }
  format.write(message, file);
  return file.size();
}

int64_t StageBytes(FileTransaction& files, const std::string& path, std::string_view bytes) {
  files.Write(path, bytes);
  return std::ssize(bytes);
}

}  // namespace

Model LoadModel(const std::string& path, int64_t* stored_bytes) {
  ModelMessage message = ReadMessage(path, stored_bytes);
  return NamingFile(path, [&] { return ValidatedModel(std::move(message)); });
}

Model ParseModelText(const std::string& text) { return ValidatedModel(ParseTextModel(text)); }

std::string ModelText(const Model& model) { return PrintTextModel(ExportModel(model)); }

int64_t StageModel(FileTransaction& files, const Model& model, const std::string& path,
                   const SaveOptions& options) {
  if (IsDotFile(path)) return StageBytes(files, path, DotText(model));
  return StageMessage(files, ExportModel(model, OnnxViewOf(model)), path, options);
}

int64_t SaveModel(const Model& model, const std::string& path, const SaveOptions& options) {
  FileTransaction files(RequireNoModelsData);
  const int64_t size = StageModel(files, model, path, options);
  files.Commit();
  return size;
}

int64_t StageConversion(FileTransaction& files, const std::string& source, const std::string& path,
                        bool external_data) {
  ModelMessage message = ReadMessage(source);
  const Model model = NamingFile(source, [&] { return ValidatedModel(message.Clone()); });
  const SaveOptions options{external_data, source};
  if (IsDotFile(path) || NeedsRepair(message.proto())) return StageModel(files, model, path, options);
  return StageMessage(files, std::move(message), path, options);
}

int64_t StageCopy(FileTransaction& files, const std::shared_ptr<const MappedFile>& model,
                  const MappedFile* data, const std::string& path) {
  if (!data) return StageBytes(files, path, model->text());
  return StageWithData(files, files.Create(path), ParseFile(path, model), "",
                       [&](ModelMessage&, StagedFile& file) { file.Write(data->text()); });
}

std::vector<std::string> DataFilesOf(const std::string& path) {
  ModelMessage message = ParseFile(path, MappedFile::Peek(path));
  return NamingFile(path, [&] { return DataFilesIn(message, path); });
}

}  // namespace graphweld
