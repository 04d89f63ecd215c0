// Runs a chain of layers in strips of rows, so that what passes between them never leaves the L2 cache.
#pragma once

#include <vector>

#include "executor/lower/conv/layer.h"

namespace graphweld {

// Whether the layer's output is too large for the cache, and tall enough to be cut.
bool WantsStrips(const LayerShape& producer, int threads);

// Emits the layers, each of which reads the output of the one before, as one step.
void EmitStrips(Lowering& lowering, std::vector<LayerPointer> layers, const Pixels& input,
                const Pixels& output);

}  // namespace graphweld
