// Half precision is a format of storage: the kernels compute in float32.
#pragma once

#include "graph/graph.h"

namespace graphweld {

inline bool IsHalf(ElementType type) {
  return type == ElementType::kFloat16 || type == ElementType::kBfloat16;
}

enum class HalfResults {
  kRounded,  // Each result is rounded to its declared type, as in the reference evaluation.
  kWide,     // Results stay float32, unless they leave the graph or their last bit decides something.
};

// Rewrites the main graph's nodes of float16 and bfloat16 to compute in float32, between Casts. Tables,
// caches and other tensors that are only moved stay half. Returns whether anything changed.
bool WidenHalves(Model& model, HalfResults results);

}  // namespace graphweld
