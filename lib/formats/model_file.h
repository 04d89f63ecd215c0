// Models in files of every format.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "support/file_transaction.h"

namespace graphweld {

// Gives a validated, inferred model whose large tensors are views of the mapped files. `stored_bytes` is set
// to the size of the model's file and its data files. Throws kInput.
Model LoadModel(const std::string& path, int64_t* stored_bytes = nullptr);
// The same from ONNX text.
Model ParseModelText(const std::string& text);
// ONNX text, without losing digits.
std::string ModelText(const Model& model);

struct SaveOptions {
  bool external_data = false;  // Also chosen when the model came so, or is near 2 GiB.
  // The file that the model came from: the one input that the result may replace, and its data with it.
  std::string source;
};

// Adds the model's file, and its data file if it needs one, to `files`. The extension picks the format, and
// the bytes are deterministic. Returns the size of both together. Throws as FileTransaction does.
int64_t StageModel(FileTransaction& files, const Model& model, const std::string& path,
                   const SaveOptions& options = {});
// The same in a transaction of its own.
int64_t SaveModel(const Model& model, const std::string& path, const SaveOptions& options = {});

// Validates the model and stages it field for field, unless it needs a repair: unsorted nodes, repeated node
// names, or outputs without a type.
int64_t StageConversion(FileTransaction& files, const std::string& source, const std::string& path,
                        bool external_data);
// Stages again what StageModel once wrote in this format. `data` is null if there was no data file.
int64_t StageCopy(FileTransaction& files, const std::shared_ptr<const MappedFile>& model,
                  const MappedFile* data, const std::string& path);

// The paths of a model's data files, each once. The model does not become an input. Throws kInput.
std::vector<std::string> DataFilesOf(const std::string& path);

}  // namespace graphweld
