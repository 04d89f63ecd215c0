// The table of model formats, which work on messages and know nothing of the IR.
#pragma once

#include <memory>
#include <string>

#include "proto/model_message.h"
#include "support/staged_file.h"

namespace graphweld {

struct ModelFormat {
  // External data is left unresolved. Throws kInput, without the file's name.
  ModelMessage (*parse)(const std::shared_ptr<const MappedFile>&);
  void (*write)(ModelMessage&, StagedFile&);
  bool is_text = true;
  bool always_has_data_file = false;  // For its large tensors.
};

// By extension; binary ONNX for any that is not known.
const ModelFormat& FormatOf(const std::string& path);
bool HasModelExtension(const std::string& path);  // .onnx, or that of a text format.

}  // namespace graphweld
