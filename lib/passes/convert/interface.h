// Changes to what a model takes and gives. Each throws kUsage on a name or a size that does not fit the
// model, and leaves the model inferred.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "passes/convert/edits.h"

namespace graphweld {

// Also fixes the input's symbols wherever else they are declared. An empty name means the only input, and a
// size may be kKeptDimension.
void FixInputShape(Model& model, const std::string& input, const Dims& dims);
void FixDimension(Model& model, const std::string& symbol, int64_t size);

// Turns the inputs that have a default value into constants, but for those named.
void FreezeDefaults(Model& model, const std::vector<std::string>& except);

// Where these shapes, by input, give one dimension name several sizes, gives each further size a name of its
// own.
void SeparateDimensions(Model& model, const std::map<std::string, Dims>& shapes);

// Infers a model whose inputs have changed, and corrects the sizes that its outputs declare.
void InferAndRedeclare(Model& model);

// Makes these tensors the inputs or the outputs (an empty list keeps them) and drops what is not needed.
// "NAME:fp16" also gives one another element type, through a Cast.
void CutGraph(Model& model, const std::vector<std::string>& typed_inputs,
              const std::vector<std::string>& typed_outputs);
void DropOutputs(Model& model, const std::vector<std::string>& outputs);

// The steps of a cut, for callers that hold values rather than names. They check and infer nothing.
void ReplaceOutputs(Model& model, std::span<Value* const> values,
                    std::vector<OutputDeclaration> declarations);
void EraseUnusedNodes(Model& model);  // Of the main graph.

}  // namespace graphweld
