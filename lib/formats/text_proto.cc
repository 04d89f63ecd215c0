#include "formats/text_proto.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <onnx/onnx_pb.h>

#include <climits>

#include "formats/wire.h"
#include "support/error.h"

namespace graphweld {
namespace {

namespace protobuf = google::protobuf;

struct FirstTextError : protobuf::io::ErrorCollector {
  void RecordError(int line, protobuf::io::ColumnNumber, absl::string_view message) override {
    if (text.empty()) text = StrCat("line ", line + 1, ": ", message);
  }
  std::string text;
};

}  // namespace

ModelMessage ParseTextProto(std::string_view text) {
  ModelMessage message;
  FirstTextError error;
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.SetRecursionLimit(kMaxMessageDepth);
  const bool parsed = parser.ParseFromString(text, &message.proto());
  Require(parsed, error.text, "\nThis extension stands for an ONNX model in protobuf's text format.");
  return message;
}

std::string PrintTextProto(ModelMessage& message) {
  message.InlineAll();
  protobuf::TextFormat::Printer printer;
  printer.SetHideUnknownFields(true);
  std::string text;
  if (!printer.PrintToString(message.proto(), &text) || text.size() > INT_MAX)
    Fail(ErrorKind::kOutput, "protobuf's text format holds at most 2 GiB\nAdd --external-data.");
  return text;
}

}  // namespace graphweld
