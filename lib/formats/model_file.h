// Models in files of every format.
#pragma once

#include <string>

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
};

// The extension picks the format. The bytes are deterministic, and a failure leaves earlier files as they
// were. Throws kOutput.
void SaveModel(const Model& model, const std::string& path, const SaveOptions& options = {});

}  // namespace graphweld
