// What the encoders of ai.onnx.ml tell about their input.
#pragma once

#include "graph/graph.h"

namespace graphweld {

// The values that an encoder has an entry for. No tensor for any other node.
Tensor CategoriesOf(const Node& node);

}  // namespace graphweld
