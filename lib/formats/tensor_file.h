// Tensors in files, and the folders of them that `run` reads and writes.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "ops/reference/datum.h"
#include "support/file_transaction.h"

namespace graphweld {

// By extension: NumPy's .npy, or else a TensorProto. Throws kInput, naming the file.
Tensor LoadTensor(const std::string& path);
// Likewise. A .pb file stores the name. Throws kOutput.
void SaveTensor(const Tensor& tensor, const std::string& name, const std::string& path);

struct NamedDatum {
  std::string name;
  Datum datum;  // Nothing for an empty optional.
};

// The inputs that the folder has a file for (see MatchInputFiles), in the graph's order. A .pb file holds a
// TensorProto, SequenceProto or OptionalProto, as the input's type says.
//
// Throws kInput when the folder has no file for any input, or a tensor's element type, rank or a fixed
// dimension is not the declared one.
std::vector<NamedDatum> LoadSomeInputs(const Graph& graph, const std::string& folder);
// The same, but every input without a default must have a file.
std::vector<NamedDatum> LoadInputs(const Graph& graph, const std::string& folder);

enum class TensorFormat { kProto, kNumpy };

// kNumpy when the folder has .npy files and no .pb file: outputs are written as the inputs came.
TensorFormat FormatOfFolder(const std::string& folder);

// Creates the folder and stages output_K.pb or output_K.npy for each output of the graph. What NumPy cannot
// hold (sequences, strings, bfloat16, ...) is always .pb. Returns the paths. Throws kOutput.
std::vector<std::string> StageOutputs(FileTransaction& files, const Graph& graph,
                                      const std::vector<Datum>& outputs, const std::string& folder,
                                      TensorFormat format);
// The same as .pb files, in a transaction of its own.
void SaveOutputs(const Graph& graph, const std::vector<Datum>& outputs, const std::string& folder);

}  // namespace graphweld
