// Models in files of every format.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace graphweld {

// Gives a validated, inferred model whose large tensors are views of the mapped files. Throws kInput.
Model LoadModel(const std::string& path);
// The same from ONNX text.
Model ParseModelText(const std::string& text);
// ONNX text, without losing digits.
std::string ModelText(const Model& model);

struct SaveOptions {
  bool external_data = false;  // Also chosen when the model came so, or is near 2 GiB.
  // The file that the model came from. Its data files are never overwritten, unless it is replaced too.
  std::string source;
};

// The extension picks the format. The bytes are deterministic, and a failure leaves earlier files as they
// were. Returns the size of the model's file and its data file together. Throws kOutput.
int64_t SaveModel(const Model& model, const std::string& path, const SaveOptions& options = {});

// Validates the model and saves it field for field, unless it needs a repair: unsorted nodes, repeated node
// names, or outputs without a type. Returns the size, as SaveModel does.
int64_t ConvertModel(const std::string& source, const std::string& path, bool external_data = false);

// The size of a model's file and the data files that it refers to. Throws kInput.
int64_t StoredSize(const std::string& path);
// The paths of those data files, each once. Throws kInput.
std::vector<std::string> DataFilesOf(const std::string& path);

}  // namespace graphweld
