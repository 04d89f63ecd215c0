// One plan for all the steps of a decoder.
//
// From step to step only the length of the cache changes, and most nodes never see it. The plan leaves that
// length open and lowers those nodes once. The others form regions, typically the attention of each layer,
// which are planned for each length. Layers are alike, so their regions share that plan.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "executor/prepare/cache_links.h"
#include "executor/prepare/partition.h"
#include "ops/reference/datum.h"

namespace graphweld {

// An axis of an input that is `excess` longer than the cache.
struct OpenAxis {
  int input = 0;
  int axis = 0;
  int64_t excess = 0;

  bool operator==(const OpenAxis&) const = default;
};

// The model's caches, unless it has subgraphs or sequences, which need stages.
std::vector<CacheLink> CachesOfOpenLength(const Model& model);

// The axes of the longest caches, and those that cover a cache and the new tokens, as a mask does. None while
// the caches are empty. The sizes alone decide: a coincidence costs a plan, and no result depends on it.
std::vector<OpenAxis> FindOpenAxes(const Model& model, std::span<const CacheLink> caches,
                                   std::span<const Datum> inputs);

// Opens these axes of inputs that have been bound.
void BindOpenLength(Model& model, std::span<const OpenAxis> axes);

// A single stage, in which each node that sees an open size belongs to a region.
Partition PartitionByLength(const Model& model);

}  // namespace graphweld
