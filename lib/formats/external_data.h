// Tensors whose data lies in files beside the model's.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "proto/model_message.h"
#include "support/staged_file.h"

namespace graphweld {

// Gives each external tensor its data, as a view of the mapped file. A data file must lie below the model's
// folder or, if the model is a link, below the folder of the real file. Returns the size of the data files.
// Throws kInput.
int64_t ResolveExternalData(ModelMessage& message, const std::string& model_path);

// The files that the unresolved message refers to, each once: as it names them, and as they are found.
std::set<std::string> DataLocationsIn(ModelMessage& message);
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

// The tensors with payloads that belong in a data file. If runtimes are to load the model, those that shape
// inference may read are not among them.
std::vector<onnx::TensorProto*> ExternalizableTensors(ModelMessage& message, bool for_runtimes);
// Writes these tensors' payloads and leaves references, which SetDataLocation completes.
void MovePayloads(ModelMessage& message, const std::vector<onnx::TensorProto*>& tensors, StagedFile& file);
void SetDataLocation(ModelMessage& message, const std::string& location);  // Of every external tensor.

}  // namespace graphweld
