// ONNX Runtime fuses an Add and the layer normalization after it into a kernel that, on a CPU, takes several
// times as long as the two. Beside integer products that is a fifth of a transformer's time.
#pragma once

#include "precision/structure/kept_nodes.h"

namespace graphweld::precision {

// Writes each such Add as a Sum, which gives the same bits and is left alone.
void SeparateSumsFromNorms(Model& model, const NodeIds& kept);

}  // namespace graphweld::precision
