// The steps of one stage that run nested sessions.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "executor/memory/weight_cache.h"
#include "executor/prepare/partition.h"
#include "executor/runtime/datum_step.h"
#include "executor/runtime/runtime.h"

namespace graphweld {

class NestedKernels {
 public:
  // The sessions are added to `sessions`, which must outlive the kernels. The kernels refer to `model`.
  NestedKernels(const Model& model, const Runtime& runtime, WeightCache* weights,
                std::vector<std::shared_ptr<NestedSession>>& sessions)
      : model_(model), runtime_(runtime), weights_(weights), sessions_(sessions) {}

  // For a Loop, Scan or If; otherwise empty. The operator's own definition counts the trips, keeps to the
  // limits, and cuts and stacks the scanned tensors. Only the subgraphs run on plans.
  DatumKernel ForSubgraphs(const Node& node);
  // Regions that compute the same share one session. The inputs that lie in `caches`, if given, are read
  // there, and grow there.
  DatumKernel ForRegion(const OpenRegion& region, std::deque<GrowingCache>* caches);

 private:
  NestedSession* Add(Model model, SessionRole role, std::vector<CacheLink> links = {});

  const Model& model_;
  const Runtime& runtime_;
  WeightCache* weights_;
  std::vector<std::shared_ptr<NestedSession>>& sessions_;
};

}  // namespace graphweld
