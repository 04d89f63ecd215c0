// Tensors whose data lies in files beside the model's.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "proto/model_message.h"
#include "support/files.h"

namespace graphweld {

// Gives each external tensor its data, as a view of the mapped file. A data file must lie below the model's
// folder or, if the model is a link, below the folder of the real file. Throws kInput.
void ResolveExternalData(ModelMessage& message, const std::string& model_path);

// The files that the unresolved message refers to, each once.
std::vector<std::string> DataFilesIn(ModelMessage& message, const std::string& model_path);

// Where an external tensor's data is.
struct DataReference {
  std::string location;
  int64_t offset = 0;
  std::optional<int64_t> length;
  bool typed = false;  // Only in a JSON graph's side file. See Payload.
};
DataReference ReferenceOf(const onnx::TensorProto& tensor);  // Throws kInput.
void SetReference(onnx::TensorProto& tensor, const DataReference& reference);

using ModelWriter = std::function<void(ModelMessage&, AtomicFile&)>;

// Writes the payloads to a new file beside `path`, which is none of `keep`, and the rest through `write`. At
// every instant `path` is the earlier model with its data or the new one with its own. Returns the size of
// both files. Throws kOutput.
int64_t SaveWithDataFile(ModelMessage& message, const std::string& path, const std::vector<std::string>& keep,
                         const ModelWriter& write);

}  // namespace graphweld
