// The model that a session's plans are specialized from, with the weights that they have packed.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "executor/memory/weight_cache.h"
#include "executor/prepare/cache_links.h"
#include "graph/graph.h"
#include "ops/reference/datum.h"

namespace graphweld {

// A copy for the executor to rewrite: it may get operators of any opset, and its nodes stand for themselves.
Model PrivateCopy(const Model& model);

// Whether passes that have run on open shapes should run again once these are static.
bool NeedsStaticPasses(const Model& model);

struct PlanBasis {
  // The model as it is. Each plan runs the passes for itself. `outer` is the cache of the model that it was
  // taken from, if any.
  explicit PlanBasis(Model given, WeightCache* outer = nullptr);

  // `source` after the passes of `level`, with its dimensions left open, for inputs of these ranks. A plan
  // then only binds the sizes, and the weights that the passes make are made, and packed, once.
  static std::shared_ptr<PlanBasis> Simplified(const Model& source, std::span<const Datum> inputs, int level);

  // Whether the inputs' sizes are among those that the passes took for granted: within each dimension's
  // bounds, and equal where dimensions were taken to be equal.
  bool HoldsFor(std::span<const Datum> inputs) const;

  // The ids in the session's model of the nodes that these nodes of `model` stand for.
  std::vector<int> SourceNodes(const std::vector<int>& nodes) const;

  Model model;
  WeightCache weights;
  bool simplified = false;                // The passes would gain little from static shapes.
  std::vector<std::vector<int>> origins;  // By node id. Empty when the ids are those of the session's model.
  // Of the inputs, before the passes and after them. A rewrite may rely on two sizes being equal, and remove
  // the node that showed it.
  std::vector<std::vector<Type>> assumed_types;
  std::vector<CacheLink> open_caches;  // One plan serves all the lengths of these.
  int64_t original_nodes = 0;
  int64_t removed_nodes = 0;
};

}  // namespace graphweld
