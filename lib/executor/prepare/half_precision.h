// Half precision is a format of storage: the kernels compute in float32.
#pragma once

#include "graph/graph.h"

namespace graphweld {

inline bool IsHalf(ElementType type) {
  return type == ElementType::kFloat16 || type == ElementType::kBfloat16;
}

// Rewrites the nodes of float16 and bfloat16 to compute in float32, and returns whether anything changed.
// Tables, caches and other tensors that are only moved stay half.
//
// A result is rounded to its declared type only where it leaves the graph or its last bit decides something.
// Models count on that from a CPU runtime: the squares in a converted decoder's norms overflow float16.
bool WidenHalves(Model& model);

}  // namespace graphweld
