#include "formats/model_file.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <filesystem>
#include <unordered_set>

#include "formats/dot.h"
#include "formats/external_data.h"
#include "formats/foreign_file.h"
#include "formats/model_format.h"
#include "formats/text_model.h"
#include "formats/wire.h"
#include "ops/inference.h"
#include "proto/export.h"
#include "proto/import.h"
#include "support/error.h"

namespace graphweld {
namespace {

namespace fs = std::filesystem;

// Protobuf reads no message past 2 GiB; the margin is for the markers and for readers that add to the model.
constexpr int64_t kMaxInlineBytes = (int64_t{2} << 30) - (int64_t{64} << 20);

ModelMessage ParseFile(const std::string& path) {
  const auto file = MappedFile::Open(path);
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

ModelMessage ReadMessage(const std::string& path) {
  ModelMessage message = ParseFile(path);
  NamingFile(path, [&] { ResolveExternalData(message, path); });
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

// The source's data files, unless the source itself is being replaced.
std::vector<std::string> FilesToKeep(const std::string& source, const std::string& path) {
  std::error_code error;
  if (!fs::is_regular_file(source, error)) return {};
  const bool replaced = fs::equivalent(source, path, error) && !fs::is_symlink(path, error) &&
                        fs::canonical(source, error) == fs::canonical(path, error);
  return replaced ? std::vector<std::string>() : DataFilesOf(source);
}

int64_t WriteMessage(ModelMessage message, const std::string& path, const SaveOptions& options) {
  const ModelFormat& format = FormatOf(path);
  std::error_code error;
  const bool may_overwrite = fs::exists(path, error) || fs::exists(path + ".data", error);
  const auto keep =
      may_overwrite && message.external_data ? FilesToKeep(options.source, path) : std::vector<std::string>();
  if (std::ranges::any_of(keep, [&](const std::string& file) { return fs::equivalent(file, path, error); })) {
    Fail(ErrorKind::kOutput, path, ": this file holds the weights of ", options.source,
         "\nChoose another name.");
  }
  ExtractPayloads(message);
  const int64_t payload_bytes = message.PayloadBytes();
  message.external_data |=
      options.external_data || payload_bytes + message.proto().ByteSizeLong() > kMaxInlineBytes;
  if (payload_bytes > 0 && (message.external_data || format.always_has_data_file)) {
    return SaveWithDataFile(message, path, keep, format.write);
  }
  AtomicFile file(path);
  format.write(message, file);
  file.Commit();
  return file.size();
}

}  // namespace

Model LoadModel(const std::string& path) {
  ModelMessage message = ReadMessage(path);
  return NamingFile(path, [&] { return ValidatedModel(std::move(message)); });
}

Model ParseModelText(const std::string& text) { return ValidatedModel(ParseTextModel(text)); }

std::string ModelText(const Model& model) { return PrintTextModel(ExportModel(model)); }

int64_t SaveModel(const Model& model, const std::string& path, const SaveOptions& options) {
  if (IsDotFile(path)) return SaveDot(model, path);
  return WriteMessage(ExportModel(model), path, options);
}

int64_t ConvertModel(const std::string& source, const std::string& path, bool external_data) {
  ModelMessage message = ReadMessage(source);
  const Model model = NamingFile(source, [&] { return ValidatedModel(message.Clone()); });
  if (IsDotFile(path)) return SaveDot(model, path);
  return WriteMessage(NeedsRepair(message.proto()) ? ExportModel(model) : std::move(message), path,
                      {external_data, source});
}

int64_t StoredSize(const std::string& path) {
  int64_t size = std::ssize(MappedFile::Open(path)->bytes());
  for (const std::string& file : DataFilesOf(path)) size += std::ssize(MappedFile::Open(file)->bytes());
  return size;
}

std::vector<std::string> DataFilesOf(const std::string& path) {
  ModelMessage message = ParseFile(path);
  return NamingFile(path, [&] { return DataFilesIn(message, path); });
}

}  // namespace graphweld
