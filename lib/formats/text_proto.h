// Protobuf's text format, which the onnx package calls "textproto".
#pragma once

#include <string>
#include <string_view>

#include "proto/model_message.h"

namespace graphweld {

ModelMessage ParseTextProto(std::string_view text);  // Throws kInput, with the line.
std::string PrintTextProto(ModelMessage& message);   // Without unknown fields, which could not be read back.

}  // namespace graphweld
