// Changes to what a model takes and gives. Each throws kUsage on a name or a size that does not fit the
// model, and leaves the model inferred.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace graphweld {

// Also fixes the input's symbols wherever else they are declared. An empty name means the only input.
void FixInputShape(Model& model, const std::string& input, const Dims& dims);
void FixDimension(Model& model, const std::string& symbol, int64_t size);

// Makes these tensors the inputs or the outputs (an empty list keeps them) and drops what is not needed.
void CutGraph(Model& model, const std::vector<std::string>& inputs, const std::vector<std::string>& outputs);
void DropOutputs(Model& model, const std::vector<std::string>& outputs);

}  // namespace graphweld
