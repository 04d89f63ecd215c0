#include <onnx/defs/parser.h>

#include <algorithm>
#include <stdexcept>

#include "formats/text_model.h"
#include "formats/wire.h"
#include "support/error.h"

namespace graphweld {
namespace {

// ONNX's parser recurses on brackets, without a limit.
void RequireShallow(std::string_view text) {
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') {
      for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\';
    } else if (letter == '#') {
      at = std::min(text.find('\n', at), text.size());
    } else if (std::string_view("([{<").find(letter) != std::string_view::npos) {
      if (++depth > kMaxMessageDepth)
        Fail(ErrorKind::kLimit, "brackets nest more than ", kMaxMessageDepth, " deep");
    } else if (std::string_view(")]}>").find(letter) != std::string_view::npos) {
      depth -= depth > 0 && !text.substr(0, at + 1).ends_with("=>");
    }
  }
}

// "(line: 3 column: 7)" as other errors put it.
std::string PositionOf(onnx::OnnxParser& parser) {
  std::string position = parser.GetCurrentPos();
  std::erase_if(position, [](char letter) { return letter == '(' || letter == ')' || letter == ':'; });
  return position.insert(position.find(" column"), ",");
}

}  // namespace

ModelMessage ParseTextModel(std::string_view text) {
  Require(text.find('\0') == std::string_view::npos, "this is binary data, not ONNX text");
  RequireShallow(text);
  const std::string terminated(text);
  onnx::OnnxParser parser(terminated.c_str());
  ModelMessage message;
  std::string fault;
  try {
    const onnx::Common::Status status = parser.Parse(message.proto());
    if (status.IsOK()) return message;
    fault = status.ErrorMessage().substr(status.ErrorMessage().rfind('\n') + 1);
  } catch (const std::logic_error&) {
    fault = "the number before this place is malformed or out of range";
  } catch (const std::runtime_error& error) {
    fault = error.what();
  }
  Fail(ErrorKind::kInput, PositionOf(parser), ": ", fault);
}

}  // namespace graphweld
