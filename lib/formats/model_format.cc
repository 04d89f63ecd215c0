#include "formats/model_format.h"

#include <google/protobuf/json/json.h>
#include <onnx/onnx_pb.h>

#include "formats/foreign_file.h"
#include "formats/json_graph/model.h"
#include "formats/text_model.h"
#include "formats/text_proto.h"
#include "formats/wire.h"

namespace graphweld {
namespace {

namespace protobuf = google::protobuf;
using File = std::shared_ptr<const MappedFile>;

constexpr size_t kMaxCauseLength = 200;

// In ONNX's own formats a data file is a choice, which the written model repeats.
ModelMessage NotingExternalData(ModelMessage message) {
  ForEachTensor(message.proto(), [&](const onnx::TensorProto& tensor) {
    message.external_data |= tensor.data_location() == onnx::TensorProto::EXTERNAL;
  });
  return message;
}

ModelMessage ParseBinary(const File& file) {
  try {
    return NotingExternalData(ParseBinaryModel(file->text(), file));
  } catch (const Error&) {
    const std::string_view description = DescribeMisnamedText(file->text());
    Require(description.empty(), description);
    throw;
  }
}

ModelMessage ParseText(const File& file) {
  return NotingExternalData(ParseTextModel(Utf8Text(file->text())));
}

// Only protobuf's mapping has the key "graph".
ModelMessage ParseJson(const File& file) {
  const std::string_view text = Utf8Text(file->text());
  if (const auto json = Json::Parse(text); !json->Find("graph")) return json_graph::ReadModel(*json);
  ModelMessage message;
  const absl::Status status = protobuf::json::JsonStringToMessage(text, &message.proto());
  Require(status.ok(), "with its key \"graph\" this is ONNX's protobuf JSON, but: ",
          status.message().substr(0, kMaxCauseLength));
  return NotingExternalData(std::move(message));
}

// Release 1.0 wrote binary ONNX under these extensions.
ModelMessage ParseProtobufText(const File& file) {
  if (StartsLikeBinaryModel(file->text())) return ParseBinary(file);
  return NotingExternalData(ParseTextProto(Utf8Text(file->text())));
}

void WriteProtobufText(ModelMessage& message, StagedFile& file) { file.Write(PrintTextProto(message)); }

void WriteText(ModelMessage& message, StagedFile& file) { file.Write(PrintTextModel(message)); }

void WriteJsonGraph(ModelMessage& message, StagedFile& file) {
  file.Write(json_graph::WriteModel(message).Print());
  file.Write("\n");
}

void WriteProtobufJson(ModelMessage& message, StagedFile& file) {
  message.InlineAll();
  protobuf::json::PrintOptions options;
  options.add_whitespace = options.preserve_proto_field_names = true;
  std::string text;
  const absl::Status status = protobuf::json::MessageToJsonString(message.proto(), &text, options);
  if (!status.ok()) Fail(ErrorKind::kOutput, "protobuf JSON cannot hold this model: ", status.message());
  file.Write(text);
}

constexpr ModelFormat kBinary = {ParseBinary, WriteBinaryModel, /*is_text=*/false};
constexpr ModelFormat kProtobufText = {ParseProtobufText, WriteProtobufText};
constexpr std::pair<std::string_view, ModelFormat> kFormats[] = {
    {".onnxtxt", {ParseText, WriteText}},
    {".onnxtext", {ParseText, WriteText}},
    {".json", {ParseJson, WriteJsonGraph, /*is_text=*/true, /*always_has_data_file=*/true}},
    {".onnxjson", {ParseJson, WriteProtobufJson}},
    {".txtpb", kProtobufText},
    {".textproto", kProtobufText},
    {".prototxt", kProtobufText},
    {".pbtxt", kProtobufText},
};

}  // namespace

const ModelFormat& FormatOf(const std::string& path) {
  for (const auto& [extension, format] : kFormats) {
    if (ExtensionOf(path) == extension) return format;
  }
  return kBinary;
}

bool HasModelExtension(const std::string& path) {
  return ExtensionOf(path) == ".onnx" || FormatOf(path).is_text;
}

}  // namespace graphweld
