// Finds the key/value caches of a decoder, by the graph's structure alone.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace graphweld {

// An output of the main graph that is an input with more appended along `axis`.
struct CacheLink {
  int input = 0;
  int output = 0;
  int axis = 0;

  bool operator==(const CacheLink&) const = default;
};

// Through a Concat that begins with the input, or from Attention's past to its present. An input that grows
// into several outputs is no cache. With `through_casts`, it may have another type in between.
std::vector<CacheLink> FindCacheLinks(const Model& model, bool through_casts = false);

}  // namespace graphweld
