// ONNX's text syntax.
#pragma once

#include <string>
#include <string_view>

#include "proto/model_message.h"

namespace graphweld {

// Throws kInput, with the line.
ModelMessage ParseTextModel(std::string_view text);

// Every number reads back as it was; ONNX's own printer keeps six digits and omits most element types. The
// syntax has no place for doc strings and metadata below the model's. Throws kOutput on a sparse tensor or
// anything else that would change the meaning by its absence.
std::string PrintTextModel(const ModelMessage& message);

}  // namespace graphweld
