// The packed forms of one model's constants, for all the plans and stages that are made from copies of it.
//
// Copies of a model share their tensors' bytes, so a constant is known by its address and nothing is hashed.
// Caches form a chain like the models that they serve: a session's, then that of each stage with successors.
// A packed form goes to the oldest cache that has its constants, and so lives exactly as long as they do.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "executor/memory/pages.h"
#include "graph/graph.h"

namespace graphweld {

class WeightCache {
 public:
  // The model must keep its constants, and `parent` must live, for as long as the cache does.
  explicit WeightCache(const Model& model, WeightCache* parent = nullptr);

  // The oldest cache of the chain that outlives none of `sources`. Null if one of them was made later than
  // this cache. Empty tensors are ignored.
  WeightCache* OwnerOf(std::span<const Tensor> sources);

  // Calls `pack` on `bytes` of zeroed memory, unless it has the same sources in the same layout already.
  std::byte* FindOrPack(std::span<const Tensor> sources, const std::string& layout, int64_t bytes,
                        const std::function<void(std::byte*)>& pack);

  int64_t bytes() const { return pool_.allocated(); }

 private:
  bool Has(const Tensor& constant) const;

  WeightCache* parent_;
  std::unordered_set<const std::byte*> constants_;
  std::unordered_map<std::string, std::byte*> packed_;
  WeightPool pool_;
};

}  // namespace graphweld
